package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/locate"
	"github.com/zarrfs/zarrfs/internal/store/memstore"
)

type createOptions struct {
	storeOptions
	array     catalog.NewArray
	dtype     string
	like      string
	dims      string
	attrs     string
	overwrite bool
}

func newCreate() *cobra.Command {
	var o createOptions
	cmd := &cobra.Command{
		Use:   "create STORE [ARRAY]",
		Short: "Make an empty array",
		Long: `Make an array that holds its fill value everywhere, and the store and groups
above it if they are missing. Without ARRAY, the store is itself the array.

It needs --shape and --dtype, or else --like.`,
		Example: `  zarrfs create store.zarr temp --shape 365,721,1440 --dtype float32 --fill NaN
  zarrfs create store.zarr wind --like temp --attrs wind.json
  zarrfs create volume.zarr --shape 2048,2048,2048 --dtype uint16 \
      --chunks 64,64,64 --shards 256,256,256 --codec blosc:zstd:5:bitshuffle`,
		Args: operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := o.readFlags(cmd); err != nil {
				return withCode(exitUsage, err)
			}
			return o.create(cmd.Context(), args[0], arrayPath(args))
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.Var((*shapeValue)(&o.array.Shape), "shape", "the length of each axis; '' for a single value")
	flags.StringVar(&o.dtype, "dtype", "", "the element `TYPE`, such as float32, '>i2' or 'datetime64[ns]'")
	flags.StringVar(&o.like, "like", "", "an `ARRAY` in the store, or the location of one, that gives all that other flags do not")
	flags.StringVar(&o.dims, "dims", "", "the `NAME,NAME,...` of the axes")
	flags.StringVar(&o.attrs, "attrs", "", "a `FILE` with the attributes as a JSON object; - is standard input")
	addTemplateFlags(cmd, &o.array.Template, "")
	flags.BoolVar(&o.overwrite, "overwrite", false, "delete an array of that name first")
	o.addFlags(cmd)
	o.addWriteFlags(cmd)
	return cmd
}

// readFlags checks all that needs no store.
func (o *createOptions) readFlags(cmd *cobra.Command) (err error) {
	given := cmd.Flags().Changed
	for _, name := range []string{"shape", "dtype"} {
		if !given(name) && o.like == "" {
			return fmt.Errorf("the flag %q is required, unless --like is given", name)
		}
	}
	if given("dtype") {
		if o.array.Type, err = dtype.Parse(o.dtype); err != nil {
			return err
		}
	}
	if t := &o.array.Template; o.dims != "" {
		for name := range strings.SplitSeq(o.dims, ",") {
			t.Dimensions = append(t.Dimensions, strings.TrimSpace(name))
		}
	} else if given("dims") {
		t.Dimensions = []string{}
	}
	if !given("attrs") {
		return nil
	}
	attributes, err := readAttributes(o.attrs, cmd.InOrStdin())
	if err != nil {
		return fmt.Errorf("--attrs: %w", err)
	}
	if given("dims") {
		attributes = slices.DeleteFunc(attributes, func(a metadata.Attribute) bool { return a.Name == metadata.DimensionsAttribute })
	}
	o.array.Edit = func(n *catalog.Node) metadata.Edit {
		return metadata.Replace(n.Attributes, attributes, metadata.Exactly)
	}
	return nil
}

func readAttributes(name string, source io.Reader) (metadata.Attributes, error) {
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		source = file
	}
	text, err := io.ReadAll(io.LimitReader(source, metadata.MaxDocumentSize+1))
	if err != nil {
		return nil, err
	}
	return metadata.ParseTyped(text)
}

// takeAfter finds --like in the store, or else as a store of its own.
func (o *createOptions) takeAfter(ctx context.Context, location string) error {
	var model *metadata.Model
	err := store.ErrNotFound
	if path := strings.Trim(o.like, "/"); store.CheckPrefix(path) == nil {
		model, err = o.modelAt(ctx, location, path)
	}
	if isMissing(err) {
		model, err = o.modelAt(ctx, o.like, "")
	}
	switch {
	case isMissing(err):
		return withCode(exitUsage, fmt.Errorf("--like: there is no array %q", o.like))
	case errors.As(err, new(catalog.SpecError)):
		return withCode(exitUsage, fmt.Errorf("--like: %w", err))
	case err != nil:
		return withCode(exitStore, err)
	}
	if o.array.Template.Model = model; o.array.Shape == nil {
		o.array.Shape = model.Array.Shape
	}
	if o.dtype == "" {
		o.array.Type = model.Stored
	}
	return nil
}

func isMissing(err error) bool {
	return errors.Is(err, store.ErrNotFound) || errors.Is(err, os.ErrNotExist)
}

func (o *createOptions) modelAt(ctx context.Context, location, path string) (*metadata.Model, error) {
	c, err := o.open(ctx, location, terminalLog())
	if err != nil {
		return nil, err
	}
	defer c.Store().Close()
	return c.Model(ctx, path)
}

func (o *createOptions) create(ctx context.Context, location, path string) error {
	if o.like != "" {
		if err := o.takeAfter(ctx, location); err != nil {
			return err
		}
	}
	if local, ok := localPath(location); ok {
		if err := o.makeStore(ctx, local, path); err != nil {
			return err
		}
	}
	o.Writable = true
	c, err := o.open(ctx, location, terminalLog())
	if err != nil {
		return err
	}
	return errors.Join(o.createIn(ctx, c, path), c.Store().Close())
}

// makeStore makes a directory or an empty archive if nothing is there yet, and
// the array is sound.
func (o *createOptions) makeStore(ctx context.Context, local, path string) error {
	if locate.Exists(local) {
		return nil
	}
	if err := catalog.New(memstore.New(), terminalLog()).CheckNew(ctx, path, o.array); err != nil {
		return withCode(exitUsage, err)
	}
	if err := locate.CheckWritable(ctx, local, o.Options.Options); err != nil {
		return withCode(exitStore, err)
	}
	return withCode(exitStore, locate.Make(local))
}

func (o *createOptions) createIn(ctx context.Context, c *catalog.Catalog, path string) error {
	old, err := c.Lookup(ctx, path)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return withCode(exitStore, err)
	}
	// A mistake in the flags must not cost the old array.
	if err := c.CheckNew(ctx, path, o.array); err != nil {
		return withCode(exitUsage, err)
	}
	if old != nil && old.IsArray {
		if !o.overwrite {
			return fmt.Errorf("the array %q already exists; --overwrite replaces it", old.Name())
		}
		if err := c.Delete(ctx, path); err != nil {
			return err
		}
	}
	draft, err := c.Draft(ctx, path, o.array)
	if err != nil {
		return err
	}
	if _, err := c.Publish(ctx, draft); err != nil {
		return errors.Join(err, c.Discard(ctx, draft))
	}
	return nil
}
