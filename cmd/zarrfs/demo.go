package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/zarrfs/zarrfs/internal/daemon"
)

func newDemo() *cobra.Command {
	return &cobra.Command{
		Use:     "demo",
		Short:   "Make a sample store, mount it, read it, and clean up",
		Example: "  zarrfs demo",
		Args:    operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// A signal lets the current step end, so that there is always a clean-up.
			ctx, stop := signal.NotifyContext(cmd.Context(), append(endingSignals(), syscall.SIGPIPE)...)
			defer stop()
			dir, err := os.MkdirTemp("", "zarrfs-demo-")
			if err != nil {
				return err
			}
			defer os.RemoveAll(dir)
			return demo{dir}.run(ctx)
		},
	}
}

// demo runs real commands in a temporary directory, and shows them as it goes.
type demo struct{ dir string }

func (d demo) run(ctx context.Context) error {
	elements := samplePicture()
	if err := writeSample(ctx, filepath.Join(d.dir, "sample.zarr"), elements); err != nil {
		return err
	}
	fmt.Printf("Made a sample store in %s.\n", d.dir)
	if err := d.zarrfs("ls", "sample.zarr"); err != nil {
		return err
	}
	if _, err := daemon.CheckFUSE(); err != nil {
		return withCode(exitMount, errors.New("the rest of the demo needs a mount"), err.Error(),
			"Until then, `zarrfs cat` reads an array with no mount.")
	}
	if err := os.Mkdir(filepath.Join(d.dir, "mnt"), 0o700); err != nil {
		return err
	}
	if err := d.zarrfs("mount", "sample.zarr", "mnt", "--log-file", "log"); err != nil {
		return err
	}
	err := ctx.Err()
	if err == nil {
		err = d.read(elements)
	}
	if err := errors.Join(err, d.zarrfs("unmount", "mnt")); err != nil {
		return err
	}
	fmt.Println("\nIt works. Now mount a store of your own: zarrfs mount STORE DIR")
	return nil
}

func (d demo) read(want []byte) error {
	mount := filepath.Join(d.dir, "mnt")
	entries, err := os.ReadDir(mount)
	if err != nil {
		return err
	}
	fmt.Println("\nThe array is now a set of plain files:")
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil {
			return err
		}
		fmt.Printf("  %-22s %9s\n", "mnt/"+entry.Name(), byteSize(info.Size()))
	}
	got, err := os.ReadFile(filepath.Join(mount, sampleName+".raw"))
	if err != nil {
		return err
	}
	if !bytes.Equal(got, want) {
		return withCode(exitBadData, errors.New("the mount returned other bytes than were stored"))
	}
	fmt.Printf("\nEvery byte of mnt/%s.raw is right. Drawn as text:\n", sampleName)
	fmt.Print(drawSample(got))
	return d.zarrfs("status", "mnt")
}

// zarrfs shows and runs one command. Its warnings are shown only if it fails, since
// status repeats the usual one, that there is no GPU.
func (d demo) zarrfs(args ...string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	fmt.Println("\n$ zarrfs", strings.Join(args, " "))
	cmd := exec.Command(self, args...)
	cmd.Dir = d.dir
	// In a group of its own and off the terminal, a step does not feel Ctrl-C.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	var complaints strings.Builder
	cmd.Stdout, cmd.Stderr = struct{ io.Writer }{os.Stdout}, &complaints
	if err := cmd.Run(); err != nil {
		fmt.Fprint(os.Stderr, complaints.String())
		return withCode(max(cmd.ProcessState.ExitCode(), exitFailure), fmt.Errorf("the demo failed at `zarrfs %s`: %w", args[0], err))
	}
	return nil
}
