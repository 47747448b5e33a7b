package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/zarrfs/zarrfs/gpu"
	"github.com/zarrfs/zarrfs/internal/daemon"
)

// Exit codes. Scripts depend on them: never renumber.
const (
	exitOK         = 0
	exitFailure    = 1 // anything not named below
	exitUsage      = 2
	exitStore      = 3 // the store or the array cannot be opened
	exitMount      = 4 // FUSE or the mount point is unusable
	exitNoGPU      = 5
	exitNotMounted = 6 // or the mount is dead
	exitBusy       = 7
	exitUnsaved    = 8
	exitBadData    = 9
)

// exitError gives an error its exit code, and lines to print after it.
type exitError struct {
	code    int
	err     error
	details []string
}

func (e *exitError) Error() string { return e.err.Error() }
func (e *exitError) Unwrap() error { return e.err }

// withCode returns nil if err is nil.
func withCode(code int, err error, details ...string) error {
	if err == nil {
		return nil
	}
	return &exitError{code: code, err: err, details: details}
}

func exitCode(err error) int {
	if coded, ok := errors.AsType[*exitError](err); ok {
		return coded.code
	}
	switch {
	case errors.Is(err, gpu.ErrUnavailable):
		return exitNoGPU
	case errors.Is(err, daemon.ErrNotMounted), errors.Is(err, daemon.ErrDead):
		return exitNotMounted
	}
	return exitFailure
}

// complain prints an error for people.
func complain(err error) {
	fmt.Fprintln(os.Stderr, "zarrfs:", printable(withoutSecrets(err.Error())))
	if coded, ok := errors.AsType[*exitError](err); ok {
		for _, line := range coded.details {
			fmt.Fprintln(os.Stderr, " ", printable(withoutSecrets(line)))
		}
	}
}

func warn(text string) { fmt.Fprintln(os.Stderr, "zarrfs: warning:", printable(text)) }
