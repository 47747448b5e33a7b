package main

import (
	"errors"
	"fmt"
	"os"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/zarrfs/zarrfs/internal/daemon"
	"github.com/zarrfs/zarrfs/internal/offload"
)

func newDoctor() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Check FUSE, the NVIDIA driver and nvCOMP, and say how to get what is missing",
		Long: `Check FUSE, the NVIDIA driver and nvCOMP, and say how to get what is missing.
The exit code is non-zero only if you cannot mount: a GPU is optional.`,
		Example: "  zarrfs doctor",
		Args:    operands,
		RunE:    func(*cobra.Command, []string) error { return doctor() },
	}
}

func doctor() error {
	how, missing := daemon.CheckFUSE()
	if missing != nil {
		how = missing.Error()
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	show := func(f offload.Finding) {
		verdict := "ok"
		if !f.OK {
			verdict = "missing"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\n", f.Subject, verdict, printable(f.Detail))
	}
	show(offload.Finding{Subject: "FUSE", OK: missing == nil, Detail: how})
	usable := true
	for _, finding := range offload.Diagnose() {
		show(finding)
		usable = usable && finding.OK
	}
	if !usable {
		fmt.Fprintln(table, "\nA GPU is optional: without one, zarrfs decodes on the CPU.")
	}
	if err := table.Flush(); err != nil || missing == nil {
		return err
	}
	return withCode(exitMount, errors.New("mounting will not work; ls, cat, create and verify will"))
}
