package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/jsonl"
	"github.com/zarrfs/zarrfs/internal/view/raw"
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
ARRAY is left out if the store is itself one array.`,
		Example: `  zarrfs cat store.zarr climate/temp > temp.raw
  zarrfs cat array.zarr | sha256sum`,
		Args: operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			return o.cat(cmd.Context(), args[0], arrayPath(args))
		},
	}
	o.addFlags(cmd)
	return cmd
}

func (o *readOptions) cat(ctx context.Context, location, path string) error {
	log := terminalLog()
	opened, err := o.openStore(ctx, location, log)
	if err != nil {
		return err
	}
	defer opened.Close()
	s := (*arrays.Store)(opened)
	c := s.Catalog()
	node, err := findNode(ctx, c, path)
	kind := raw.Kind
	switch {
	case err != nil:
		return err
	case node.Err != nil:
		return withCode(exitStore, fmt.Errorf("%s cannot be read: %w", displayName(node), node.Err))
	case !node.IsArray:
		return withCode(exitStore, fmt.Errorf("%q is not an array; `zarrfs ls` shows the store's arrays", displayName(node)))
	case jsonl.Kind.Applies(node):
		kind = jsonl.Kind
	case isTerminal(os.Stdout):
		return errors.New("not writing binary data to a terminal; redirect it, or pipe it to od")
	}

	array, err := s.Get(ctx, node)
	if err != nil {
		return withCode(exitStore, err)
	}
	source := oneArray{array.NewReader()}
	defer source.reader.Close()
	file, err := kind.Build(ctx, view.Env{Catalog: c, Source: source, Log: log}, node)
	if err != nil {
		return withCode(exitBadData, err)
	}
	return copyView(ctx, os.Stdout, file, source)
}

func copyView(ctx context.Context, out io.Writer, file view.File, source view.Source) error {
	buffer := make([]byte, catBlock)
	for off := int64(0); off < file.Size(); off += catBlock {
		block := buffer[:min(catBlock, file.Size()-off)]
		if err := file.ReadAt(ctx, source, block, off); err != nil {
			return withCode(exitBadData, err)
		}
		if _, err := out.Write(block); err != nil {
			return err
		}
	}
	return nil
}

// oneArray is the view.Source of a view that shows a single array.
type oneArray struct{ reader *arrays.Reader }

func (s oneArray) ReadAt(ctx context.Context, _ *catalog.Node, p []byte, off int64) error {
	return s.reader.ReadAt(ctx, p, off)
}

func (s oneArray) ReadBox(ctx context.Context, _ *catalog.Node, p []byte, box grid.Box) error {
	return s.reader.ReadBox(ctx, p, box)
}

func (s oneArray) Stored(ctx context.Context, _ *catalog.Node, chunk int64) ([]byte, error) {
	return s.reader.Stored(ctx, chunk)
}
