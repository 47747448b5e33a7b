package writeback

import (
	"bytes"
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

// WriteChanges is WriteAt for only those bytes of p that differ from old.
func (a *Array) WriteChanges(p, old []byte, off int64) error {
	n := int64(len(p))
	if err := a.checkRange(off, n); err != nil || n == 0 {
		return err
	}
	for piece := range a.tight().Range(a.item, off, n) {
		if !differs(piece, p, old) {
			continue
		}
		err := a.writePiece(piece, func(tight []byte, mark func(grid.Piece)) {
			for to, from := range piece.Runs() {
				for lo, hi := range Differences(p[from:][:piece.Run], old[from:]) {
					copy(tight[to+lo:], p[from+lo:from+hi])
					mark(grid.Piece{ChunkOff: to + lo, Run: hi - lo})
				}
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func differs(piece grid.Piece, p, old []byte) bool {
	for _, from := range piece.Runs() {
		if !bytes.Equal(p[from:][:piece.Run], old[from:][:piece.Run]) {
			return true
		}
	}
	return false
}

// Differences yields the start and end of each run of p that differs from old.
func Differences(p, old []byte) iter.Seq2[int64, int64] {
	return func(yield func(lo, hi int64) bool) {
		old = old[:len(p)]
		for hi := 0; hi < len(p); {
			lo := hi
			for lo < len(p) && p[lo] == old[lo] {
				lo++
			}
			for hi = lo; hi < len(p) && p[hi] != old[hi]; {
				hi++
			}
			if lo < hi && !yield(int64(lo), int64(hi)) {
				return
			}
		}
	}
}

func (a *Array) scatter(p []byte, pieces iter.Seq[grid.Piece]) error {
	for piece := range pieces {
		err := a.writePiece(piece, func(tight []byte, mark func(grid.Piece)) {
			piece.Scatter(tight, p)
			mark(piece)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// writePiece holds only the chunk's lock while put copies.
func (a *Array) writePiece(p grid.Piece, put func(tight []byte, mark func(grid.Piece))) error {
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
