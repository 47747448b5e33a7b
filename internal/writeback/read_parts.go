package writeback

import (
	"context"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/grid"
)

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
