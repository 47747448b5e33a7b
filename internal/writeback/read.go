package writeback

import (
	"context"
	"iter"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/grid"
)

var _ arrayio.Unsaved = (*Array)(nil)

// ReadAt is r.ReadAt with unsaved bytes laid over the stored ones.
func (a *Array) ReadAt(ctx context.Context, r *arrayio.Reader, p []byte, off int64) error {
	stored := func() error { return r.ReadAt(ctx, p, off) }
	n := int64(len(p))
	if n == 0 || a.Clean() {
		return stored()
	}
	if err := a.checkRange(off, n); err != nil {
		return err
	}
	return a.overlay(p, a.tight().Range(a.item, off, n), span{off, off + n}, stored)
}

// ReadBox is r.ReadBoxes of one box, with unsaved bytes laid over the stored ones.
func (a *Array) ReadBox(ctx context.Context, r *arrayio.Reader, p []byte, box grid.Box) error {
	if len(p) == 0 || a.Clean() {
		return r.ReadBoxes(ctx, p, box)
	}
	if err := a.checkBox(p, box); err != nil {
		return err
	}
	return a.ReadBoxes(ctx, r, p, []grid.Box{box})
}

// ReadRegion is r.Lend of a range inside a region of the array, with unsaved bytes laid
// over the stored ones.
func (a *Array) ReadRegion(ctx context.Context, r *arrayio.Reader, p []byte, off int64, region grid.Region) error {
	pieces := a.tight().Cut(a.item, region.Parts(a.item, off, int64(len(p))))
	return a.overlay(p, pieces, span{0, a.size}, func() error { return r.Lend(ctx, p, off, region, nil) })
}

// ReadBoxes is the same for r.ReadBoxes.
func (a *Array) ReadBoxes(ctx context.Context, r *arrayio.Reader, p []byte, boxes []grid.Box) error {
	pieces := a.tight().Cut(a.item, grid.Parts(a.item, boxes...))
	return a.overlay(p, pieces, span{0, a.size}, func() error { return r.ReadBoxes(ctx, p, boxes...) })
}

// Clean reports whether a read that starts now needs nothing but the store.
func (a *Array) Clean() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.chunks) == 0 && len(a.zeros) == 0 && !a.retired.Load()
}

// overlay fills p, whose pieces lie within a part of the file. The unsaved bytes
// are copied first, so a commit that ends meanwhile cannot hide them.
func (a *Array) overlay(p []byte, pieces iter.Seq[grid.Piece], part span, readStored func() error) error {
	found := patch{bytes: p, valid: set{size: int64(len(p))}}
	for piece := range pieces {
		if err := a.collect(&found, piece, part); err != nil {
			return err
		}
	}
	if err := a.checkLive(); err != nil || found.valid.full() {
		return err
	}
	aside := make([]byte, 0, found.valid.count)
	for lo, hi := range found.valid.within(0, found.valid.size) {
		aside = append(aside, p[lo:hi]...)
	}
	if err := readStored(); err != nil {
		return err
	}
	for lo, hi := range found.valid.within(0, found.valid.size) {
		aside = aside[copy(p[lo:hi], aside):]
	}
	return nil
}

// collect adds a piece's unsaved bytes to a patch. Zeroed ranges are looked up
// after the chunk, because a commit retires them before it: otherwise they could
// cover the bytes that it has just stored over them.
func (a *Array) collect(found *patch, p grid.Piece, part span) error {
	if c := a.find(p.Chunk); c != nil {
		if err := c.read(hull(p), func(tight []byte, valid *set) { found.copyFrom(p, tight, valid) }); err != nil {
			return err
		}
	}
	if a.hasZeros() {
		zeros := a.zerosIn(p.Chunk, part)
		found.zeroGaps(p, &zeros)
	}
	return nil
}

func (a *Array) hasZeros() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.zeros) > 0
}

// patch is a reader's buffer, and which of its bytes came from unsaved data.
type patch struct {
	bytes []byte
	valid set
}

func (t *patch) copyFrom(p grid.Piece, tight []byte, valid *set) {
	for from, to := range p.Runs() {
		for lo, hi := range valid.within(from, from+p.Run) {
			copy(t.bytes[to+lo-from:], tight[lo:hi])
			t.valid.add(to+lo-from, to+hi-from)
		}
	}
}

func (t *patch) zeroGaps(p grid.Piece, zeros *set) {
	for from, to := range p.Runs() {
		for lo, hi := range zeros.within(from, from+p.Run) {
			for lo, hi := range t.valid.gaps(to+lo-from, to+hi-from) {
				clear(t.bytes[lo:hi])
				t.valid.add(lo, hi)
			}
		}
	}
}
