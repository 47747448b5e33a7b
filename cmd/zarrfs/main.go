// Zarrfs shows every array of a Zarr store as a plain, decoded file.
//
// This package holds flags, wiring and exit codes. Whatever it prints that came
// from a store passes through printable first.
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/zarrfs/zarrfs/gpu"
	"github.com/zarrfs/zarrfs/internal/addrspace"
	"github.com/zarrfs/zarrfs/internal/daemon"
)

// version is set by the linker in release builds.
var version string

func main() {
	gpu.RunIfWorker()
	if err := addrspace.ShrinkThreads(); err != nil {
		complain(err)
		os.Exit(exitFailure)
	}
	hideArguments()
	daemon.TuneGC()
	if isMountHelper(os.Args[0]) {
		os.Exit(runMountHelper(os.Args[1:]))
	}
	os.Exit(run(os.Args[1:]))
}

// run carries out one command line and returns its exit code.
func run(args []string) int {
	root := newRoot(args)
	root.SetArgs(args)
	// Whatever fails before a command has started is a mistake in its words.
	started := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := cmd.ValidateRequiredFlags()
		started = err == nil
		return err
	}
	cmd, err := root.ExecuteC()
	if err == nil {
		return exitOK
	}
	if !started {
		// Cobra puts its suggestions on further lines.
		lines := strings.FieldsFunc(err.Error(), func(r rune) bool { return r == '\n' || r == '\t' })
		err = withCode(exitUsage, errors.New(lines[0]), lines[1:]...)
	}
	complain(err)
	code := exitCode(err)
	if code == exitUsage {
		fmt.Fprintf(os.Stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
	}
	return code
}

// newRoot returns all commands. A background mount repeats args to its daemon.
func newRoot(args []string) *cobra.Command {
	root := &cobra.Command{
		Use:   "zarrfs",
		Short: "Show every array of a Zarr store as a plain file",
		Long: `zarrfs mounts a Zarr store and shows every array as a plain, decoded file that
any tool can open. A store is a directory, a zip file, or an s3://, gs://,
http:// or https:// URL.`,
		Example: `  zarrfs demo
  zarrfs mount store.zarr /mnt/z
  python -c 'import numpy; print(numpy.load("/mnt/z/temp.npy").mean())'
  zarrfs unmount /mnt/z`,
		Version:           buildName(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		DisableAutoGenTag: true,
	}
	root.SetVersionTemplate("zarrfs {{.Version}}\n")
	root.AddCommand(
		newMount(args), newUnmount(), newStatus(), newLs(), newCat(), newCreate(), newCopy(),
		newVerify(), newDoctor(), newDemo(), newManual(),
	)
	return root
}

// buildName tells this build from every other.
func buildName() string {
	name, facts := version, []string{runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok {
		if name == "" {
			name = strings.Trim(info.Main.Version, "()")
		}
		for _, setting := range info.Settings {
			switch setting.Key {
			case "vcs.revision":
				facts = append(facts, fmt.Sprintf("commit %.12s", setting.Value))
			case "-tags":
				facts = append(facts, "tags "+setting.Value)
			}
		}
	}
	return fmt.Sprintf("%s (%s)", name, strings.Join(facts, ", "))
}
