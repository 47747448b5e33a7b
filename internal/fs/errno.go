package fs

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"syscall"

	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/fs/edit"
	"github.com/zarrfs/zarrfs/internal/store"
)

// quietError is an ordinary answer, such as ENOENT, that is not worth a log line.
type quietError syscall.Errno

func (e quietError) Error() string { return syscall.Errno(e).Error() }

const (
	errNoEntry  = quietError(syscall.ENOENT)
	errReadOnly = quietError(syscall.EROFS)
	errOutdated = quietError(syscall.ESTALE) // the kernel looks the name up again
)

// refusalError is a reason to log, and the errno that stands for it.
type refusalError struct {
	errno syscall.Errno
	error
}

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
	{edit.ErrDiscarded, syscall.ESTALE},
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

// serve runs one request that changes nothing, and turns its outcome into an
// errno. It gives up only if the caller is being killed.
func (f *FS) serve(request context.Context, op, name string, do func(context.Context) error) (errno syscall.Errno) {
	ctx := &untilKilled{Context: request, isDying: f.isDying}
	defer ctx.end()
	defer func() {
		if p := recover(); p != nil {
			errno = f.panicked(op, name, p)
		}
	}()
	err := do(ctx)
	if err != nil && ctx.Err() != nil {
		return syscall.EINTR
	}
	return f.report(op, name, err)
}

// change is serve for a request that must run to its end. It ignores
// signals, and relies on the store's timeouts.
func (f *FS) change(op, name string, do func(context.Context) error) syscall.Errno {
	return f.serve(context.Background(), op, name, do)
}

// report logs and counts a failure, and returns its errno.
func (f *FS) report(op, name string, err error) syscall.Errno {
	if err == nil {
		return 0
	}
	if quiet, ok := errors.AsType[quietError](err); ok {
		return syscall.Errno(quiet)
	}
	if _, known := errors.AsType[reportedError](err); !known && f.cfg.Stats.Fail(fmt.Errorf("%s %q: %w", op, name, err)) {
		f.cfg.Log.Error(op+" failed", "file", name, "cause", err)
	}
	return errnoOf(err)
}

func (f *FS) panicked(op, name string, p any) syscall.Errno {
	if f.cfg.Stats.Fail(fmt.Errorf("%s %q: panic: %v", op, name, p)) {
		f.cfg.Log.Error(op+" panicked", "file", name, "cause", p, "stack", string(debug.Stack()))
	}
	return syscall.EIO
}
