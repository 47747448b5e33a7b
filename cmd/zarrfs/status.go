package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/zarrfs/zarrfs/internal/daemon"
	"github.com/zarrfs/zarrfs/internal/offload"
)

func newStatus() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status DIR",
		Short: "Show what a mount has done, what is unsaved, and recent errors",
		Example: `  zarrfs status /mnt/z
  zarrfs status /mnt/z --json | jq .bytes_decoded_gpu`,
		Args: operands,
		RunE: func(_ *cobra.Command, args []string) error {
			m, err := daemon.Find(args[0])
			if err != nil {
				return err
			}
			status, err := m.Status()
			switch {
			case errors.Is(err, daemon.ErrDead):
				return fmt.Errorf("%w; `zarrfs unmount` cleans it up", err)
			case err != nil:
				return err
			case asJSON:
				encoder := json.NewEncoder(os.Stdout)
				encoder.SetIndent("", "  ")
				return encoder.Encode(status)
			}
			return printStatus(os.Stdout, status)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print every field, as JSON")
	return cmd
}

func printStatus(out io.Writer, s daemon.Status) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	row := func(label, format string, values ...any) {
		fmt.Fprintf(table, "%s\t%s\n", label, printable(fmt.Sprintf(format, values...)))
	}
	mode := "read-only"
	if s.Writable {
		mode = "writable"
	}
	row("Store", "%s (%s)", s.Store, mode)
	row("Daemon", "process %d, logging to %s", s.PID, cmp.Or(s.Log, "standard error"))
	if s.Metrics != "" {
		row("Metrics", "%s", s.Metrics)
	}
	row("GPU", "%s", describeGPU(s.GPU))
	if s.GPU.Fallbacks+s.GPU.Restarts > 0 {
		row("", "batches redone on the CPU: %d; worker restarts: %d", s.GPU.Fallbacks, s.GPU.Restarts)
	}
	row("Read", "%s, from %s fetched", byteSize(s.BytesServed+s.BytesDelivered), byteSize(s.BytesFetched))
	row("Decoded", "%s on the GPU, %s on the CPU", byteSize(s.BytesDecodedGPU), byteSize(s.BytesDecodedCPU))
	row("Cache", "%s of %s", byteSize(s.CacheBytes), byteSize(s.CacheBudget))
	if s.Writable {
		row("Written", "%s", byteSize(s.BytesWritten))
		row("Encoded", "%s on the GPU, %s on the CPU", byteSize(s.BytesEncodedGPU), byteSize(s.BytesEncodedCPU))
		row("Dirty", "%s; %s fits in memory", byteSize(s.DirtyBytes), byteSize(s.DirtyBudget))
	}
	list := func(label string, lines []string) {
		for _, line := range lines {
			row(label, "%s", line)
		}
	}
	list("Unsaved", s.Unsaved)
	list("Warning", s.Warnings)
	list("Advice", s.Advice)
	list("Error", s.Errors)
	return table.Flush()
}

// describeGPU gives the reason only for a GPU that has worked. Most machines have
// none, and what they lack runs to several lines.
func describeGPU(s offload.Status) string {
	if s.State == offload.Unavailable && s.Device == "" {
		return s.State + ": using the CPU (`zarrfs doctor` says why)"
	}
	line := s.State
	for _, fact := range []string{s.Device, s.Reason} {
		if fact != "" {
			line += ": " + fact
		}
	}
	return line
}
