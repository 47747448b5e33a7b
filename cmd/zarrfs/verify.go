package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/verify"
)

func newVerify() *cobra.Command {
	var o storeOptions
	cmd := &cobra.Command{
		Use:   "verify STORE [ARRAY]",
		Short: "Decode every stored chunk, and name the bad ones",
		Long: `Decode every stored chunk of a store, or of one array or group, on the CPU. Each
bad chunk and unreadable array is named on standard output, and makes the exit
code non-zero. Chunks with no checksum are counted: damage to them can go unseen.`,
		Example: `  zarrfs verify store.zarr
  zarrfs verify s3://bucket/era5.zarr temp`,
		Args: operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			return o.verify(cmd.Context(), args[0], arrayPath(args))
		},
	}
	o.addFlags(cmd)
	return cmd
}

func (o *storeOptions) verify(ctx context.Context, location, path string) error {
	log := terminalLog()
	c, err := o.open(ctx, location, log)
	if err != nil {
		return err
	}
	defer c.Store().Close()
	var nodes []*catalog.Node
	if err := eachArray(ctx, c, path, func(node *catalog.Node) { nodes = append(nodes, node) }); err != nil {
		return err
	}

	bar := newProgress("verifying", false)
	result, err := verify.Run(ctx, c.Store(), nodes, verify.Observer{
		Planned: bar.plan,
		Passed:  bar.add,
		Fault: func(err error) {
			bar.clear()
			fmt.Println(printable(err.Error()))
		},
	}, log)
	bar.clear()
	if err != nil {
		return err
	}
	fmt.Printf("Checked %s in %s: %d bad, %d with no checksum.\n",
		plural(result.Chunks, "chunk"), plural(result.Arrays, "array"), result.Bad, result.NoChecksum)
	switch {
	case result.Unreadable > 0:
		err = fmt.Errorf("found %s and %s", plural(result.Bad, "bad chunk"), plural(result.Unreadable, "unreadable array"))
	case result.Bad > 0:
		err = fmt.Errorf("found %s", plural(result.Bad, "bad chunk"))
	}
	return withCode(exitBadData, err)
}
