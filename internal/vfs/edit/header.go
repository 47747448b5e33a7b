package edit

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/view/npy"
)

// parse reads the header at the start of b. Unless old is empty, both must
// describe the same array, or if that grows, one with more steps.
func parse(b, old []byte, grows bool) (npy.Info, error) {
	info, err := parseAlone(b)
	if err != nil || len(old) == 0 {
		return info, err
	}
	want, err := parseAlone(old)
	if err != nil {
		return info, err
	}
	remedy := "save under another name, or delete the array first"
	longer := len(info.Shape) > 0 && len(want.Shape) > 0 && info.Shape[0] > want.Shape[0] && slices.Equal(info.Shape[1:], want.Shape[1:])
	if longer && !grows {
		remedy += ", or mount with --allow-grow"
	} else if longer || slices.Equal(info.Shape, want.Shape) {
		if info.Fortran == want.Fortran && info.Type.Equal(want.Type) {
			return info, nil
		}
		remedy = "convert it first, as numpy's ascontiguousarray(x, dtype) does"
	}
	return info, fmt.Errorf("%w: the header says %s, but the array is %s: %s", ErrMismatch, describe(info), describe(want), remedy)
}

func parseAlone(b []byte) (npy.Info, error) {
	info, err := npy.ParseHeader(b)
	if err != nil {
		return info, fmt.Errorf("%w: %w", ErrMismatch, err)
	}
	// With at most one long axis, the two orders are the same bytes.
	info.Fortran = info.Fortran && !slices.Contains(info.Shape, grid.Volume(info.Shape)) && len(info.Shape) > 0
	return info, nil
}

func describe(info npy.Info) string {
	order := "C"
	if info.Fortran {
		order = "Fortran"
	}
	return fmt.Sprintf("%q %s in %s order", info.Type.String(), dtype.Tuple(info.Shape), order)
}

func elementsOf(info npy.Info) int64 { return grid.Volume(info.Shape) * info.Type.Size }

// overwriteHeader applies a write to the whole header of a Status. Elements follow it, so
// it must keep both its meaning and its length.
func (f *File) overwriteHeader(s *Status, p []byte, off int64) error {
	old := s.header
	if off >= int64(len(old)) || bytes.HasPrefix(old[off:], p[:min(len(p), len(old)-int(off))]) {
		return nil
	}
	header, want := slices.Concat(old[:off], p, old[min(int(off)+len(p), len(old)):]), old
	if s.Phase == Stored {
		want = f.storedHeader()
	}
	info, err := parse(header, want, f.Grows())
	if err != nil {
		return err
	}
	if info.Size != int64(len(old)) {
		return fmt.Errorf("%w: a header of %d bytes in place of %d would shift the elements; truncate the file first",
			ErrMismatch, info.Size, len(old))
	}
	s.header, s.declared = slices.Clone(header[:len(old)]), elementsOf(info)
	return nil
}

// storedHeader returns the header that a new one must agree with, if any.
func (f *File) storedHeader() []byte {
	if full := f.full.Load(); full != nil {
		return full.header
	}
	return nil
}

// cutHeader unbinds a file that is truncated to n bytes of its header.
func (f *File) cutHeader(n int64) error {
	s := f.now.Load()
	if s.Phase == Creating {
		if err := f.empty(Creating); err != nil {
			return err
		}
		s = &Status{Phase: Creating, header: s.header}
	}
	if err := f.spool.writeAt(s.header[:n], 0); err != nil {
		return err
	}
	f.learn(0, n)
	f.set(&Status{Phase: s.Phase, Length: n, Size: s.Size})
	return nil
}

// learn records that a range of the spool was written.
func (f *File) learn(off, end int64) {
	if end = min(end, npy.MaxHeaderSize); off < end {
		f.known = append(f.known, make([]bool, max(0, int(end)-len(f.known)))...)
		for i := off; i < end; i++ {
			f.known[i] = true
		}
	}
}

// solid returns how much of the spool's start was written without a hole.
func (f *File) solid() int64 {
	if hole := slices.Index(f.known, false); hole >= 0 {
		return int64(hole)
	}
	return int64(len(f.known))
}

// front returns the first n bytes of the spool, or all that a header can have.
func (f *File) front(n int64) ([]byte, error) {
	b := make([]byte, min(n, npy.MaxHeaderSize))
	return b, f.spool.readAt(b, 0)
}

func (w *Writer) truncateSpool(n int64) error {
	f := w.file
	if err := f.spool.truncate(n); err != nil {
		return err
	}
	if n > f.now.Load().Length {
		w.unsure = true
		w.MarkWritten()
	}
	f.known = f.known[:min(n, int64(len(f.known)))]
	f.setLength(n)
	return nil
}

