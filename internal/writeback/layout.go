package writeback

import (
	"bytes"
	"slices"
	"sync"

	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/metadata"
)

// layout is the arithmetic of one array.
//
// Unsaved bytes are held tight: an edge chunk has no padding until it is
// encoded. So any range of the file is one span of each chunk, and a chunk is
// complete when all of its bytes are written.
type layout struct {
	meta    *metadata.Array
	size    int64
	item    int64
	strides []int64
	// tight returns the chunk grid with its edge chunks cut to the array.
	tight func() grid.Grid
}

func newLayout(meta *metadata.Array) layout {
	return layout{
		meta:    meta,
		size:    meta.Size(),
		item:    meta.Type.Size,
		strides: grid.Strides(meta.Shape, meta.Type.Size),
		tight:   sync.OnceValue(func() grid.Grid { return tighten(meta.Chunks) }),
	}
}

// tighten needs a grid that has chunks.
func tighten(g grid.Grid) grid.Grid {
	runs := make([][]grid.Run, len(g.Shape()))
	regular := g.IsRegular()
	for axis, length := range g.Shape() {
		last := g.Counts()[axis] - 1
		for n := int64(0); n < last; {
			_, size := g.Extent(axis, n)
			run := grid.Run{Size: size, Count: 1}
			if regular {
				run.Count = last
			}
			runs[axis], n = append(runs[axis], run), n+run.Count
		}
		start, _ := g.Extent(axis, last)
		runs[axis] = append(runs[axis], grid.Run{Size: length - start, Count: 1})
	}
	return mustGrid(grid.Rectilinear(g.Shape(), runs))
}

// mustGrid accepts a grid that is derived from a valid one.
func mustGrid(g grid.Grid, err error) grid.Grid {
	if err != nil {
		panic(err)
	}
	return g
}

func (l *layout) bytesIn(shape []int64) int64 { return grid.Volume(shape) * l.item }

// before returns how many of a box's bytes lie before a file offset.
func (l *layout) before(box grid.Box, off int64) int64 {
	n, stride := int64(0), l.bytesIn(box.Shape)
	for i, length := range box.Shape {
		stride /= length
		x := off/l.strides[i] - box.Origin[i]
		n += min(max(x, 0), length) * stride
		if x < 0 || x >= length {
			return n
		}
		off %= l.strides[i]
	}
	return n + off
}

// project returns the bytes of a box that a range of the file covers.
func (l *layout) project(box grid.Box, file span) span {
	return span{l.before(box, file.lo), l.before(box, file.hi)}
}

// reaches reports whether a range of the file covers any of a box.
func (l *layout) reaches(box grid.Box, file span) bool {
	s := l.project(box, file)
	return s.lo < s.hi
}

// chunksIn returns the number of an object's chunks that lie inside the array.
func (l *layout) chunksIn(object int64) int {
	box, n := l.meta.Objects.Clipped(object), int64(1)
	for i, start := range box.Origin {
		n *= l.meta.Chunks.Find(i, start+box.Shape[i]-1) - l.meta.Chunks.Find(i, start) + 1
	}
	return int(n)
}

// isFill reports whether a decoded chunk need not be stored.
func (l *layout) isFill(chunk []byte) bool {
	return !l.meta.FillIsNull && bytes.HasPrefix(chunk, l.meta.Fill) && bytes.HasPrefix(chunk, chunk[l.item:])
}

// frame is the stored shape of a chunk or object, and the part inside the array.
type frame struct {
	stored, inside []int64
}

func frameOf(g grid.Grid, n int64) frame { return frame{g.Bounds(n).Shape, g.Clipped(n).Shape} }

func (f frame) padded() bool { return !slices.Equal(f.stored, f.inside) }

// grownInto reports whether some of the padding is data under the current shape.
func (l *layout) grownInto(f frame, current []int64) bool {
	for i, length := range l.meta.Shape {
		if f.inside[i] < f.stored[i] && current[i] > length {
			return true
		}
	}
	return false
}

// interior pairs a stored chunk with a buffer that holds it tight.
func (l *layout) interior(f frame) (p grid.Piece) {
	box := grid.Box{Origin: make([]int64, len(f.inside)), Shape: f.inside}
	for p = range mustGrid(grid.Regular(f.stored, f.stored)).Pieces(l.item, box) {
		break
	}
	return p
}

// hull returns the bytes of a chunk from a piece's first to its last.
func hull(p grid.Piece) span {
	end := p.ChunkOff + p.Run
	for _, d := range p.Dims {
		end += (d.Count - 1) * d.ChunkStride
	}
	return span{p.ChunkOff, end}
}

// addPiece adds the chunk's side of a piece to a set.
func addPiece(s *set, p grid.Piece) {
	for len(p.Dims) > 0 && p.Dims[0].ChunkStride == p.Run {
		p.Run, p.Dims = p.Run*p.Dims[0].Count, p.Dims[1:]
	}
	if len(p.Dims) == 0 {
		s.add(p.ChunkOff, p.ChunkOff+p.Run)
		return
	}
	addRuns(s, p)
}

// addRuns is apart from addPiece because its loop allocates.
func addRuns(s *set, p grid.Piece) {
	for off := range p.Runs() {
		s.add(off, off+p.Run)
	}
}
