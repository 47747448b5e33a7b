package writeback

import (
	"fmt"
	"iter"

	"github.com/zarrfs/zarrfs/internal/grid"
)

// WriteAt changes exactly len(p) of the array's C-order bytes. It never reads
// the store, and waits while the budget is spent. After an error, any of those
// bytes may have changed.
func (a *Array) WriteAt(p []byte, off int64) error {
	n := int64(len(p))
	if err := a.checkRange(off, n); err != nil || n == 0 {
		return err
	}
	return a.scatter(p, a.tight().Range(a.item, off, n))
}

// WriteBox writes a box that p holds in C order.
func (a *Array) WriteBox(p []byte, box grid.Box) error {
	if err := a.checkBox(p, box); err != nil || len(p) == 0 {
		return err
	}
	return a.scatter(p, a.tight().Pieces(a.item, box))
}

func (a *Array) scatter(p []byte, pieces iter.Seq[grid.Piece]) error {
	for piece := range pieces {
		if err := a.writePiece(piece, func(tight []byte) { piece.Scatter(tight, p) }); err != nil {
			return err
		}
	}
	return nil
}

// writePiece holds only the chunk's lock while put copies.
func (a *Array) writePiece(p grid.Piece, put func(tight []byte)) error {
	if err := a.admit(); err != nil {
		return err
	}
	c, err := a.lockChunk(p.Chunk)
	if err != nil {
		return err
	}
	defer c.mu.Unlock()
	return c.write(p, put)
}

func (a *Array) checkRange(off, n int64) error {
	if off < 0 || n < 0 || n > a.size-off {
		return fmt.Errorf("%d bytes at %d are outside the %d bytes of array %q", n, off, a.size, a.base.Path)
	}
	return nil
}

func (a *Array) checkBox(p []byte, box grid.Box) error {
	if err := a.meta.Chunks.Check(box); err != nil {
		return err
	}
	if n := a.bytesIn(box.Shape); n != int64(len(p)) {
		return fmt.Errorf("a box of shape %v has %d bytes, not %d", box.Shape, n, len(p))
	}
	return nil
}
