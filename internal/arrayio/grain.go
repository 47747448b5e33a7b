package arrayio

import (
	"context"

	"github.com/zarrfs/zarrfs/internal/grid"
)

const (
	// grainBlocks in a band keep what its two ends decode in vain under a tenth.
	grainBlocks = 12
	// A largeSlab is worth smaller cells: they shorten the wait for its first row.
	largeSlab = 256 << 20
)

// minGrain is the smallest cell that is worth three calls to the store. Tests change it.
var minGrain int64 = 2 << 20

// findGrain returns the height of bands that cost no decoding, or zero. The blocks of a
// large Blosc chunk decode apart, so a read pays only for its rows, and many cores
// share one chunk.
func (a *Array) findGrain() int64 {
	s := &a.slabs
	block := a.Meta.Codec.UsualBlock(s.ChunkBytes)
	if a.Remote || block == 0 || s.Height == 1 {
		return 0
	}
	row, least := s.CellBytes(1), minGrain
	if s.Bytes > largeSlab {
		least /= 8
	}
	for height := grid.CeilDiv(least, row); 2*height <= s.Height; height++ {
		if height*row%block == 0 || height*row >= grainBlocks*block {
			return height
		}
	}
	return 0
}

// thinGrain returns the height of bands that hold little but a part, or zero. They are for
// a lone plane: a scan would decode the blocks at their ends twice.
func (a *Array) thinGrain(p grid.Part) int64 {
	s := &a.slabs
	block := a.Meta.Codec.UsualBlock(s.ChunkBytes)
	height := max(s.Cover(p).Height, block/s.CellBytes(1))
	if a.Remote || block == 0 || 4*height > s.Height {
		return 0
	}
	return height
}

// tryGrain loads one cell ahead of an array's first read of many. If the blocks are not as
// expected, each of those would decode its whole chunk.
func (r *Reader) tryGrain(ctx context.Context, parts []grid.Part, size int) {
	a := r.array
	if grain := a.grain.Load(); grain > 0 && int64(size) > a.slabs.CellBytes(grain) && len(parts) > 0 && !a.grainTried.Swap(true) {
		// The read itself meets any error.
		_ = r.gather(ctx, make([]byte, 1), parts[0].Parts(a.Meta.Type.Size, 0, 1), way{array: a, height: grain}, nil)
	}
}

// checkGrain ends such bands once a chunk proves to be stored in other blocks than its
// codec's settings suggest.
func (a *Array) checkGrain(l *load) {
	grain := a.grain.Load()
	if key := l.entry.Key; grain > 0 && key.Hi-key.Lo == grain && l.spill == nil && l.size > a.slabs.CellBytes(grain)*5/4 {
		a.grain.Store(0)
	}
}
