package chain

import (
	"slices"

	"github.com/zarrfs/zarrfs/internal/chain/blosc"
)

// ExcerptHead returns how much of a stored chunk's start Excerpt can use, given its decoded
// size. That holds the table of 250 blocks, and of any number of at least 32 KiB.
func ExcerptHead(size int64) int64 { return 1<<10 + size>>13 }

// Excerpt is part of a stored chunk that decodes by itself, as a chunk of the given
// Shape: Head, and then the stored bytes of Rest.
type Excerpt struct {
	Head        []byte
	Rest        Extent
	Shape       []int64
	Start, Size int64 // of what it decodes to, in the whole chunk
}

// Excerptible reports whether Excerpt can succeed for any chunk of this chain. A
// checksum rules it out, because that covers the whole.
func (c *Chain) Excerptible() bool {
	if len(c.stages) != 1 || c.values != nil || c.rank == 0 {
		return false
	}
	_, isBlosc := c.stages[0].stage.(bloscStage)
	return isBlosc
}

// UsualBlock returns the unit of the excerpts of a chunk of the given decoded size,
// if it was stored as the settings say. It returns zero if there can be none.
func (c *Chain) UsualBlock(size int64) int64 {
	if !c.Excerptible() {
		return 0
	}
	return int64(c.stages[0].stage.(bloscStage).encoder.BlockSizeFor(int(size)))
}

// Excerpt returns the least of a chunk that holds its decoded bytes from lo up to
// hi, given the start and the length of its stored ones. It returns false if that
// is all of it, and for anything damaged or unusual.
func (c *Chain) Excerpt(head []byte, stored int64, shape []int64, lo, hi int64) (Excerpt, bool) {
	if !c.Excerptible() {
		return Excerpt{}, false
	}
	cut, ok := blosc.Cut(head, int(stored), int(product(c.itemSize, shape, MaxChunkSize)), int(lo), int(hi))
	x := Excerpt{
		Head: cut.Head, Rest: Extent{Offset: int64(cut.Offset), Length: int64(cut.End - cut.Offset)},
		Shape: slices.Repeat([]int64{1}, c.rank), Start: int64(cut.Start), Size: int64(cut.Size),
	}
	x.Shape[0] = x.Size / c.itemSize
	return x, ok && x.Size%c.itemSize == 0
}
