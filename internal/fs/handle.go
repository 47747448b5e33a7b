package fs

import (
	"context"
	"errors"
	"sync/atomic"
	"syscall"
	"time"

	gofs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/fs/edit"
	"github.com/zarrfs/zarrfs/internal/fs/pages"
)

// selectionOffset is where reads stop being of the file, which is never that
// long, and start being of the handle's selection.
const selectionOffset = 1 << 62

// selection is bytes that an ioctl has chosen for one handle.
type selection interface {
	// ReadAt is given offsets from selectionOffset. It is short only at the end.
	ReadAt(ctx context.Context, p []byte, off int64) (int, error)
}

// fileHandle is one open of a file.
type fileHandle struct {
	file      *file
	writer    *edit.Writer // nil unless it was opened for writing
	sync      bool         // every write is to be durable
	io        ioChoice
	opener    *opener
	mappable  bool // for writing
	source    source
	selection atomic.Pointer[selection]
}

var _ interface {
	gofs.FileReader
	gofs.FileWriter
	gofs.FileFlusher
	gofs.FileFsyncer
	gofs.FileReleaser
} = (*fileHandle)(nil)

func isWriting(flags uint32) bool { return flags&syscall.O_ACCMODE != syscall.O_RDONLY }

func (f *file) newHandle(request context.Context, flags uint32) *fileHandle {
	h := &fileHandle{file: f, sync: flags&syscall.O_DSYNC != 0, source: source{fs: f.fs}}
	f.links.Add(1)
	var number int64
	h.opener, number = f.openers.add(request)
	h.source.opens.Store(number)
	if h.mappable = flags&syscall.O_ACCMODE == syscall.O_RDWR; h.mappable {
		f.given.Hold(f.fs.cfg.Scratch)
	}
	if isWriting(flags) {
		f.Settle(writePatience)
		h.writer = f.NewWriter()
	}
	h.io = f.fs.chooseIO(flags, f.Status().Length, false)
	return h
}

// reader returns the handle's reader of its array, or nil if the file is not part of
// the store. That is in C order and little-endian, whatever the file is.
func (h *fileHandle) reader() *arrays.Reader {
	if h.file.Status().Phase != edit.Stored {
		return nil
	}
	return h.source.open(h.file.version())
}

// Read fills dest unless the file ends first.
func (h *fileHandle) Read(request context.Context, dest []byte, off int64) (fuse.ReadResult, syscall.Errno) {
	f := h.file
	return f.fs.read(request, f.name(), dest, func(ctx context.Context, loan *arrayio.Loan) (int, error) {
		if s := h.selection.Load(); s != nil && off >= selectionOffset {
			return (*s).ReadAt(ctx, dest, off-selectionOffset)
		}
		if !fillsPages(request) {
			return h.readAt(ctx, dest, off, loan)
		}
		if h.source.catchUp(f.openers.total()); !f.given.Held() {
			return h.readAt(ctx, dest, off, loan)
		}
		n, err := h.readAt(ctx, dest, off, nil)
		if err == nil {
			clear(dest[n:])
			f.given.Record(pages.Pad(dest), off)
		}
		return n, err
	})
}

func (h *fileHandle) readAt(ctx context.Context, dest []byte, off int64, loan *arrayio.Loan) (int, error) {
	return h.file.ReadAt(dest, off, func(b edit.Body, p []byte, off int64) error {
		body := b.(elements)
		return body.lend(ctx, h.source.open(body.version()), p, off, loan)
	})
}

// Write takes all of data or none.
func (h *fileHandle) Write(request context.Context, data []byte, off int64) (uint32, syscall.Errno) {
	f := h.file
	errno := f.fs.change("write", f.name(), func(ctx context.Context) (err error) {
		if h.writer == nil {
			return quietError(syscall.EBADF)
		}
		f.fs.truncated.overtake(f)
		if isFromMapping(request) {
			err = h.writePages(ctx, data, off)
		} else if err = h.writer.WriteAt(data, off); err == nil && passedThroughPages(request) {
			f.given.Amend(data, off)
		}
		if err != nil {
			return err
		}
		f.modified.Store(time.Now().UnixNano())
		f.dated.Store(false)
		if h.sync { // The kernel sends no FSYNC for a direct write.
			return h.writer.Flush()
		}
		return nil
	})
	if errno != 0 {
		return 0, errno
	}
	f.fs.cfg.Stats.BytesWritten.Add(int64(len(data)))
	return uint32(len(data)), 0
}

// Flush runs at every close, and may come many times.
func (h *fileHandle) Flush(context.Context) syscall.Errno {
	if h.writer == nil {
		return 0
	}
	return h.file.fs.change("commit", h.file.name(), func(context.Context) error { return h.writer.Flush() })
}

// Fsync commits all of the array's unsaved bytes.
func (h *fileHandle) Fsync(context.Context, uint32) syscall.Errno {
	return h.file.fs.change("commit", h.file.name(), func(context.Context) error {
		if h.writer == nil {
			return h.file.Flush()
		}
		return h.writer.Sync()
	})
}

// Release can only log a failure. The data stays unsaved, and unmount says so.
func (h *fileHandle) Release(context.Context) syscall.Errno {
	return h.file.fs.change("commit", h.file.name(), func(context.Context) error { return h.release() })
}

func (h *fileHandle) release() (err error) {
	f := h.file
	defer h.source.close()
	defer f.fs.truncated.note(f)
	f.fs.endIO(h.io)
	f.openers.remove(h.opener)
	if h.mappable {
		f.given.Release()
	}
	if h.writer != nil {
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
