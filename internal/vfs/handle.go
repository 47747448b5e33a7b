package vfs

import (
	"context"
	"errors"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/ioctl"
	"github.com/zarrfs/zarrfs/internal/vfs/edit"
	"github.com/zarrfs/zarrfs/internal/vfs/pages"
)

// chosen is bytes that an ioctl has chosen for one handle.
type chosen interface {
	// ReadAt is given offsets from ioctl.SelectionOffset. It is short only at the end.
	ReadAt(ctx context.Context, p []byte, off int64, loan *arrayio.Loan) (int, error)
}

// fileHandle is one open of a file.
type fileHandle struct {
	file      *file
	writer    *edit.Writer // nil unless it was opened for writing
	sync      bool         // every write is to be durable
	opener    *opener
	mappable  bool // for writing
	source    source
	selection atomic.Pointer[chosen]
}

func isWriting(flags uint32) bool { return flags&syscall.O_ACCMODE != syscall.O_RDONLY }

func (f *file) newHandle(ctx context.Context, flags uint32) *fileHandle {
	h := &fileHandle{file: f, sync: flags&syscall.O_DSYNC != 0, source: source{fs: f.fs}}
	f.links.Add(1)
	var number int64
	h.opener, number = f.openers.add(ctx)
	h.source.opens.Store(number)
	if h.mappable = flags&syscall.O_ACCMODE == syscall.O_RDWR; h.mappable {
		f.given.Hold(f.fs.arrays.Config().Scratch)
	}
	if isWriting(flags) {
		f.Settle(writePatience)
		h.writer = f.NewWriter()
		if flags&syscall.O_APPEND != 0 {
			h.writer.SetAppending(onlyAppends(flags))
		}
	}
	return h
}

// reader returns the handle's reader of its array, or nil if the file is not part of
// the store. That is in C order and little-endian, whatever the file is.
func (h *fileHandle) reader() *arrays.Reader {
	if h.file.Status().Phase != edit.Stored {
		return nil
	}
	h.source.asked.byBoxes.Store(true)
	return h.source.open(h.file.version())
}

func (h *fileHandle) Path() string   { return h.file.Path() }
func (h *fileHandle) Size() int64    { return h.file.Status().Length }
func (h *fileHandle) Computed() bool { return false }

// Edition counts as an open, so that no older handle gives the kernel older pages.
func (h *fileHandle) Edition(ctx context.Context) (Edition, bool) {
	f := h.file
	edits := f.edits.Load()
	if s := f.Status(); h.writer != nil || f.given.Held() || s.Phase != edit.Stored || !s.Complete() || f.Parted() {
		return Edition{}, false
	}
	defer f.openers.bump()
	return Edition{f.version().Edition(ctx), edits}, true
}

func (h *fileHandle) Read(ctx context.Context, p []byte, off int64, route Route, loan *arrayio.Loan) (n int, err error) {
	f := h.file
	if route != Direct {
		h.source.catchUp(f.openers.total())
	}
	switch s, status := h.selection.Load(), f.Status(); {
	case s != nil && off >= ioctl.SelectionOffset:
		n, err = (*s).ReadAt(ctx, p, off-ioctl.SelectionOffset, loan)
	case route == Direct && h.writer == nil && status.Complete(): // Another handle's append is not there yet.
		n, err = h.readAt(ctx, p[:max(0, min(int64(len(p)), status.Size-off))], off, loan)
	case route == Direct || !f.given.Held():
		n, err = h.readAt(ctx, p, off, loan)
	default:
		if n, err = h.readAt(ctx, p, off, nil); err == nil {
			clear(p[n:])
			f.given.Record(pages.Pad(p), off)
		}
	}
	return f.fs.served(n, err)
}

// served counts a read.
func (f *FS) served(n int, err error) (int, error) {
	if err != nil {
		return 0, err
	}
	f.arrays.Stats().BytesServed.Add(int64(n))
	return n, nil
}

func (h *fileHandle) readAt(ctx context.Context, dest []byte, off int64, loan *arrayio.Loan) (int, error) {
	return h.file.ReadAt(dest, off, func(b edit.Body, p []byte, off int64) error {
		body := b.(elements)
		h.source.asked.add(off, int64(len(p)))
		return body.lend(ctx, h.source.open(body.version()), p, off, loan)
	})
}

func (h *fileHandle) Write(ctx context.Context, p []byte, off int64, route Route) (err error) {
	f := h.file
	if h.writer == nil {
		return quietError(syscall.EBADF)
	}
	defer f.edits.Add(1)
	f.fs.truncated.overtake(f)
	if route == Mapped {
		err = h.writePages(ctx, p, off)
	} else if err = h.writer.WriteAt(p, off); err == nil && route == Cached {
		f.given.Amend(p, off)
	}
	if err != nil {
		return err
	}
	f.modified.Store(time.Now().UnixNano())
	f.dated.Store(false)
	f.fs.arrays.Stats().BytesWritten.Add(int64(len(p)))
	if h.sync { // The kernel sends no FSYNC for a direct write.
		return h.writer.Save()
	}
	return nil
}

func (h *fileHandle) Flush() error {
	if h.writer == nil {
		return nil
	}
	return h.writer.Flush()
}

func (h *fileHandle) Sync() error {
	if h.writer == nil {
		return h.file.Flush()
	}
	return h.writer.Sync()
}

func (h *fileHandle) Release() (err error) {
	f := h.file
	defer h.source.close()
	h.advise()
	defer f.fs.truncated.note(f)
	f.openers.remove(h.opener)
	if h.mappable {
		f.given.Release()
	}
	if h.writer != nil {
		defer f.edits.Add(1)
		err = h.writer.Release()
	}
	links := f.links.Add(-1)
	// A new array that was refused has nothing to save, so its name goes too.
	if s := f.Status(); links == 1 && s.Phase == edit.Creating && s.Length == 0 && h.writer != nil && h.writer.Refused() {
		f.fs.pending.forget(f)
		links = 0
	}
	if links == 0 {
		return errors.Join(err, f.Discard())
	}
	return err
}
