package main

import (
	"archive/zip"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/locate"
	"github.com/zarrfs/zarrfs/internal/store/memstore"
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
	o.addWriteFlags(cmd)
	return cmd
}

func (o *createOptions) create(ctx context.Context, location, path string) (err error) {
	if o.array.Type, err = dtype.Parse(o.dtype); err != nil {
		return withCode(exitUsage, err)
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
	if _, err := os.Stat(local); !errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err := catalog.New(memstore.New(), terminalLog()).CheckNew(ctx, path, o.array); err != nil {
		return withCode(exitUsage, err)
	}
	if err := locate.CheckWritable(ctx, local, o.Options.Options); err != nil {
		return withCode(exitStore, err)
	}
	if !strings.EqualFold(filepath.Ext(local), ".zip") {
		return withCode(exitStore, os.MkdirAll(local, 0o777))
	}
	file, err := os.OpenFile(local, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err == nil {
		err = errors.Join(zip.NewWriter(file).Close(), file.Close())
	}
	return withCode(exitStore, err)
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
