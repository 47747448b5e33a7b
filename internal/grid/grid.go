// Package grid is the range arithmetic of chunked arrays: which chunks a byte
// range or a box touches, and which of their bytes go where. It does no I/O,
// and its values are immutable.
//
// Chunks are numbered in C order of their grid coordinates. That is also the
// order in which a front-to-back read of the array first needs them.
package grid

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"sort"
)

// MaxProduct bounds every count of elements, chunks or bytes, which leaves
// room to add a few of them without overflow.
const MaxProduct = 1 << 60

// Run is Count successive chunks of one Size along an axis.
type Run struct {
	Size, Count int64
}

// stretch is a Run with the position and number of its first chunk.
type stretch struct {
	start, first, size int64
}

// axis lists its stretches in order. The last one extends without end.
type axis []stretch

// find returns the number of the chunk that holds position x.
func (a axis) find(x int64) int64 {
	s := a[sort.Search(len(a)-1, func(i int) bool { return a[i+1].start > x })]
	return s.first + (x-s.start)/s.size
}

// extent returns where chunk n starts and its stored size.
func (a axis) extent(n int64) (start, size int64) {
	s := a[sort.Search(len(a)-1, func(i int) bool { return a[i+1].first > n })]
	return s.start + (n-s.first)*s.size, s.size
}

// Grid divides an array into chunks. Chunks at the edge keep their full shape
// and overhang the array.
type Grid struct {
	shape, counts, largest []int64
	axes                   []axis
	chunks                 int64
}

// Regular returns the grid whose chunks all have one shape.
func Regular(shape, chunk []int64) (Grid, error) {
	runs := make([][]Run, len(chunk))
	for i, size := range chunk {
		runs[i] = []Run{{Size: size, Count: MaxProduct}}
	}
	return Rectilinear(shape, runs)
}

// Rectilinear returns the grid with the given chunk sizes along each axis. The
// sizes must cover the axis and may exceed it.
func Rectilinear(shape []int64, runs [][]Run) (Grid, error) {
	if len(runs) != len(shape) {
		return Grid{}, fmt.Errorf("the shape has %d dimensions but the chunks have %d", len(shape), len(runs))
	}
	if _, err := Product(shape...); err != nil {
		return Grid{}, fmt.Errorf("shape %v: %w", shape, err)
	}
	g := Grid{shape: slices.Clone(shape), chunks: 1}
	for i, length := range shape {
		a, count, err := newAxis(length, runs[i])
		if err != nil {
			return Grid{}, fmt.Errorf("axis %d: %w", i, err)
		}
		var largest int64
		for _, s := range a {
			largest = max(largest, s.size)
		}
		g.axes, g.counts, g.largest = append(g.axes, a), append(g.counts, count), append(g.largest, largest)
		g.chunks *= count
	}
	if _, err := Product(g.largest...); err != nil {
		return Grid{}, fmt.Errorf("chunk shape %v: %w", g.largest, err)
	}
	return g, nil
}

func newAxis(length int64, runs []Run) (a axis, count int64, err error) {
	var covered int64
	for _, r := range runs {
		// Empty arrays are published with a chunk size of zero.
		if r.Size < 0 || r.Size > MaxProduct || r.Count < 1 || r.Size == 0 && length > 0 {
			return nil, 0, fmt.Errorf("chunk size %d is out of range", r.Size)
		}
		a = append(a, stretch{start: covered, first: count, size: r.Size})
		if length == 0 {
			return a, 0, nil
		}
		n := min(r.Count, (length-covered+r.Size-1)/r.Size)
		covered, count = covered+n*r.Size, count+n
		if covered >= length {
			return a, count, nil
		}
	}
	if length == 0 {
		return axis{{}}, 0, nil
	}
	return nil, 0, fmt.Errorf("the chunks cover %d of %d elements", covered, length)
}

// Product multiplies untrusted sizes. The factors other than zero must stay
// within MaxProduct, so that the strides of an empty array cannot overflow.
func Product(sizes ...int64) (int64, error) {
	product, empty := uint64(1), false
	for _, n := range sizes {
		if n < 0 {
			return 0, errors.New("a size is negative")
		}
		var carry uint64
		carry, product = bits.Mul64(product, uint64(max(n, 1)))
		if carry != 0 || product > MaxProduct {
			return 0, errors.New("the size exceeds the limit of 2^60")
		}
		empty = empty || n == 0
	}
	if empty {
		return 0, nil
	}
	return int64(product), nil
}

// Volume returns the number of elements in a shape that is known to be valid.
func Volume(shape []int64) int64 {
	n := int64(1)
	for _, size := range shape {
		n *= size
	}
	return n
}

// Shape returns the array's shape. Like every slice that a Grid keeps, it must
// not be changed.
func (g Grid) Shape() []int64 { return g.shape }

// Counts returns the number of chunks along each axis.
func (g Grid) Counts() []int64 { return g.counts }

// Len returns the number of chunks.
func (g Grid) Len() int64 { return g.chunks }

// Largest returns the largest chunk size along each axis, which in a regular
// grid is the chunk shape.
func (g Grid) Largest() []int64 { return g.largest }

// IsRegular reports whether all chunks have one shape.
func (g Grid) IsRegular() bool {
	for i, a := range g.axes {
		if slices.ContainsFunc(a, func(s stretch) bool { return s.size != g.largest[i] }) {
			return false
		}
	}
	return true
}

// Find returns the grid coordinate, along one axis, of the chunks that hold
// position x.
func (g Grid) Find(axis int, x int64) int64 { return g.axes[axis].find(x) }

// Extent returns the start and stored size, along one axis, of the chunks with
// grid coordinate n.
func (g Grid) Extent(axis int, n int64) (start, size int64) { return g.axes[axis].extent(n) }

// Coords returns a chunk's grid coordinates.
func (g Grid) Coords(chunk int64) []int64 {
	coords := make([]int64, len(g.counts))
	for i := len(coords) - 1; i >= 0; i-- {
		chunk, coords[i] = chunk/g.counts[i], chunk%g.counts[i]
	}
	return coords
}

// Index returns the number of the chunk with the given grid coordinates.
func (g Grid) Index(coords []int64) int64 {
	var chunk int64
	for i, c := range coords {
		chunk = chunk*g.counts[i] + c
	}
	return chunk
}

// Bounds returns a chunk's box as it is stored, overhang included.
func (g Grid) Bounds(chunk int64) Box {
	b := Box{Origin: g.Coords(chunk), Shape: make([]int64, len(g.shape))}
	for i, a := range g.axes {
		b.Origin[i], b.Shape[i] = a.extent(b.Origin[i])
	}
	return b
}

// Clipped returns the part of a chunk's box that lies inside the array.
func (g Grid) Clipped(chunk int64) Box {
	b := g.Bounds(chunk)
	for i, length := range g.shape {
		b.Shape[i] = min(b.Shape[i], length-b.Origin[i])
	}
	return b
}

// Check returns an error unless an untrusted box lies inside the array.
func (g Grid) Check(b Box) error {
	inside := len(b.Origin) == len(g.shape) && len(b.Shape) == len(g.shape)
	for i := 0; inside && i < len(g.shape); i++ {
		inside = b.Origin[i] >= 0 && b.Shape[i] >= 0 && b.Shape[i] <= g.shape[i]-b.Origin[i]
	}
	if !inside {
		return fmt.Errorf("the box of shape %v at %v is outside the array of shape %v", b.Shape, b.Origin, g.shape)
	}
	return nil
}
