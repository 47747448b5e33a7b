package main

import (
	"errors"
	"fmt"
	"os"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/zarrfs/zarrfs/internal/chain/native"
	"github.com/zarrfs/zarrfs/internal/chain/native/clib"
	"github.com/zarrfs/zarrfs/internal/daemon"
	"github.com/zarrfs/zarrfs/internal/offload"
)

func newDoctor() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Check FUSE, the codecs' libraries and the GPU, and say how to get what is missing",
		Long: `Check FUSE, the codecs' libraries, the NVIDIA driver and nvCOMP, and say how to get
what is missing. The exit code is non-zero only if you cannot mount: the rest is optional.`,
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
	var notes string
	for _, format := range clib.Formats {
		detail, err := native.Library(format)
		if err != nil {
			detail, notes = err.Error(), "A codec's library is needed only for arrays that use that codec.\n"
		}
		show(offload.Finding{Subject: string(format), OK: err == nil, Detail: detail})
	}
	usable := true
	for _, finding := range offload.Diagnose() {
		show(finding)
		usable = usable && finding.OK
	}
	if !usable {
		notes += "A GPU is optional: without one, zarrfs decodes on the CPU.\n"
	}
	if notes != "" {
		fmt.Fprint(table, "\n", notes)
	}
	if err := table.Flush(); err != nil || missing == nil {
		return err
	}
	return withCode(exitMount, errors.New("mounting will not work; ls, cat, create and verify will"))
}
