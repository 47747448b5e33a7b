package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/zarrfs/zarrfs/internal/daemon"
)

// quietWait is how long unmount waits before it says what for.
const quietWait = 5 * time.Second

func newUnmount() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:     "unmount DIR",
		Aliases: []string{"umount"},
		Short:   "Save what was written, and unmount",
		Long: `Wait until everything written is in the store, unmount, and wait for the daemon
to end. The exit code is non-zero if anything was not saved.

The mount stays if a program is using it, or if a failed commit could still
succeed, such as after space is freed. A dead mount is cleaned up.`,
		Example: `  zarrfs unmount /mnt/z
  zarrfs unmount --force /mnt/z`,
		Args: operands,
		RunE: func(_ *cobra.Command, args []string) error { return unmount(args[0], force) },
	}
	cmd.Flags().BoolVar(&force, "force", false, "unmount even if the mount is busy, or data cannot be saved")
	return cmd
}

func unmount(dir string, force bool) error {
	m, err := daemon.Find(dir)
	if err != nil {
		return err
	}
	// Our own working directory must not keep the mount busy.
	if err := os.Chdir("/"); err != nil {
		return err
	}
	notice := time.AfterFunc(quietWait, func() { fmt.Fprintln(os.Stderr, "zarrfs: waiting for the store...") })
	warnings, err := m.Unmount(force)
	notice.Stop()
	for _, line := range warnings {
		warn(line)
	}
	unsaved, _ := errors.AsType[*daemon.UnsavedError](err)
	switch {
	case unsaved != nil && unsaved.StillMounted:
		// A program that is still writing always has something unsaved.
		if holders := m.Holders(); len(holders) > 0 {
			return withCode(exitBusy, fmt.Errorf("%s is busy", m.Dir), slices.Concat(holders, unsaved.What)...)
		}
	case errors.Is(err, daemon.ErrBusy):
		holders := m.Holders()
		if len(holders) == 0 {
			holders = []string{"what holds it is hidden from you; try again as root"}
		}
		return withCode(exitBusy, fmt.Errorf("%s is busy", m.Dir), holders...)
	case errors.Is(err, daemon.ErrUnreachable):
		return withCode(exitFailure, err, "--force unmounts without it")
	}
	return explainUnsaved(err)
}

// explainUnsaved adds to a *daemon.UnsavedError its list. Other errors pass.
func explainUnsaved(err error) error {
	unsaved, ok := errors.AsType[*daemon.UnsavedError](err)
	if !ok {
		return err
	}
	details := slices.Clone(unsaved.What)
	if unsaved.StillMounted {
		details = append(details, "Remove the cause and unmount again, or use --force, which moves the data to the scratch directory.")
	}
	return withCode(exitUnsaved, err, details...)
}
