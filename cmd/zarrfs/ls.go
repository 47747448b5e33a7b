package main

import (
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/grid"
)

func newLs() *cobra.Command {
	var o storeOptions
	cmd := &cobra.Command{
		Use:   "ls STORE",
		Short: "List a store's arrays, and say why any cannot be read",
		Example: `  zarrfs ls store.zarr
  zarrfs ls s3://bucket/era5.zarr --anonymous`,
		Args: operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := o.open(cmd.Context(), args[0], terminalLog())
			if err != nil {
				return err
			}
			defer c.Store().Close()
			table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
			fmt.Fprintln(table, "ARRAY\tSHAPE\tTYPE\tSIZE\tCHUNKS\tSHARDS\tCODECS")
			err = eachArray(cmd.Context(), c, "", func(node *catalog.Node) {
				fmt.Fprintln(table, strings.Join(describe(node), "\t"))
			})
			if err != nil {
				return err
			}
			return table.Flush()
		},
	}
	o.addFlags(cmd)
	return cmd
}

// describe returns a node's row of the table.
func describe(node *catalog.Node) []string {
	shape, kind, size, chunks, shards := "-", "-", "-", "-", "-"
	if node.Summary.Shape != nil {
		shape = shapeText(node.Summary.Shape)
	}
	if name, ok := node.Summary.DType.(string); ok {
		kind = name
	}
	codecs := strings.Join(node.Summary.Codecs, ", ")
	if a := node.Array; a != nil {
		shape, kind, chunks = shapeText(a.Shape), a.Type.String(), gridText(a.Chunks)
		if !a.Type.IsVariable() {
			size = byteSize(a.Size())
		}
		if a.Sharding != nil {
			shards = gridText(a.Objects)
		}
	} else {
		codecs = fmt.Sprint("cannot be read: ", node.Err)
	}
	if codecs == "" {
		codecs = "-"
	}
	return []string{displayName(node), shape, printable(kind), size, chunks, shards, printable(codecs)}
}

func shapeText(shape []int64) string {
	if len(shape) == 0 {
		return "scalar"
	}
	return joinInts(shape, "x")
}

func gridText(g grid.Grid) string {
	if !g.IsRegular() {
		return "irregular"
	}
	return shapeText(g.Largest())
}
