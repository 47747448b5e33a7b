package writeback

import (
	"fmt"
	"slices"
)

// edit is what a commit changes in one chunk.
type edit struct {
	slot    int
	frame   frame
	zeros   set    // tight bytes
	chunk   *chunk // nil if there are only zeros
	sealed  *blob  // set if it is all there is
	unsaved int64  // bytes, at least
	covered bool   // no stored element survives
	zeroes  bool   // some of the zeros lie under no written byte
}

// editsOf lists the chunks of an object that change. The commit has begun on
// each of the given ones, so what they cover can only grow.
func (a *Array) editsOf(object int64, chunks []*chunk, zeros []*zeroed) []edit {
	byID := make(map[int64]*chunk, len(chunks))
	for _, c := range chunks {
		byID[c.id] = c
	}
	if len(zeros) > 0 {
		for piece := range a.meta.Chunks.Pieces(a.item, a.meta.Objects.Clipped(object)) {
			if byID[piece.Chunk] == nil {
				byID[piece.Chunk] = nil
			}
		}
	}
	edits := make([]edit, 0, len(byID))
	for id, c := range byID {
		e := edit{frame: frameOf(a.meta.Chunks, id), zeros: a.projectZeros(id, zeros), chunk: c}
		if a.meta.Sharding != nil {
			_, e.slot = a.meta.Locate(id)
		}
		if e.survey(); e.unsaved > 0 {
			edits = append(edits, e)
		}
	}
	return edits
}

// survey sets the fields that depend on the chunk's unsaved bytes.
func (e *edit) survey() {
	e.unsaved, e.covered, e.zeroes = e.zeros.count, e.zeros.full(), e.zeros.count > 0
	c := e.chunk
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	e.unsaved, e.covered, e.zeroes = max(e.unsaved, c.unsaved), true, false
	if c.written.count == 0 {
		e.sealed = c.sealed
	}
	if !c.whole() {
		for lo, hi := range e.zeros.gaps(0, e.zeros.size) {
			e.covered = e.covered && c.written.covers(lo, hi)
		}
		for lo, hi := range e.zeros.within(0, e.zeros.size) {
			e.zeroes = e.zeroes || !c.written.covers(lo, hi)
		}
	}
}

// apply returns a chunk's next stored form, given its present one. Both are nil
// for a chunk that is not stored. After a success the caller ends with done.
func (a *Array) apply(e *edit, old []byte, keepPadding bool) (next []byte, done func(), err error) {
	merge := a.merge
	switch {
	case keepPadding && old != nil && e.frame.overhangs():
		merge = a.mergeAround
	case e.sealed != nil:
		return storedBytes(e.sealed)
	case e.chunk == nil && e.covered && a.fillIsZero():
		return nil, nil, nil
	}
	merged, err := merge(e, old)
	if err != nil {
		return nil, nil, err
	}
	next, viewed, err := storedBytes(merged)
	if err != nil {
		merged.free()
		return nil, nil, err
	}
	return next, func() { viewed(); merged.free() }, nil
}

func (a *Array) fillIsZero() bool {
	return !a.meta.FillIsNull && !slices.ContainsFunc(a.meta.Fill, func(b byte) bool { return b != 0 })
}

func (a *Array) merge(e *edit, old []byte) (*blob, error) {
	a.encoders.enter(a.base.Encoder.Width())
	defer a.encoders.leave()
	tight, buf, err := a.pool.arena.borrow(e.zeros.size)
	if err != nil {
		return nil, err
	}
	defer a.pool.arena.put(buf)
	if !e.covered {
		if err := a.decodeTight(tight, old, e.frame); err != nil {
			return nil, fmt.Errorf("%w: %w", errDamaged, err)
		}
	}
	if err := e.layOver(tight); err != nil {
		return nil, err
	}
	return a.encodeTight(tight, e.frame)
}

// layOver applies the edit to a tight chunk.
func (e *edit) layOver(tight []byte) error {
	all := span{0, e.zeros.size}
	for lo, hi := range e.zeros.within(all.lo, all.hi) {
		clear(tight[lo:hi])
	}
	if e.chunk == nil {
		return nil
	}
	return e.chunk.read(all, func(layer []byte, valid *set) {
		for lo, hi := range valid.within(all.lo, all.hi) {
			copy(tight[lo:hi], layer[lo:hi])
		}
	})
}
