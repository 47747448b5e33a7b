package writeback

import (
	"slices"
	"time"

	"github.com/zarrfs/zarrfs/internal/grid"
)

// maxZeroed bounds the ranges that reads and commits search. Past it, they are
// committed.
const maxZeroed = 4096

// zeroed is a range of the file that is to be zero. It lies under every chunk's
// unsaved bytes, and does not count towards completing a chunk: tools that zero
// a file usually write it next.
type zeroed struct {
	span
	since *Baseline // nil, or it spares the objects that others have stored since
	saved *set      // the objects that have it; guarded by Array.mu
}

// WriteZeros is WriteAt with n zero bytes. It costs little memory however large
// n is, and bytes written over it before the next Flush are encoded only once.
// With a Baseline, objects that another writer has stored since then are left alone.
func (a *Array) WriteZeros(off, n int64, since *Baseline) error {
	if err := a.checkRange(off, n); err != nil || n == 0 {
		return err
	}
	// Older writes are cleared first. If the range were listed already, a commit
	// could store them over it and count it as saved.
	file := span{off, off + n}
	for _, c := range a.dirtyChunks() {
		s := a.project(a.meta.Chunks.Clipped(c.id), file)
		if s.lo < s.hi && c.hasUnsaved(s) {
			if err := a.clearPiece(grid.Piece{Chunk: c.id, ChunkOff: s.lo, Run: s.hi - s.lo}); err != nil {
				return err
			}
		}
	}
	for z := (&zeroed{file, since, &set{size: a.meta.Objects.Len()}}); ; {
		if listed, err := a.listZeros(z); listed || err != nil {
			return err
		}
		if err := a.commitAll(a.pool.ctx, selection{zeros: a.selection(0, a.size).zeros}, time.Now()); err != nil {
			return err
		}
	}
}

func (c *chunk) hasUnsaved(s span) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.sealed != nil || c.written.overlaps(s.lo, s.hi)
}

func (a *Array) clearPiece(p grid.Piece) error {
	return a.writePiece(p, func(tight []byte, mark func(grid.Piece)) {
		clear(tight[p.ChunkOff:][:p.Run])
		mark(p)
	})
}

// listZeros returns false if the list is full.
func (a *Array) listZeros(z *zeroed) (bool, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.checkLive(); err != nil || len(a.zeros) == maxZeroed {
		return false, err
	}
	if err := a.pool.enlist(a); err != nil {
		return false, err
	}
	a.zeros = append(a.zeros, z)
	a.addUnsaved(z.hi - z.lo)
	return true, nil
}

// dropZeros needs a.mu.
func (a *Array) dropZeros(unwanted func(*zeroed) bool) {
	a.zeros = slices.DeleteFunc(a.zeros, func(z *zeroed) bool {
		if !unwanted(z) {
			return false
		}
		a.addUnsaved(z.lo - z.hi)
		return true
	})
	a.prune()
}

// zerosFor returns the ranges that an object lacks, of those that overlap a part
// of the file.
func (a *Array) zerosFor(object int64, part span) (pending []*zeroed) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.zeros) == 0 {
		return nil
	}
	box := a.meta.Objects.Clipped(object)
	for _, z := range a.zeros {
		if z.lo < part.hi && part.lo < z.hi && !z.saved.overlaps(object, object+1) && a.reaches(box, z.span) {
			pending = append(pending, z)
		}
	}
	return pending
}

// zerosIn is zerosFor as the tight bytes of one chunk.
func (a *Array) zerosIn(chunk int64, part span) set {
	object, _ := a.meta.Locate(chunk)
	return a.projectZeros(chunk, a.zerosFor(object, part))
}

func (a *Array) projectZeros(chunk int64, zeros []*zeroed) set {
	box := a.meta.Chunks.Clipped(chunk)
	bytes := set{size: a.bytesIn(box.Shape)}
	for _, z := range zeros {
		s := a.project(box, z.span)
		bytes.add(s.lo, s.hi)
	}
	return bytes
}
