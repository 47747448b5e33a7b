package arrayio

import (
	"math"

	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/mem"
)

// slabs is how file order crosses the chunk grid.
//
// Take the first axis along which chunks are thicker than one element. A row is
// one position on that axis, and a slab is the chunks that share their rows. A
// front-to-back read needs a whole slab at once, and then never again. Both the
// file's bytes and the chunks' numbers are contiguous within a slab.
//
// A band is some rows of a slab. It too is contiguous, in the file and in each
// chunk, so a slab that exceeds the cache can be kept a band at a time.
type slabs struct {
	grid       grid.Grid
	itemSize   int64
	axis       int
	rowBytes   int64 // in the file
	height     int64 // rows in the tallest slab
	chunks     int64 // in each slab
	chunkBytes int64 // of the largest chunk
	bytes      int64 // of the largest slab, decoded
	run        int64 // the most bytes that lie together both in a chunk and in the file
}

// rows is a range of rows, counted from a slab's first. The zero value means all.
type rows struct {
	lo, hi int64
}

// place is a row of the file.
type place struct {
	slab, row int64
}

func newSlabs(g grid.Grid, itemSize int64) slabs {
	shape, largest := g.Shape(), g.Largest()
	s := slabs{grid: g, itemSize: itemSize, height: 1, chunks: 1, rowBytes: itemSize, run: itemSize}
	s.chunkBytes = max(1, grid.Volume(largest)*itemSize)
	if len(shape) > 0 {
		for s.axis < len(shape)-1 && min(shape[s.axis], largest[s.axis]) <= 1 {
			s.axis++
		}
		s.height = max(1, min(shape[s.axis], largest[s.axis]))
		s.rowBytes *= grid.Volume(shape[s.axis+1:])
		s.chunks = grid.Volume(g.Counts()[s.axis+1:])
	}
	for i := len(shape) - 1; i >= 0; i-- {
		if s.run *= min(shape[i], largest[i]); shape[i] != largest[i] {
			break
		}
	}
	var err error
	if s.bytes, err = grid.Product(s.chunks, s.chunkBytes); err != nil {
		s.bytes = grid.MaxProduct
	}
	return s
}

// at returns the row that holds a byte of the file.
func (s slabs) at(off int64) place {
	length := s.grid.Shape()[s.axis]
	outer, x := off/s.rowBytes/length, off/s.rowBytes%length
	n := s.grid.Find(s.axis, x)
	start, _ := s.grid.Extent(s.axis, n)
	return place{slab: outer*s.grid.Counts()[s.axis] + n, row: x - start}
}

// extent returns a slab's offset in the file and its number of rows.
func (s slabs) extent(slab int64) (off, height int64) {
	length, count := s.grid.Shape()[s.axis], s.grid.Counts()[s.axis]
	start, size := s.grid.Extent(s.axis, slab%count)
	return (slab/count*length + start) * s.rowBytes, min(size, length-start)
}

// chunkAt returns the chunk that holds a byte of the file.
func (s slabs) chunkAt(off int64) int64 {
	var chunk int64
	shape, element, stride := s.grid.Shape(), off/s.itemSize, int64(1)
	for i := len(shape) - 1; i >= 0; i-- {
		chunk += s.grid.Find(i, element%shape[i]) * stride
		element, stride = element/shape[i], stride*s.grid.Counts()[i]
	}
	return chunk
}

// bandAt returns the band that holds a row, when bands are height rows tall.
func (s slabs) bandAt(row, height int64) rows {
	if height >= s.height {
		return rows{}
	}
	lo := row - row%height
	return rows{lo, lo + height}
}

// end returns the row after a band, given the height of its slab.
func (r rows) end(height int64) int64 {
	if r.hi == 0 {
		return height
	}
	return min(r.hi, height)
}

// entryBytes bounds the cached size of one chunk's part of a band.
func (s slabs) entryBytes(r rows) int64 {
	if r.hi == 0 {
		return s.chunkBytes
	}
	return grid.Volume(s.grid.Largest()[s.axis+1:]) * s.itemSize * (r.hi - r.lo)
}

// bandOf returns where a cache key's band lies in a decoded chunk.
func (s slabs) bandOf(key mem.Key, shape []int64) (skip, size int64) {
	rowBytes := grid.Volume(shape[s.axis+1:]) * s.itemSize
	return key.Lo * rowBytes, (min(key.Hi, shape[s.axis]) - key.Lo) * rowBytes
}

// touchedBy returns about how many decoded bytes of a slab a read needs at least.
func (s slabs) touchedBy(length int64) int64 {
	return max(s.chunkBytes, s.bytes/ceilDiv(s.rowBytes, length))
}

// heightFor returns the height of the fewest equal bands that each fit the budget.
func (s slabs) heightFor(budget int64) int64 {
	if s.bytes <= budget {
		return s.height
	}
	// In floating point, because a hostile slab's size overflows.
	rowBytes := float64(s.chunks) * float64(s.entryBytes(rows{0, 1}))
	tallest := int64(math.Max(1, math.Min(float64(s.height), float64(budget)/rowBytes)))
	return ceilDiv(s.height, ceilDiv(s.height, tallest))
}

func ceilDiv(a, b int64) int64 { return (a + b - 1) / b }
