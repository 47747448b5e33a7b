package edit

import (
	"errors"
	"fmt"

	"github.com/zarrfs/zarrfs/internal/rescue"
	"github.com/zarrfs/zarrfs/internal/view/npy"
)

// Bytes past the end of a file whose array may grow wait in a spool. They belong to one
// handle, whose close appends all of them or none. The file shows them meanwhile, as the
// kernel expects, and so it parts from its name: later opens get a file without them.

var (
	// ErrBusy means that another handle is writing past the end of the file.
	ErrBusy = errors.New("another open file is appending to the array")
	// ErrEndMoved means that a write was meant for an end that another writer has moved.
	ErrEndMoved = errors.New("another writer has moved the end of the file")
)

// Growing is a Body whose array may take more steps along its first axis.
type Growing interface {
	// StepSize is zero if it takes none.
	StepSize() int64
	// NewAppend starts an append at the Body's end, or at any that the array comes to have.
	NewAppend(atAnyEnd bool) Append
}

// Append is steps on their way to the end of an array.
type Append interface {
	// Commit stores the steps that pour writes. It returns the Body that ends with them,
	// and its size. After a failure it may be called again.
	Commit(steps int64, pour func(Sink) error) (Body, int64, error)
	// Report says what the store does not have, or with "" that there is nothing.
	Report(text string)
}

func stepOf(b Body) int64 {
	if g, ok := b.(Growing); ok {
		return g.StepSize()
	}
	return 0
}

// Grows reports whether the file is that of a stored array which may grow.
func (f *File) Grows() bool {
	full := f.full.Load()
	return full != nil && stepOf(full.Body) > 0
}

// Parted reports whether the file is only for the handles that have it.
func (f *File) Parted() bool { return f.apart || f.parted.Load() }

// SetApart precedes the first use of a file that is made for one appender. Nobody can
// see where its bytes lie, so they may go behind what other writers append meanwhile.
func (f *File) SetApart() { f.apart = true }

// growth is the bytes past the end. File.mu guards it.
type growth struct {
	Append
	owner      *Writer
	name       string
	step       int64
	spool      spool
	size       int64
	turnedDown bool // by a close, and not written since
}

// newGrowth opens the spool, since mapped writes share File.mu.
func (w *Writer) newGrowth() (*growth, error) {
	dir, name := w.file.spool.spoolPath()
	g := &growth{owner: w, name: name, step: stepOf(w.file.Body())}
	g.spool.spoolPath = func() (*rescue.Dir, string) { return dir, name + ".appended" }
	return g, g.spool.open()
}

func (g *growth) begin() {
	w, f := g.owner, g.owner.file
	g.Append = f.Body().(Growing).NewAppend(w.atAnyEnd)
	g.Report(fmt.Sprintf("%q has an append that is not closed yet; it waits in %q", g.name, g.spool.file.Path()))
	f.parted.Store(true)
	f.growth.Store(g)
}

// grow writes past the end, which admit has allowed, and makes the file at least that long.
func (w *Writer) grow(p []byte, off int64) error {
	f := w.file
	if f.growth.Load() == nil {
		g, err := w.newGrowth()
		if err != nil {
			return err
		}
		g.begin()
	}
	g := f.growth.Load()
	if err := g.spool.writeAt(p, off); err != nil {
		return errors.Join(err, g.spool.truncate(g.size))
	}
	g.size, g.turnedDown = max(g.size, off+int64(len(p))), false
	f.setLength(f.now.Load().Size + g.size)
	return nil
}

// keep makes the bytes survive a crash, and reports why the store does not have them.
func (g *growth) keep(cause error) error {
	text := fmt.Sprintf("%q: %d appended bytes are not saved: %v", g.name, g.size, cause)
	err := g.spool.sync(g.size)
	switch {
	case g.size == 0:
		text = ""
	case err != nil:
		text += fmt.Sprintf("; they could not be kept: %v", err)
	default:
		text += fmt.Sprintf("; they are kept as %q", g.spool.file.Path())
	}
	g.Report(text)
	return err
}

// SetAppending precedes the first write of a handle that has O_APPEND.
func (w *Writer) SetAppending(writeOnly bool) {
	w.appends, w.atAnyEnd = true, writeOnly && w.file.apart
}

// admit precedes a change to a range of a bound file, after which the file is to reach at
// least some length. A refusal for another writer's sake lasts, since the handle's next
// bytes would be out of step.
func (w *Writer) admit(s *Status, start, end, reach int64) error {
	switch g := w.file.growth.Load(); {
	case w.missed(s, start, end):
		w.refused = ErrEndMoved
	case reach <= s.Size:
	case s.Phase != Stored || !w.file.Grows():
		return ErrTooLarge
	case g != nil && g.owner != w:
		w.refused = ErrBusy
	case w.appends && !w.atAnyEnd && end > s.Size && start != s.Length:
		w.refused = ErrEndMoved
	}
	return w.refused
}

// missed reports whether a range has bytes that other handles appended after this one's
// open, and which it therefore takes for room past the end.
func (w *Writer) missed(s *Status, start, end int64) bool {
	unseen := w.file.grown.Load() - w.seen
	return unseen > 0 && min(start, s.Length) < s.Size && end > s.Size-unseen
}

// undercut precedes a truncation. A handle that is writing the file anew must not go on
// behind a gap: if it then appended first, the truncator would be refused before it had
// written over the zeros.
func (w *Writer) undercut() {
	w.atAnyEnd, w.cutUnder = false, false
	for other := range w.file.writers {
		if other != w && other.Wrote() && w.file.Grows() {
			other.cutUnder = true
		}
	}
}

