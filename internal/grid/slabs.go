package grid

import "math"

// Slabs is how file order crosses the chunk grid.
//
// Take the first axis along which chunks are thicker than one element. A row is
// one position on that axis, and a slab is the chunks that share their Rows. A
// front-to-back read needs a whole slab at once, and then never again. Both the
// file's bytes and the chunks' numbers are contiguous within a slab.
//
// A band is some rows of a slab. It too is contiguous, in the file and in each
// chunk, so a slab that exceeds the cache can be kept a band at a time.
type Slabs struct {
	grid       Grid
	itemSize   int64
	Axis       int
	RowBytes   int64 // in the file
	Height     int64 // rows in the tallest slab
	Chunks     int64 // in each slab
	ChunkBytes int64 // of the largest chunk
	Bytes      int64 // of the largest slab, decoded
	Run        int64 // the most bytes that lie together both in a chunk and in the file
}

// Rows is a range of rows, counted from a slab's first. The zero value means all.
type Rows struct {
	Lo, Hi int64
}

// Place is a row of the file.
type Place struct {
	Slab, Row int64
}

// NewSlabs returns the slabs of a grid whose elements have a size.
func NewSlabs(g Grid, itemSize int64) Slabs {
	shape, largest := g.Shape(), g.Largest()
	s := Slabs{grid: g, itemSize: itemSize, Height: 1, Chunks: 1, RowBytes: itemSize, Run: itemSize}
	s.ChunkBytes = max(1, Volume(largest)*itemSize)
	if len(shape) > 0 {
		for s.Axis < len(shape)-1 && min(shape[s.Axis], largest[s.Axis]) <= 1 {
			s.Axis++
		}
		s.Height = max(1, min(shape[s.Axis], largest[s.Axis]))
		s.RowBytes *= Volume(shape[s.Axis+1:])
		s.Chunks = Volume(g.Counts()[s.Axis+1:])
	}
	for i := len(shape) - 1; i >= 0; i-- {
		if s.Run *= min(shape[i], largest[i]); shape[i] != largest[i] {
			break
		}
	}
	var err error
	if s.Bytes, err = Product(s.Chunks, s.ChunkBytes); err != nil {
		s.Bytes = MaxProduct
	}
	return s
}

// At returns the row that holds a byte of the file.
func (s Slabs) At(off int64) Place {
	length := s.grid.Shape()[s.Axis]
	outer, x := off/s.RowBytes/length, off/s.RowBytes%length
	n := s.grid.Find(s.Axis, x)
	start, _ := s.grid.Extent(s.Axis, n)
	return Place{Slab: outer*s.grid.Counts()[s.Axis] + n, Row: x - start}
}

// Extent returns a slab's offset in the file and its number of rows.
func (s Slabs) Extent(slab int64) (off, height int64) {
	length, count := s.grid.Shape()[s.Axis], s.grid.Counts()[s.Axis]
	start, size := s.grid.Extent(s.Axis, slab%count)
	return (slab/count*length + start) * s.RowBytes, min(size, length-start)
}

// ChunkAt returns the chunk that holds a byte of the file.
func (s Slabs) ChunkAt(off int64) int64 {
	var chunk int64
	shape, element, stride := s.grid.Shape(), off/s.itemSize, int64(1)
	for i := len(shape) - 1; i >= 0; i-- {
		chunk += s.grid.Find(i, element%shape[i]) * stride
		element, stride = element/shape[i], stride*s.grid.Counts()[i]
	}
	return chunk
}

// BandAt returns the band that holds a row, when bands are height rows tall.
func (s Slabs) BandAt(row, height int64) Rows {
	if height >= s.Height {
		return Rows{}
	}
	lo := row - row%height
	return Rows{lo, lo + height}
}

// End returns the row after a band, given the height of its slab.
func (r Rows) End(height int64) int64 {
	if r.Hi == 0 {
		return height
	}
	return min(r.Hi, height)
}

// BandBytes bounds the size of one chunk's part of a band.
func (s Slabs) BandBytes(r Rows) int64 {
	if r.Hi == 0 {
		return s.ChunkBytes
	}
	return Volume(s.grid.Largest()[s.Axis+1:]) * s.itemSize * (r.Hi - r.Lo)
}

// BandIn returns where a band lies in a decoded chunk.
func (s Slabs) BandIn(r Rows, shape []int64) (skip, size int64) {
	rowBytes := Volume(shape[s.Axis+1:]) * s.itemSize
	return r.Lo * rowBytes, (min(r.Hi, shape[s.Axis]) - r.Lo) * rowBytes
}

// TouchedBy returns about how many decoded bytes of a slab a read needs at least.
func (s Slabs) TouchedBy(length int64) int64 {
	return max(s.ChunkBytes, s.Bytes/CeilDiv(s.RowBytes, length))
}

// HeightFor returns the height of the fewest equal bands that each fit the budget.
func (s Slabs) HeightFor(budget int64) int64 {
	if s.Bytes <= budget {
		return s.Height
	}
	// In floating point, because a hostile slab's size overflows.
	rowBytes := float64(s.Chunks) * float64(s.BandBytes(Rows{0, 1}))
	tallest := int64(math.Max(1, math.Min(float64(s.Height), float64(budget)/rowBytes)))
	return CeilDiv(s.Height, CeilDiv(s.Height, tallest))
}

// CeilDiv divides, rounding up.
func CeilDiv(a, b int64) int64 { return (a + b - 1) / b }
