package edit

import (
	"bytes"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// Writer is one writable handle. It is safe for concurrent use.
type Writer struct {
	file *File
	late atomic.Bool           // it has written since its last flush began
	lost atomic.Pointer[error] // why bytes that it was told were written are gone

	mu    sync.Mutex
	wrote bool
	hull  span // covers all that it wrote; a close leaves other writers' chunks to be completed

	// These are guarded by file.mu.
	refused error
	unsure  bool // it wrote bytes that a refused header would drop

	seen     int64 // how much of file.grown it knows of
	appends  bool  // it has O_APPEND
	atAnyEnd bool  // see File.SetApart
	cutUnder bool  // see undercut
}

// NewWriter returns a Writer, which the caller releases.
func (f *File) NewWriter() *Writer {
	f.mu.Lock()
	defer f.mu.Unlock()
	w := &Writer{file: f, seen: f.grown.Load()}
	f.writers[w] = struct{}{}
	return w
}

// MarkWritten records a change to the array that did not pass through WriteAt.
func (w *Writer) MarkWritten() { w.mark(everything) }

func (w *Writer) mark(s span) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.wrote {
		s = s.join(w.hull)
	}
	w.wrote, w.hull = true, s
	w.late.Store(true)
}

// markFile is mark for a range of the file.
func (w *Writer) markFile(s *Status, start, end int64) {
	w.mark(span{max(0, start-s.headerSize()), max(0, end-s.headerSize())})
}

// Wrote reports whether the handle has changed any byte.
func (w *Writer) Wrote() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.wrote
}

// WriteAt changes exactly the bytes of p, and zeroes any gap before them.
func (w *Writer) WriteAt(p []byte, off int64) error {
	if len(p) == 0 {
		return nil
	}
	if done, err := w.writeInside(p, off); done {
		return err
	}
	return w.change(func(s *Status) error {
		switch {
		case w.cutUnder && off > s.Length:
			w.refused = ErrEndMoved
			return w.refused
		case s.Body == nil:
			return w.writeSpooled(p, off)
		}
		return w.writeBound(p, off)
	})
}

// WriteChanges is WriteAt for only the bytes of p that differ from old. It never
// lengthens the file.
func (w *Writer) WriteChanges(p, old []byte, off int64) error {
	f := w.file
	f.mu.RLock()
	s := f.now.Load()
	p = p[:max(0, min(int64(len(p)), s.Length-off))]
	err := w.refused
	if inside, past := s.divide(p, off); err == nil && s.Body != nil && len(past) > 0 {
		// The kernel sends a mapping's pages through any handle, and the spool has no other writers.
		p, err = inside, f.growth.Load().spool.writeAt(past, max(0, off-s.Size))
	}
	skip := int64(len(p))
	if err == nil && s.Body != nil {
		if skip = min(skip, max(0, s.headerSize()-off)); skip < int64(len(p)) {
			err = s.Body.WriteChanges(p[skip:], old[skip:], off+skip-s.headerSize())
			w.markFile(s, off+skip, off+int64(len(p)))
			f.noteWritten(s, off+skip, off+int64(len(p)))
		}
	}
	f.mu.RUnlock()
	if err != nil || bytes.Equal(p[:skip], old[:skip]) {
		return err
	}
	return w.WriteAt(p[:skip], off) // Neither a header nor a spool has other writers.
}

// writeInside is the path that parallel writers share.
func (w *Writer) writeInside(p []byte, off int64) (done bool, err error) {
	f := w.file
	f.mu.RLock()
	defer f.mu.RUnlock()
	s := f.now.Load()
	if w.refused != nil || s.Body == nil || off < s.headerSize() || off > min(s.Length, s.Size)-int64(len(p)) || w.missed(s, off, off+int64(len(p))) {
		return false, nil
	}
	defer w.markFile(s, off, off+int64(len(p)))
	defer f.noteWritten(s, off, off+int64(len(p)))
	return true, s.Body.WriteAt(p, off-s.headerSize())
}

// change runs an edit that needs the file to itself.
func (w *Writer) change(edit func(*Status) error) error {
	f := w.file
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closing.Store(nil)
	switch s := f.now.Load(); {
	case w.refused != nil:
		return w.refused
	case s.Phase == Discarded:
		return ErrDiscarded
	default:
		return edit(s)
	}
}

func (w *Writer) writeBound(p []byte, off int64) error {
	f := w.file
	s, end := *f.now.Load(), off+int64(len(p))
	if err := f.overwriteHeader(&s, p, off); err != nil {
		return w.refuse(err)
	}
	if off > math.MaxInt64-int64(len(p)) {
		return ErrTooLarge
	}
	// A header that says more than the array has is the start of an append.
	reach := end
	if s.declared > s.elements() && max(end, s.Length) >= s.Size {
		reach = max(end, s.Size+1)
	}
	if err := w.admit(&s, off, end, reach); err != nil {
		return err
	}
	defer w.markFile(&s, min(off, s.Length), end)
	inside, past := s.divide(p, off)
	f.noteWritten(&s, off, end)
	f.set(&s)
	if err := f.extend(min(off, s.Size)); err != nil {
		return err
	}
	if skip := max(0, s.headerSize()-off); skip < int64(len(inside)) {
		if err := s.Body.WriteAt(inside[skip:], off+skip-s.headerSize()); err != nil {
			return err
		}
	}
	f.setLength(max(s.Length, min(end, s.Size)))
	if reach <= s.Size {
		return nil
	}
	return w.grow(past, max(0, off-s.Size))
}

