package writeback

import (
	"context"

	"github.com/zarrfs/zarrfs/internal/objects"
)

const (
	// listAbove is how many objects are visited without a listing. One request to a
	// bucket lists as many.
	listAbove = 1000
	// namesPerVisit is a guess, on the low side, at the names that are listed in the
	// time of one commit.
	namesPerVisit = 10
)

// eachZeroed yields the objects that zeroed ranges may change, some more than once.
// Where the fill value is zero those are the stored ones, so a gap in a sparse array
// costs what is stored. An object that appears after the listing is either ours, and
// has the zeros, or the later write of another writer.
func (a *Array) eachZeroed(ctx context.Context, zeros []*zeroed, yield func(object int64) bool) {
	eachReached := func(yield func(object int64) bool) {
		for _, z := range zeros {
			for piece := range a.meta.Objects.Range(a.item, z.lo, z.hi-z.lo) {
				if !yield(piece.Chunk) {
					return
				}
			}
		}
	}
	var reached int64
	eachReached(func(int64) bool { reached++; return reached <= listAbove })
	if reached <= listAbove || !a.fillIsZero() {
		eachReached(yield)
		return
	}
	for _, z := range zeros {
		reached += (z.hi - z.lo) / a.bytesIn(a.meta.Objects.Largest())
	}
	stored, err := objects.List(ctx, a.base.Store, a.base.Path, a.meta, min(reached, 1<<40)*namesPerVisit)
	if err != nil {
		eachReached(yield)
		return
	}
	for _, object := range stored {
		if len(a.zerosFor(object, span{0, a.size})) > 0 && !yield(object) {
			return
		}
	}
}
