package edit

import (
	"context"
	"sync/atomic"
)

// Tail is the elements that a truncation has hidden. They stay stored, and other
// writers may store new ones there, which no gap may zero.
type Tail interface {
	// WriteZeros zeroes a gap, except where the store has other writers' data.
	WriteZeros(off, n int64) error
	// Changed reports whether another writer is seen to have stored from off on.
	Changed(ctx context.Context, off int64) bool
}

// hidden is the Tail of a file's latest truncation.
type hidden struct {
	Tail
	overtaken atomic.Bool // by a write to another file of the array
}

// hide precedes a truncation of a Stored file that does not lengthen it.
func (f *File) hide(length int64) error {
	full := f.full.Load()
	tail, err := full.Body.Hide(max(0, length-full.headerSize()))
	if err == nil {
		f.hidden.Store(&hidden{Tail: tail})
	}
	return err
}

// gaps is a Body whose zeros are gaps in a file.
type gaps struct {
	Body
	hidden *hidden // nil if nobody else can have written
}

func (f *File) gapsOf(b Body) gaps { return gaps{b, f.hidden.Load()} }

func (g gaps) WriteZeros(off, n int64) error {
	switch {
	case g.hidden == nil:
		return g.Body.WriteZeros(off, n)
	case g.hidden.overtaken.Load():
		return ErrOvertaken
	}
	return g.hidden.WriteZeros(off, n)
}

// Overtake says that another file of the array is about to be written. This one
// returns to its full length once it has no writer, and until then takes no gap.
func (f *File) Overtake() {
	if h := f.hidden.Load(); h != nil && !h.overtaken.Swap(true) {
		f.endTruncation(h)
	}
}

// Review returns a file that has no writer to its full length if another writer has
// stored to its tail, and reports whether it did.
func (f *File) Review(ctx context.Context) bool {
	h := f.hidden.Load()
	if h == nil {
		return false
	}
	s := f.now.Load()
	return f.isIdle() && h.Changed(ctx, max(0, s.Length-f.full.Load().headerSize())) && f.endTruncation(h)
}

func (f *File) isIdle() bool {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return len(f.writers) == 0
}

func (f *File) endTruncation(h *hidden) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	ends := len(f.writers) == 0 && f.hidden.Load() == h
	if ends {
		f.yield()
	}
	return ends
}

// yield leaves the tail to another writer, who answers for it from now on.
func (f *File) yield() {
	if f.growth.Load() != nil {
		return // The file has been written to its end.
	}
	f.mixed.Store(false)
	f.restore()
}

// StoppedShort reports whether elements were written after a truncation, and the file
// has not reached its end since. The array then has new data followed by old.
func (f *File) StoppedShort() bool { return f.mixed.Load() }
