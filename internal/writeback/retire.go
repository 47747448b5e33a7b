package writeback

import (
	"errors"
	"slices"

	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/resize"
)

// Sink takes unsaved bytes that cannot be stored, by their offsets in the array.
// Later calls lie over earlier ones.
type Sink interface {
	WriteAt(p []byte, off int64)
	WriteZeros(off, n int64)
}

// Discard drops all unsaved data, once the commits in progress have ended. From
// then on every call fails with ErrOutdated.
func (a *Array) Discard() { a.retire(func(*chunk) {}, func([]*zeroed) {}) }

// Abandon is Discard that first gives the data to a Sink. It fails if some of
// that could not be read back.
func (a *Array) Abandon(lost Sink) error {
	var errs []error
	a.retire(func(c *chunk) {
		errs = append(errs, c.layers(span{0, c.written.size}, func(tight []byte, valid *set) {
			for lo, hi := range valid.within(0, valid.size) {
				a.lose(lost, c.id, tight[lo:hi], lo)
			}
		}))
	}, func(zeros []*zeroed) {
		for _, z := range zeros {
			lost.WriteZeros(z.lo, z.hi-z.lo)
		}
	})
	return errors.Join(errs...)
}

// MoveTo is Abandon for an array that has taken another shape. The data within the
// shape kept goes to next, which must be new, and only the rest to the Sink.
func (a *Array) MoveTo(next *Array, kept []int64, lost Sink) error {
	next.commits.Lock() // It must not store a shard of which only some has moved.
	defer next.commits.Unlock()
	m := move{a, next, kept, lost}
	var errs []error
	a.retire(func(c *chunk) { errs = append(errs, m.chunk(c)) }, func(zeros []*zeroed) {
		errs = append(errs, m.zeros(zeros))
	})
	return errors.Join(errs...)
}

// retire passes on the zeroed ranges, and then each chunk, locked, before it drops them.
func (a *Array) retire(takeChunk func(*chunk), takeZeros func([]*zeroed)) {
	a.retired.Store(true)
	a.commits.Lock()
	defer a.commits.Unlock()
	a.mu.Lock()
	zeros := slices.Clone(a.zeros)
	a.mu.Unlock()
	takeZeros(zeros)
	for _, c := range a.dirtyChunks() {
		c.mu.Lock()
		if !c.dropped {
			takeChunk(c)
			c.drop()
		}
		c.mu.Unlock()
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.dropZeros(func(*zeroed) bool { return true })
	a.outcome = outcome{}
}

// lose passes on bytes that lie at an offset of a tight chunk.
func (l *layout) lose(lost Sink, chunk int64, p []byte, off int64) {
	box := l.meta.Chunks.Clipped(chunk)
	var start int64
	for i, x := range box.Origin {
		start += x * l.strides[i]
	}
	spread := resize.Reshape{From: box.Shape, To: l.meta.Shape, Kept: box.Shape, ItemSize: l.item}
	for m := range spread.Moves(off, int64(len(p))) {
		lost.WriteAt(p[m.From-off:][:m.N], start+m.To)
	}
}

// move is one MoveTo.
type move struct {
	from, to *Array
	kept     []int64
	lost     Sink
}

// keptOf returns the shape of what lasts of a chunk or an object, and its number
// in the new grid if anything does.
func (m move) keptOf(from, to grid.Grid, n int64) (shape []int64, next int64) {
	shape = from.Clipped(n).Intersect(grid.Box{Origin: make([]int64, len(m.kept)), Shape: m.kept}).Shape
	if grid.Volume(shape) == 0 {
		return shape, resize.Outside
	}
	return shape, to.Index(from.Coords(n))
}

func (m move) object(n int64) int64 {
	_, next := m.keptOf(m.from.meta.Objects, m.to.meta.Objects, n)
	return next
}

// zeros also moves what is known of past commits.
func (m move) zeros(zeros []*zeroed) error {
	m.from.mu.Lock()
	past, baselines := m.from.outcome, m.from.baselines
	m.from.mu.Unlock()
	m.to.mu.Lock()
	m.to.baselines, m.to.outcome = baselines, outcome{syncErr: past.syncErr, committed: past.committed, synced: past.synced}
	for object, whole := range past.failed {
		if next := m.object(object); next != resize.Outside {
			m.to.noteFailure(next, past.commitErr, whole)
		}
	}
	m.to.mu.Unlock()

	file := resize.Reshape{From: m.from.meta.Shape, To: m.to.meta.Shape, Kept: m.kept, ItemSize: m.from.item}
	for _, z := range zeros {
		saved := &set{size: m.to.meta.Objects.Len()} // Its parts are saved together.
		for lo, hi := range z.saved.within(0, z.saved.size) {
			for object := lo; object < hi; object++ {
				if next := m.object(object); next != resize.Outside {
					saved.add(next, next+1)
				}
			}
		}
		for part := range file.Moves(z.lo, z.hi-z.lo) {
			listed, err := part.To != resize.Outside, error(nil)
			if listed {
				listed, err = m.to.listZeros(&zeroed{span{part.To, part.To + part.N}, z.since, saved})
			}
			if err != nil {
				return err
			}
			if !listed {
				m.lost.WriteZeros(part.From, part.N)
			}
		}
	}
	return nil
}

// chunk hands a locked chunk's pages over as they are, unless it lies at an edge
// that has moved.
func (m move) chunk(c *chunk) error {
	from, to := m.from.meta.Chunks, m.to.meta.Chunks
	kept, id := m.keptOf(from, to, c.id)
	tight := resize.Reshape{From: from.Clipped(c.id).Shape, To: kept, Kept: kept, ItemSize: m.from.item}
	var next *chunk
	if id != resize.Outside {
		var err error
		if next, err = m.to.lockChunk(id); err != nil {
			return err
		}
		defer next.mu.Unlock()
		defer next.dropIfEmpty()
		tight.To = to.Clipped(id).Shape
		if slices.Equal(tight.From, tight.To) && slices.Equal(tight.From, kept) {
			next.takeOver(c)
			return nil
		}
		defer next.relieve()
	}
	var errs []error
	err := c.layers(span{0, c.written.size}, func(old []byte, valid *set) {
		for lo, hi := range valid.within(0, valid.size) {
			for part := range tight.Moves(lo, hi-lo) {
				p := old[part.From:][:part.N]
				if part.To != resize.Outside {
					piece := grid.Piece{ChunkOff: part.To, Run: part.N}
					err := next.write(piece, func(dst []byte, mark func(grid.Piece)) { piece.Scatter(dst, p); mark(piece) })
					if err == nil {
						continue
					}
					errs = append(errs[:0], err)
				}
				m.from.lose(m.lost, c.id, p, part.From)
			}
		}
	})
	return errors.Join(append(errs, err)...)
}

// takeOver needs both chunks' locks.
func (c *chunk) takeOver(old *chunk) {
	c.raw, c.written, old.raw, old.written = old.raw, old.written, nil, set{size: old.written.size}
	if sealed := old.sealed; sealed != nil {
		old.sealed = nil
		old.object.sealed.Add(-1)
		c.setSealed(sealed)
	}
	if c.whole() {
		c.array.enqueue(c)
	}
	c.account()
}
