package vfs

import (
	"context"
	"errors"

	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/vfs/edit"
	"github.com/zarrfs/zarrfs/internal/vfs/pages"
)

// writePages takes the kernel's write-back of a mapping, and writes only the bytes
// that the program changed.
func (h *fileHandle) writePages(ctx context.Context, data []byte, off int64) error {
	f, padded := h.file, pages.Pad(data)
	f.MarkMapped()
	var err error
	if f.Status().Phase == edit.Stored {
		err = h.writeChanges(ctx, data, off, make([]byte, len(padded)))
	} else {
		err = h.writer.WriteAt(data, off) // Nobody else can write it, and whole chunks are stored sooner.
	}
	// After other failures, a page's next write-back must bring these changes again.
	if err == nil || errors.Is(err, arrays.ErrStale) {
		f.given.Record(padded, off)
	}
	return err
}

func (h *fileHandle) writeChanges(ctx context.Context, data []byte, off int64, old []byte) error {
	f := h.file
	err := f.given.Recall(old, off, func(p []byte, off int64) error {
		_, err := h.readAt(ctx, p, off, nil)
		return err
	})
	if err == nil {
		err = h.writer.WriteChanges(data, old, off)
	}
	// No program may be waiting to hear of a failure, and the kernel will not try again.
	if v := f.version(); err != nil && !errors.Is(v.Ended(), arrays.ErrDeleted) {
		header := f.HeaderSize()
		if skip := max(0, header-off); skip < int64(len(data)) {
			v.Keep(err, data[skip:], off+skip-header)
		}
	}
	return err
}