// truncateGrowth is the part of a truncation that lies past the end.
func (w *Writer) truncateGrowth(n int64) error {
	f := w.file
	s, g := f.now.Load(), f.growth.Load()
	switch {
	case g == nil:
		return nil
	case g.owner != w:
		return ErrBusy
	case n < s.Size:
		f.endGrowth(false)
		return nil
	}
	if err := g.spool.truncate(n - s.Size); err != nil {
		return err
	}
	g.size, g.turnedDown = n-s.Size, false
	w.late.Store(true)
	f.setLength(n)
	return nil
}

// ready returns how many of the bytes could be appended now, and why that is not all.
func (g *growth) ready(s *Status) (int64, error) {
	if has := s.elements() + g.size; s.declared > s.elements() && s.declared != has {
		return 0, fmt.Errorf("%w: the header says %d bytes of elements, but the file has %d", ErrMismatch, s.declared, has)
	}
	if front := make([]byte, min(g.size, pageSize)); s.headerSize() > 0 && g.spool.readAt(front, 0) == nil {
		if _, err := npy.ParseHeader(front); err == nil {
			return 0, fmt.Errorf("%w: they start with an .npy header; append only the elements", ErrMismatch)
		}
	}
	return g.size - g.size%g.step, checkSteps(g.size, g.step)
}

func checkSteps(size, step int64) error {
	if size%step != 0 {
		return fmt.Errorf("%w: the last step has %d of its %d bytes", ErrMismatch, size%step, step)
	}
	return nil
}

// owned returns the growth if it is the handle's.
func (w *Writer) owned() *growth {
	if g := w.file.growth.Load(); g != nil && g.owner == w {
		return g
	}
	return nil
}

// land follows the commit of the handle's other bytes, which ended with the given error.
//
// A sync appends the steps that are whole. A close appends nothing unless all are, as
// bytes of the wrong size are likely the wrong bytes; a copy of the descriptor may yet
// bring the rest. If the store fails a close, no later one tries again: the writer has
// been told, and may append the steps anew.
func (w *Writer) land(failure error, closing bool) error {
	f := w.file
	if w.owned() == nil {
		return failure
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	g := w.owned()
	if g == nil {
		return failure
	}
	n, unfinished := g.ready(f.now.Load())
	switch {
	case failure != nil:
	case unfinished != nil && closing:
		g.turnedDown = true
		return errors.Join(unfinished, g.keep(unfinished))
	case unfinished != nil && (n == 0 || g.turnedDown):
		return g.keep(unfinished)
	default:
		if failure = g.commit(n); failure == nil {
			return nil
		}
	}
	if closing {
		f.dropGrowth(failure)
		f.yield()
		return failure
	}
	return errors.Join(failure, g.keep(failure))
}

// commit appends the first n bytes. Any others become the next growth.
func (g *growth) commit(n int64) (err error) {
	w, f := g.owner, g.owner.file
	var rest *growth
	if n < g.size {
		if rest, err = w.newGrowth(); err != nil {
			return err
		}
		defer func() {
			if err != nil {
				rest.spool.close(false)
			}
		}()
		rest.size = g.size - n
		if err := errors.Join(g.spool.copyTo(spoolSink{&rest.spool}, n, g.size), rest.spool.sync(rest.size)); err != nil {
			return err
		}
	}
	if n > 0 {
		body, size, err := g.Commit(n/g.step, func(to Sink) error { return g.spool.copyTo(to, 0, n) })
		if err != nil {
			return err
		}
		w.advance(body, size, n)
	}
	if f.endGrowth(false); rest != nil {
		rest.begin()
		f.setLength(f.now.Load().Size + rest.size)
	}
	return nil
}

// advance follows an append of n bytes, which has given the array some size. The file grows
// by those alone, as the kernel's offsets do. If they went behind another writer's, it is
// only the start of its Body, and the handle has missed what lies where it wrote.
func (w *Writer) advance(body Body, size, n int64) {
	f := w.file
	s := *f.now.Load()
	expected := s.elements() + n
	switch grown := f.grown.Add(n); {
	case size == expected:
		w.seen = grown
	case size < expected:
		w.refused = ErrEndMoved // The array was shrunk.
	}
	s.Body, s.Size = body, s.headerSize()+min(size, expected)
	s.Length = s.Size
	f.set(&s)
}

// spoolSink fills an empty spool.
type spoolSink struct{ *spool }

func (s spoolSink) WriteAt(p []byte, off int64) error { return s.writeAt(p, off) }
func (spoolSink) WriteZeros(int64, int64) error       { return nil }

// endGrowth keeps or drops the bytes past the end.
func (f *File) endGrowth(keep bool) {
	f.setLength(f.now.Load().Size)
	g := f.growth.Swap(nil)
	if keep = keep && g.size > 0; !keep {
		g.Report("")
	}
	g.spool.close(keep)
}

// dropGrowth gives up any bytes past the end, and the handle that wrote them.
func (f *File) dropGrowth(cause error) {
	if g := f.growth.Load(); g != nil {
		_ = g.keep(cause) // It reports a failure too.
		f.endGrowth(true)
		g.owner.refused = cause
		g.owner.lost.Store(&cause)
	}
}

// abandonGrowth gives up what the handle's last close has turned down.
func (w *Writer) abandonGrowth() {
	f := w.file
	f.mu.Lock()
	defer f.mu.Unlock()
	if w.owned() != nil {
		f.endGrowth(true)
		f.yield()
	}
}
