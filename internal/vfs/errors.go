package vfs

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/vfs/edit"
)

// quietError is an ordinary answer, such as ENOENT, that is not worth a log line.
type quietError syscall.Errno

func (e quietError) Error() string { return syscall.Errno(e).Error() }
func (e quietError) Unwrap() error { return syscall.Errno(e) }

const (
	errNoEntry  = quietError(syscall.ENOENT)
	errReadOnly = quietError(syscall.EROFS)
	// ErrOutdated asks the caller to look the name up again, as the kernel does.
	ErrOutdated = quietError(syscall.ESTALE)
)

// refusalError is a reason to log, and the errno that stands for it.
type refusalError struct {
	errno syscall.Errno
	error
}

func (e refusalError) Unwrap() error        { return e.error }
func (e refusalError) Is(target error) bool { return e.errno.Is(target) }

func refuse(errno syscall.Errno, format string, args ...any) error {
	return refusalError{errno, fmt.Errorf(format, args...)}
}

// reportedError is a failure that a lower layer has logged and counted.
type reportedError struct{ error }

func (e reportedError) Unwrap() error { return e.error }

func reported(err error) error {
	if err == nil {
		return nil
	}
	return reportedError{err}
}

// errnos lists the causes that a program can act on. All others are EIO: a
// chunk's ENOENT or EACCES would say something false about the file.
var errnos = []struct {
	cause error
	errno syscall.Errno
}{
	{syscall.ENOSPC, syscall.ENOSPC},
	{syscall.EDQUOT, syscall.EDQUOT},
	{edit.ErrTooLarge, syscall.EFBIG},
	{edit.ErrMismatch, syscall.EINVAL},
	{edit.ErrOvertaken, syscall.ESTALE},
	{edit.ErrEndMoved, syscall.ESTALE},
	{edit.ErrBusy, syscall.EBUSY},
	{catalog.ErrBusy, syscall.EBUSY},
	{catalog.ErrTurnLost, syscall.ESTALE},
	{arrays.ErrFixed, syscall.EFBIG},
	{edit.ErrDiscarded, syscall.ESTALE},
	{arrays.ErrUnwritable, syscall.EACCES},
	{arrays.ErrStale, syscall.ESTALE},
	{catalog.ErrExists, syscall.EEXIST},
	{catalog.ErrNotEmpty, syscall.ENOTEMPTY},
	{store.ErrBadKey, syscall.EINVAL},
	{store.ErrReadOnly, syscall.EROFS},
}

func errnoOf(err error) syscall.Errno {
	if refusal, ok := errors.AsType[refusalError](err); ok {
		return refusal.errno
	}
	for _, e := range errnos {
		if errors.Is(err, e.cause) {
			return e.errno
		}
	}
	return syscall.EIO
}

// Report logs and counts a failure, and returns its errno.
func (f *FS) Report(op, name string, err error) syscall.Errno {
	if err == nil {
		return 0
	}
	if quiet, ok := errors.AsType[quietError](err); ok {
		return syscall.Errno(quiet)
	}
	if _, known := errors.AsType[reportedError](err); !known && f.arrays.Stats().Fail(fmt.Errorf("%s %q: %w", op, name, err)) {
		f.arrays.Log().Error(op+" failed", "file", name, "cause", err)
	}
	return errnoOf(err)
}
