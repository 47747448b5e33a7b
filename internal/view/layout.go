package view

import (
	"context"
	"errors"
	"sort"
)

// MaxFileSize bounds the array bytes that a view of a group gathers. It leaves
// room below the largest file offset for padding and headers.
const MaxFileSize = 1 << 62

// ErrFileTooLarge is why an array that would exceed MaxFileSize is left out.
var ErrFileTooLarge = errors.New("the file would be larger than 2^62 bytes")

// Layout is a File made of other Files at ascending offsets, with zeros between
// them. The zero value is empty. It must not be changed once it is being read.
type Layout struct {
	extents []extent
	size    int64
}

type extent struct {
	start, end int64
	file       File
}

// Concat returns the files one after another.
func Concat(files ...File) *Layout {
	l := new(Layout)
	for _, f := range files {
		l.Place(l.size, f)
	}
	return l
}

// Place puts a file at an offset that is at least Size.
func (l *Layout) Place(off int64, f File) {
	if off < l.size {
		panic("view: extents overlap")
	}
	l.size = off + f.Size()
	if l.size > off {
		l.extents = append(l.extents, extent{off, l.size, f})
	}
}

// Size implements File.
func (l *Layout) Size() int64 { return l.size }

// ReadAt implements File.
func (l *Layout) ReadAt(ctx context.Context, src Source, p []byte, off int64) error {
	end, done := off+int64(len(p)), int64(0)
	first := sort.Search(len(l.extents), func(i int) bool { return l.extents[i].end > off })
	for _, e := range l.extents[first:] {
		from, to := max(e.start, off), min(e.end, end)
		if from >= to {
			break
		}
		clear(p[done : from-off])
		done = to - off
		if err := e.file.ReadAt(ctx, src, p[from-off:done], from-e.start); err != nil {
			return err
		}
	}
	clear(p[done:])
	return nil
}
