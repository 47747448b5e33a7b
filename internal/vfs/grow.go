package vfs

import (
	"context"
	"errors"
	"syscall"

	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/vfs/edit"
)

var _, _ edit.Growing = growing{}, (*draft)(nil)

// growing is a body in a mount that has Config.AllowGrow.
type growing struct{ body }

func (f *FS) bodyOf(v *arrays.Version) edit.Body {
	if f.cfg.AllowGrow {
		return growing{body{v}}
	}
	return body{v}
}

// NewAppend implements edit.Growing.
func (g growing) NewAppend(atAnyEnd bool) edit.Append {
	return appending{g.Version.NewAppend(atAnyEnd)}
}

// StepSize implements edit.Growing. In another order, the end of the file is not the array's.
func (d *draft) StepSize() int64 {
	if !d.file.fs.cfg.AllowGrow || !d.layout.IsNative() {
		return 0
	}
	return d.Version.StepSize()
}

// NewAppend implements edit.Growing.
func (d *draft) NewAppend(atAnyEnd bool) edit.Append { return growing{d.body}.NewAppend(atAnyEnd) }

type appending struct{ *arrays.Append }

// Commit implements edit.Append.
func (a appending) Commit(steps int64, pour func(edit.Sink) error) (edit.Body, int64, error) {
	v, err := a.Append.Commit(context.Background(), steps, func(to arrays.Sink) error { return pour(to) })
	if err != nil {
		return nil, 0, err
	}
	return growing{body{v}}, v.Meta.Size(), nil
}

// onlyAppends reports whether an open can do nothing but add to the end.
func onlyAppends(flags uint32) bool {
	return flags&(syscall.O_ACCMODE|syscall.O_APPEND) == syscall.O_WRONLY|syscall.O_APPEND
}

// appender is the retry of a thread that is to find a file of its own under a name.
func appender(ctx context.Context, inode uint64) retry { return retry{threadOf(ctx), ^inode} }

// checkOpen is check, and has an open that only appends start again with a file of its own.
// The kernel lengthens an inode at each write, so any reader of the same one would see
// steps that are not whole, or that come to lie elsewhere. A truncated file is continued.
func (f *file) checkOpen(ctx context.Context, flags uint32) error {
	err := f.check(ctx, isWriting(flags))
	if !f.fs.cfg.AllowGrow || threadOf(ctx) == 0 {
		return err
	}
	wish := appender(ctx, f.id.Inode)
	if again := f.fs.retries.Remove(wish); again || !onlyAppends(flags) || !f.Grows() {
		return err
	}
	if f.Settle(writePatience); err == nil && f.Status().Complete() {
		err = f.fs.outdated(ctx, f.id, true)
	}
	if errors.Is(err, ErrOutdated) {
		f.fs.retries.Add(wish, 0)
	}
	return err
}
