package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"

	"github.com/spf13/cobra"

	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/selection"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/vfs"
)

// catBlock is the size of the kernel's requests, which read-ahead is tuned for.
const catBlock = 1 << 20

func newCat() *cobra.Command {
	var o readOptions
	cmd := &cobra.Command{
		Use:   "cat STORE [ARRAY]",
		Short: "Write an array's decoded bytes to standard output, with no mount",
		Long: `Write to standard output what a mount would show as ARRAY.raw: the elements in C
order, little-endian. A variable-length array gives one JSON value a line.
ARRAY is left out if the store is itself one array. ARRAY@SELECTION is a part of it,
and the name of any other file of a mount gives that file.`,
		Example: `  zarrfs cat store.zarr climate/temp > temp.raw
  zarrfs cat array.zarr | sha256sum
  zarrfs cat store.zarr climate/temp@0:10,:,5 | od -t f4
  zarrfs cat store.zarr climate/group@time=0:24.nc > day.nc`,
		Args: operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			return o.cat(cmd.Context(), args[0], arrayPath(args))
		},
	}
	o.addFlags(cmd)
	return cmd
}

func (o *readOptions) cat(ctx context.Context, location, name string) error {
	opened, err := o.openStore(ctx, location, terminalLog())
	if err != nil {
		return err
	}
	defer opened.Close()
	file, err := openNamed(ctx, vfs.New((*arrays.Store)(opened), vfs.Config{}), name)
	if errors.Is(err, selection.ErrInvalid) {
		return withCode(exitUsage, fmt.Errorf("%q: %w", name, err))
	} else if err != nil {
		return err
	}
	defer file.Release() //nolint:errcheck // Only a writer's can fail.
	if isTerminal(os.Stdout) && !slices.Contains([]string{".json", ".jsonl", ".nhdr"}, path.Ext(file.Path())) {
		return errors.New("not writing binary data to a terminal; redirect it, or pipe it to od")
	}
	buffer := make([]byte, catBlock)
	for off := int64(0); off < file.Size(); off += catBlock {
		n, err := file.Read(ctx, buffer, off, vfs.Direct, nil)
		if err != nil {
			return withCode(exitBadData, err)
		}
		if _, err := os.Stdout.Write(buffer[:n]); err != nil {
			return err
		}
	}
	return nil
}

// openNamed takes a name for an array, else for a part of one, and else for a file.
func openNamed(ctx context.Context, files *vfs.FS, name string) (vfs.Handle, error) {
	c := files.Store().Catalog()
	var part *selection.Selection
	node, err := findNode(ctx, c, name)
	if err != nil && isAbsent(ctx, c, name) {
		stem, text, isPart := selection.Split(name)
		parsed, parseErr := selection.Parse(text)
		if !isPart || parseErr != nil {
			return openFile(ctx, files, name, func() error {
				if _, stemErr := findNode(ctx, c, stem); isPart && stemErr == nil {
					return parseErr
				}
				return err
			})
		}
		part = &parsed
		node, err = findNode(ctx, c, stem)
	}
	switch {
	case err != nil:
		return nil, err
	case node.Err != nil:
		return nil, withCode(exitStore, fmt.Errorf("%s cannot be read: %w", displayName(node), node.Err))
	case !node.IsArray:
		return nil, withCode(exitStore, fmt.Errorf("%q is not an array; `zarrfs ls` shows the store's arrays", displayName(node)))
	}
	if _, err := files.Store().Get(ctx, node); err != nil {
		return nil, withCode(exitStore, err)
	}
	file, err := files.OpenElements(ctx, node, part)
	return file, withCode(exitBadData, err)
}

func isAbsent(ctx context.Context, c *catalog.Catalog, name string) bool {
	_, err := c.Lookup(ctx, name)
	return errors.Is(err, store.ErrNotFound)
}

// openFile asks absent for the error of a name that the files have nothing to say about.
func openFile(ctx context.Context, files *vfs.FS, name string, absent func() error) (vfs.Handle, error) {
	_, file, err := files.Open(ctx, name)
	switch {
	case file != nil:
		return file, nil
	case err == nil, errors.Is(err, fs.ErrInvalid), errors.Is(err, fs.ErrNotExist) && !errors.Is(err, selection.ErrInvalid):
		return nil, absent()
	}
	return nil, withCode(exitBadData, err)
}
