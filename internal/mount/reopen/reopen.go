// Package reopen opens and closes a file from another process.
//
// At an open with O_DIRECT, the kernel writes what mappings have changed and forgets
// the file's pages. A daemon can ask for the same, but its thread then waits for requests that
// only the daemon can answer, and survives even SIGKILL. A child holds nothing of
// the mount, so the daemon's death ends its wait.
//
// The child is this program under another name, and never reaches main.
package reopen

import (
	"context"
	"errors"
	"os"
	"syscall"
)

const childName = "zarrfs-reopen"

func init() {
	if len(os.Args) != 2 || os.Args[0] != childName {
		return
	}
	fd, err := syscall.Open(os.Args[1], syscall.O_RDONLY|syscall.O_DIRECT, 0)
	if err == nil {
		err = syscall.Close(fd)
	}
	errno, _ := errors.AsType[syscall.Errno](err)
	syscall.Exit(int(errno))
}

// File returns once a child has opened and closed a file, or ctx has ended.
func File(ctx context.Context, path string) error {
	child, err := os.StartProcess("/proc/self/exe", []string{childName, path}, &os.ProcAttr{
		Sys: &syscall.SysProcAttr{Setsid: true}, // out of reach of the terminal's signals
	})
	if err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() {
		state, err := child.Wait()
		switch {
		case err != nil || state.Success():
			done <- err
		case state.Exited():
			done <- &os.PathError{Op: "open", Path: path, Err: syscall.Errno(state.ExitCode())}
		default:
			done <- errors.New(childName + ": " + state.String())
		}
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return errors.Join(ctx.Err(), child.Kill())
	}
}
