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
	"github.com/zarrfs/zarrfs/internal/fs/edit"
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

func (f *file) newHandle(flags uint32) *fileHandle {
	h := &fileHandle{file: f, sync: flags&syscall.O_DSYNC != 0, source: source{fs: f.fs}}
	f.links.Add(1)
	if isWriting(flags) {
		f.Settle(writePatience)
		h.writer = f.NewWriter()
	}
	h.io = f.fs.chooseIO(flags, f.Status().Length, false)
	return h
}

// reading returns the array behind the handle and the handle's reader of it, or
// nil if the file is not part of the store. Both are in C order and
// little-endian, whatever the file is.
func (h *fileHandle) reading() *reading {
	if h.file.Status().Phase != edit.Stored {
		return nil
	}
	return h.source.open(h.file.array())
}

// Read fills dest unless the file ends first.
func (h *fileHandle) Read(ctx context.Context, dest []byte, off int64) (fuse.ReadResult, syscall.Errno) {
	return h.file.fs.read(ctx, h.file.name(), dest, func(ctx context.Context, loan *arrayio.Loan) (int, error) {
		if off >= selectionOffset {
			if s := h.selection.Load(); s != nil {
				return (*s).ReadAt(ctx, dest, off-selectionOffset)
			}
		}
		return h.file.ReadAt(dest, off, func(b edit.Body, p []byte, off int64) error {
			body := b.(elements)
			r := h.source.open(body.home())
			if r == nil {
				return errOutdated
			}
			if a, plain := body.(*array); plain {
				return a.lend(ctx, r.reader, p, off, loan)
			}
			return body.readAt(ctx, r.reader, p, off)
		})
	})
}

// Write takes all of data or none.
func (h *fileHandle) Write(ctx context.Context, data []byte, off int64) (uint32, syscall.Errno) {
	f := h.file
	errno := f.fs.change("write", f.name(), func(context.Context) error {
		if h.writer == nil {
			return quietError(syscall.EBADF)
		}
		if caller, ok := fuse.FromContext(ctx); ok && caller.Pid == 0 {
			f.MarkMapped() // No process asked for this write.
		}
		if err := h.writer.WriteAt(data, off); err != nil {
			return err
		}
		f.modified.Store(time.Now().UnixNano())
		if h.sync { // The kernel sends no FSYNC for a direct write.
			return h.commit((*edit.Writer).Flush)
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
	return h.file.fs.change("commit", h.file.name(), func(context.Context) error { return h.commit((*edit.Writer).Flush) })
}

// Fsync commits all of the array's unsaved bytes.
func (h *fileHandle) Fsync(context.Context, uint32) syscall.Errno {
	return h.file.fs.change("commit", h.file.name(), func(context.Context) error {
		if h.writer == nil {
			return h.file.Flush()
		}
		return h.commit((*edit.Writer).Sync)
	})
}

func (h *fileHandle) commit(flush func(*edit.Writer) error) error {
	if a := h.file.array(); a != nil && h.writer.Wrote() {
		a.restoreOthers(h.file)
	}
	return flush(h.writer)
}

// Release can only log a failure. The data stays unsaved, and unmount says so.
func (h *fileHandle) Release(context.Context) syscall.Errno {
	return h.file.fs.change("commit", h.file.name(), func(context.Context) error { return h.release() })
}

func (h *fileHandle) release() (err error) {
	f := h.file
	defer h.source.close()
	f.fs.endIO(h.io)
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
