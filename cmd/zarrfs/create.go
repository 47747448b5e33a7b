package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/memstore"
	"github.com/zarrfs/zarrfs/internal/zarr"
)

type createOptions struct {
	storeOptions
	array     catalog.NewArray
	dtype     string
	overwrite bool
}

func newCreate() *cobra.Command {
	var o createOptions
	cmd := &cobra.Command{
		Use:   "create STORE [ARRAY]",
		Short: "Make an empty array",
		Long: `Make an array that holds its fill value everywhere, and the store and groups
above it if they are missing. Without ARRAY, the store is itself the array.`,
		Example: `  zarrfs create store.zarr temp --shape 365,721,1440 --dtype float32 --fill NaN
  zarrfs create volume.zarr --shape 2048,2048,2048 --dtype uint16 \
      --chunks 64,64,64 --shards 256,256,256 --codec blosc:zstd:5:bitshuffle`,
		Args: operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			return o.create(cmd.Context(), args[0], arrayPath(args))
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.Var((*shapeValue)(&o.array.Shape), "shape", "the length of each axis; '' for a single value")
	flags.StringVar(&o.dtype, "dtype", "", "the element `TYPE`, such as float32, '>i2' or 'datetime64[ns]'")
	must(cmd.MarkFlagRequired("shape"))
	must(cmd.MarkFlagRequired("dtype"))
	addTemplateFlags(cmd, &o.array.Template, "")
	flags.BoolVar(&o.overwrite, "overwrite", false, "delete an array of that name first")
	o.addFlags(cmd)
	return cmd
}

func (o *createOptions) create(ctx context.Context, location, path string) (err error) {
	if o.array.Type, err = dtype.Parse(o.dtype); err != nil {
		return withCode(exitUsage, err)
	}
	if dir, local := localPath(location); local && !strings.HasSuffix(strings.ToLower(dir), ".zip") {
		if _, err := os.Stat(dir); errors.Is(err, os.ErrNotExist) {
			if err := o.rehearse(ctx, path, 0); err != nil {
				return err
			}
			if err := os.MkdirAll(dir, 0o777); err != nil {
				return withCode(exitStore, err)
			}
		}
	}
	o.Writable = true
	c, err := o.open(ctx, location, terminalLog())
	if err != nil {
		return err
	}
	return errors.Join(o.createIn(ctx, c, path), c.Store().Close())
}

func (o *createOptions) createIn(ctx context.Context, c *catalog.Catalog, path string) error {
	format, err := formatAbove(ctx, c, path)
	if err != nil {
		return withCode(exitStore, err)
	}
	if err := o.rehearse(ctx, path, format); err != nil {
		return err
	}
	switch old, err := c.Lookup(ctx, path); {
	case errors.Is(err, store.ErrNotFound):
	case err != nil:
		return withCode(exitStore, err)
	case !old.IsArray: // Draft knows whether the place is free
	case !o.overwrite:
		return fmt.Errorf("the array %q already exists; --overwrite replaces it", displayName(old))
	default:
		if err := c.Delete(ctx, path); err != nil {
			return err
		}
	}
	draft, err := c.Draft(ctx, path, o.array)
	if err == nil {
		_, err = c.Publish(ctx, draft)
	}
	return err
}

// rehearse drafts the array in an empty store whose root group has the given
// format, if any, so that a mistake in the flags changes nothing in the real one.
func (o *createOptions) rehearse(ctx context.Context, path string, format int) (err error) {
	c := catalog.New(memstore.New(), terminalLog())
	if format != 0 {
		_, err = c.CreateGroup(ctx, "", format)
	}
	if err == nil {
		_, err = c.Draft(ctx, path, o.array)
	}
	return withCode(exitUsage, err)
}

// formatAbove returns the format of the nearest group above a path, or zero.
func formatAbove(ctx context.Context, c *catalog.Catalog, path string) (int, error) {
	for path != "" {
		path = zarr.Parent(path)
		switch node, err := c.Lookup(ctx, path); {
		case errors.Is(err, store.ErrNotFound):
		case err != nil:
			return 0, err
		case node.Format != 0:
			return node.Format, nil
		}
	}
	return 0, nil
}