func (w *Writer) writeSpooled(p []byte, off int64) error {
	f := w.file
	s := f.now.Load()
	end := off + int64(len(p))
	if w.seen != f.grown.Load() {
		return ErrEndMoved
	}
	if s.Phase != Staged && s.Length == 0 && off == 0 {
		// Nearly every program writes the header in one piece, which needs no spool.
		if info, err := parse(p, f.storedHeader(), f.Grows()); !errors.Is(err, npy.ErrShort) {
			return w.bindWriting(info, err, p, 0, bytesSource(p), p, off)
		}
	}
	// A longer header makes a longer file, but only in one run from the start.
	if s.Phase == Stored && end > s.Size && off > f.solid() {
		return ErrTooLarge
	}
	if err := f.spool.writeAt(p, off); err != nil {
		return err
	}
	w.unsure = true
	w.MarkWritten()
	f.setLength(max(s.Length, end))
	if s.Phase == Staged {
		return nil
	}
	f.learn(off, end)
	front, err := f.front(f.solid())
	if err != nil {
		return err
	}
	if info, err := parse(front, f.storedHeader(), f.Grows()); !errors.Is(err, npy.ErrShort) {
		return w.bindWriting(info, err, front, s.Length, &f.spool, p, off)
	}
	return nil
}

// bindWriting is bind after the write that has completed the header of a file of some
// length. If the array may grow, the rest of that write is one to a bound file.
func (w *Writer) bindWriting(info npy.Info, verdict error, front []byte, length int64, src source, p []byte, off int64) error {
	end := off + int64(len(p))
	if verdict != nil || !w.file.Grows() || length > end {
		return w.bind(info, verdict, front, max(length, end), src)
	}
	length = max(length, info.Size)
	if err := w.bind(info, nil, front, length, src); err != nil {
		return err
	}
	return w.writeBound(p[length-off:], length)
}

// bind acts on the verdict on a header that is as whole as it will ever be.
func (w *Writer) bind(info npy.Info, verdict error, front []byte, length int64, src source) error {
	if verdict != nil {
		return w.refuse(verdict)
	}
	s, err := w.file.pour(info, front, length, src, w.file.full.Load())
	if err != nil {
		return w.refuse(err)
	}
	w.markFile(s, 0, length)
	if _, spooled := src.(*spool); s.Phase == Stored || !spooled {
		w.file.noteWritten(s, 0, length)
	}
	w.file.enter(s)
	return nil
}

// pour writes the elements of an .npy file into the array of a Stored file, or
// with none into a new draft. It returns the state that the file may then enter.
func (f *File) pour(info npy.Info, front []byte, length int64, src source, stored *Status) (*Status, error) {
	s := &Status{Phase: Stored, Length: length, header: slices.Clone(front[:info.Size]), declared: elementsOf(info)}
	if s.Size = info.Size + s.declared; stored != nil {
		s.Size = info.Size + stored.elements()
	}
	if length > s.Size {
		return nil, ErrTooLarge
	}
	if stored != nil {
		s.Body = stored.Body
		return s, src.copyTo(f.gapsOf(s.Body), info.Size, length)
	}
	draft, err := f.draft(info)
	if err != nil {
		return nil, err
	}
	if err := src.copyTo(draft, info.Size, length); err != nil {
		return nil, errors.Join(err, draft.Discard())
	}
	s.Phase, s.Body = Creating, draft
	return s, nil
}

// enter makes a file a bound one. The spool lasts until the store has the array.
func (f *File) enter(s *Status) {
	if f.known = nil; s.Phase == Stored {
		f.dropSpool()
	}
	if s.Complete() {
		f.mixed.Store(false)
	}
	for w := range f.writers {
		w.unsure = false
	}
	f.set(s)
}

// assumeHeader runs at a flush. Elements that were written ahead of their
// header cannot wait any longer, so the stored header fills the holes in it.
func (f *File) assumeHeader() error {
	s, old := f.now.Load(), f.storedHeader()
	if s.Body != nil || s.Phase == Staged || s.Length <= max(f.solid(), int64(len(old))) {
		return nil
	}
	front, err := f.front(s.Length)
	if err != nil {
		return err
	}
	for i, b := range old {
		if i >= len(f.known) || !f.known[i] {
			front[i] = b
		}
	}
	info, err := parse(front, old, false)
	if err != nil && s.Phase == Creating {
		return nil // Nothing is promised of a new array until it is complete.
	}
	return (&Writer{file: f}).bind(info, err, front, s.Length, &f.spool)
}
