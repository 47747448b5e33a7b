package grid

import (
	"iter"
)

// Slabs is how the C-order bytes of a region, here called the file, cross the chunks.
//
// Take the first axis along which chunks are thicker than one element. A row is
// one position on that axis, and a slab is the chunks that share their rows. A
// front-to-back read needs a whole slab at once, and then never again.
//
// A band is some rows of a slab. It is contiguous in the file and in each chunk,
// so a slab that exceeds the cache can be kept a band at a time. Where a height of
// bands is asked for, zero means whole chunks.
type Slabs struct {
	grid       Grid
	itemSize   int64
	Region     Region
	Size       int64 // of the file
	Axis       int
	RowBytes   int64 // in the file
	Height     int64 // the array's rows in the tallest slab
	Chunks     int64 // that the file has in each slab
	ChunkBytes int64 // of the largest chunk
	Bytes      int64 // of the largest slab, decoded
	Touched    int64 // of all its chunks, decoded
	Run        int64 // the most bytes that lie together both in a chunk and in the file
}

// Rows is a range of rows, counted from a slab's first. The zero value means all.
type Rows struct {
	Lo, Hi int64
}

// Cell is one chunk's part of one band.
type Cell struct {
	Chunk int64
	Rows  Rows
	Off   int64 // of its first byte in the file
}

// NewSlabs returns the slabs of a whole array.
func NewSlabs(g Grid, itemSize int64) Slabs {
	shape, largest := g.Shape(), g.Largest()
	s := Slabs{grid: g, itemSize: itemSize, Height: 1, ChunkBytes: max(1, Volume(largest)*itemSize)}
	if len(shape) > 0 {
		for s.Axis < len(shape)-1 && min(shape[s.Axis], largest[s.Axis]) <= 1 {
			s.Axis++
		}
		s.Height = max(1, min(shape[s.Axis], largest[s.Axis]))
	}
	return s.Of(g.Whole())
}

// Of returns the slabs of another region of the array.
func (s Slabs) Of(r Region) Slabs {
	s.Region, s.Size, s.RowBytes, s.Run = r, Volume(r.Shape)*s.itemSize, s.itemSize, s.itemSize
	s.Chunks = s.chunks(r, s.Axis+1)
	for i := s.Axis + 1; i < len(r.Shape); i++ {
		s.RowBytes *= r.Shape[i]
	}
	for i, largest := len(r.Shape)-1, s.grid.Largest(); i >= 0 && r.step(i) == 1; i-- {
		if s.Run *= min(r.Shape[i], largest[i]); r.Shape[i] != largest[i] {
			break
		}
	}
	most := MaxProduct / s.ChunkBytes
	s.Bytes, s.Touched = min(s.Chunks, most)*s.ChunkBytes, min(s.chunks(r, 0), most)*s.ChunkBytes
	return s
}

// chunks bounds how many a region touches along the axes from the given one on.
func (s Slabs) chunks(r Region, from int) int64 {
	n := int64(1)
	for i := from; i < len(r.Shape); i++ {
		if r.Shape[i] == 0 {
			return 0
		}
		n *= min(r.Shape[i], s.grid.Find(i, r.last(i))-s.grid.Find(i, r.Origin[i])+1)
	}
	return n
}

// Cover is where a part of the file lies.
type Cover struct {
	First, Last int64 // the offsets of its first and last element
	Chunks      int64 // that it touches
	Across      int64 // those of one slab
	Lo, Hi      int64 // the first and last of those, numbered within the array's slab
	Height      int64 // the array's rows from its first to its last
}

// Cover measures a part of the file. An array with no axes has no rows to measure.
func (s Slabs) Cover(p Part) Cover {
	c := Cover{Chunks: s.chunks(p.Region, 0), Across: s.chunks(p.Region, s.Axis+1), Height: p.last(s.Axis) + 1 - p.Origin[s.Axis]}
	for i, n := range s.Region.Shape {
		origin, step := s.Region.Origin[i], s.Region.step(i)
		c.First, c.Last = c.First*n+(p.Origin[i]-origin)/step, c.Last*n+(p.last(i)-origin)/step
		if i > s.Axis {
			c.Lo, c.Hi = c.Lo*s.grid.counts[i]+s.grid.Find(i, p.Origin[i]), c.Hi*s.grid.counts[i]+s.grid.Find(i, p.last(i))
		}
	}
	c.First, c.Last = c.First*s.itemSize, c.Last*s.itemSize
	return c
}

func (s Slabs) walker(height int64) *walker { return newWalker(s.grid, s.itemSize, s.Axis, height) }

// Pieces splits each part into one piece for each cell that it touches.
func (s Slabs) Pieces(parts []Part, height int64) iter.Seq2[Piece, Rows] {
	return func(yield func(Piece, Rows) bool) { s.walker(height).pieces(parts, yield) }
}

// Cells yields the cell that holds a byte of the file, and then those that a
// front-to-back read first needs after it.
func (s Slabs) Cells(off, height int64) iter.Seq[Cell] {
	return func(yield func(Cell) bool) {
		for w := s.walker(height).moveTo(s.Region, off/s.itemSize); yield(w.cell()) && w.next(); {
		}
	}
}

// CellAt returns the cell that holds a byte of the file.
func (s Slabs) CellAt(off, height int64) Cell {
	return s.walker(height).moveTo(s.Region, off/s.itemSize).cell()
}

// BandAt returns the range of the file that is the band of a byte.
func (s Slabs) BandAt(off, height int64) (first, end int64) {
	w, length := s.walker(height), s.Region.Shape[s.Axis]
	row := off / s.RowBytes
	w.region = s.Region
	w.seek(s.Axis, row%length)
	row -= row % length
	return (row + w.cuts[s.Axis].lo) * s.RowBytes, (row + w.cuts[s.Axis].hi) * s.RowBytes
}

// CellBytes bounds the size of a cell.
func (s Slabs) CellBytes(height int64) int64 {
	if height == 0 {
		return s.ChunkBytes
	}
	return s.ChunkBytes / s.grid.Largest()[s.Axis] * height
}

// RowsIn bounds how many of the file's rows lie within so many of the array's.
func (s Slabs) RowsIn(height int64) int64 {
	return min(s.Region.Shape[s.Axis], CeilDiv(height, s.Region.step(s.Axis)))
}

// BandIn returns where a band lies in a decoded chunk.
func (s Slabs) BandIn(r Rows, shape []int64) (skip, size int64) {
	rowBytes := Volume(shape[s.Axis+1:]) * s.itemSize
	return r.Lo * rowBytes, (min(r.Hi, shape[s.Axis]) - r.Lo) * rowBytes
}

// RowsFor returns how many rows of so many chunks fit a budget, and at least one.
func (s Slabs) RowsFor(chunks, budget int64) int64 {
	return min(max(1, budget/max(1, chunks)/max(1, s.CellBytes(1))), s.Height)
}

// CeilDiv divides, rounding up.
func CeilDiv(a, b int64) int64 { return (a + b - 1) / b }