// extend zeroes a bound file from its kept length up to n.
func (f *File) extend(n int64) error {
	s := f.now.Load()
	if n <= s.Length {
		return nil
	}
	if err := f.gapsOf(s.Body).WriteZeros(s.Length-s.headerSize(), n-s.Length); err != nil {
		return err
	}
	f.setLength(n)
	return nil
}

// Truncate sets the kept length. Lowering it changes no element, and raising it
// writes zeros.
func (w *Writer) Truncate(n int64) error {
	f := w.file
	return w.change(func(*Status) error {
		if err := w.truncateGrowth(n); err != nil {
			return err
		}
		s := f.now.Load()
		if s.Phase == Stored && n <= s.Length && n < s.Size {
			if err := f.hide(n); err != nil {
				return err
			}
			w.undercut()
		}
		switch {
		case n == s.Length:
			return nil
		case s.Body == nil && s.Phase == Stored && n > max(s.Length, s.Size):
			return ErrTooLarge
		case s.Body == nil:
			return w.truncateSpool(n)
		case n > s.Length:
			return w.lengthen(s, n)
		case n < s.headerSize():
			return f.cutHeader(n)
		}
		f.setLength(n)
		return f.spool.truncate(n) // An unfinished array's may have a copy.
	})
}

// lengthen is a truncation that raises the length of a bound file.
func (w *Writer) lengthen(s *Status, n int64) error {
	f := w.file
	if err := w.admit(s, s.Length, n, n); err != nil {
		return err
	}
	defer w.markFile(s, s.Length, n)
	f.noteWritten(s, n, n)
	if err := f.extend(min(n, s.Size)); err != nil || n <= s.Size {
		return err
	}
	if err := w.grow(nil, 0); err != nil {
		return err
	}
	return w.truncateGrowth(n)
}

// refuse fails this and every later write of the handle, and returns the file
// to what the store has.
func (w *Writer) refuse(cause error) error {
	f := w.file
	s := f.now.Load()
	w.refused = cause
	for other := range f.writers {
		if other != w && (s.Body == nil && other.unsure || s.Phase == Creating && other.Wrote()) {
			other.refused = cause
			other.lost.Store(&cause)
		}
	}
	if s.Phase == Stored {
		f.dropGrowth(cause)
		f.restore()
		return cause
	}
	return errors.Join(cause, f.empty(s.Phase))
}

// Refused reports whether the handle takes no more writes.
func (w *Writer) Refused() bool {
	w.file.mu.RLock()
	defer w.file.mu.RUnlock()
	return w.refused != nil
}

// Flush commits what the handle wrote, when one of its descriptors is closed.
func (w *Writer) Flush() error {
	err := w.land(w.commit(false), true)
	if s := w.file.now.Load(); s.Phase == Stored && !s.Complete() && !w.Wrote() {
		w.file.closing.Store(new(time.Now()))
	}
	return err
}

// Sync commits what any handle wrote.
func (w *Writer) Sync() error { return w.land(w.commit(true), false) }

// Save is Sync for only what the handle wrote.
func (w *Writer) Save() error { return w.land(w.commit(false), false) }

func (w *Writer) commit(all bool) error {
	w.mu.Lock()
	w.late.Store(false)
	written := w.hull
	w.mu.Unlock()
	if all || w.file.mapped.Load() {
		written = everything
	}
	err := w.file.flush(written)
	if lost := w.lost.Load(); lost != nil {
		return *lost
	}
	return err
}

// Release ends the handle, and commits what a mapping wrote after the last flush.
func (w *Writer) Release() (err error) {
	if w.late.Load() && w.owned() != nil {
		err = w.land(w.commit(false), true)
	}
	w.abandonGrowth()
	if w.leave(); err == nil && (w.late.Load() || w.file.mapped.Load()) {
		return w.commit(false)
	}
	return err
}

func (w *Writer) leave() {
	f := w.file
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.writers, w)
	switch h := f.hidden.Load(); {
	case len(f.writers) > 0 || f.growth.Load() != nil:
	case h != nil && h.overtaken.Load():
		f.yield()
	case !w.Wrote() && !f.mixed.Load():
		f.restore()
	}
	f.closing.Store(nil)
}

// Truncate is Writer.Truncate for a caller that has no handle, and so will
// never flush: the length stays, and any zeros are committed now.
func (f *File) Truncate(n int64) error {
	w := &Writer{file: f, seen: f.grown.Load()}
	defer w.abandonGrowth()
	if err := w.Truncate(n); err != nil || !w.Wrote() {
		return err
	}
	return w.land(f.Flush(), true)
}
