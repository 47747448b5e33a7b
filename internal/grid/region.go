package grid

import (
	"fmt"
	"iter"
	"slices"
)

// Region is the elements that lie Step apart along each axis, from Origin on. Shape
// counts them. A nil Step is ones.
type Region struct {
	Origin, Shape, Step []int64
}

// Region returns all of the box's elements.
func (b Box) Region() Region { return Region{Origin: b.Origin, Shape: b.Shape} }

// Whole returns all of the array's elements.
func (g Grid) Whole() Region { return Region{Origin: make([]int64, len(g.shape)), Shape: g.shape} }

func (r Region) step(axis int) int64 {
	if r.Step == nil || r.Shape[axis] <= 1 {
		return 1
	}
	return r.Step[axis]
}

// last returns the position of the last element along an axis that is not empty.
func (r Region) last(axis int) int64 { return r.Origin[axis] + (r.Shape[axis]-1)*r.step(axis) }

// Equal reports whether two regions of one array are the same elements.
func (r Region) Equal(other Region) bool {
	same := slices.Equal(r.Origin, other.Origin) && slices.Equal(r.Shape, other.Shape)
	for i := 0; same && i < len(r.Shape); i++ {
		same = r.step(i) == other.step(i)
	}
	return same
}

// Hull returns the smallest box that holds the region.
func (r Region) Hull() Box {
	b := Box{Origin: r.Origin, Shape: make([]int64, len(r.Shape))}
	for i := range b.Shape {
		b.Shape[i] = r.last(i) + 1 - r.Origin[i]
	}
	return b
}

// CheckRegion returns an error unless an untrusted region lies inside the array.
func (g Grid) CheckRegion(r Region) error {
	err := g.Check(Box{r.Origin, r.Shape})
	inside := r.Step == nil || len(r.Step) == len(r.Shape)
	for i := 0; err == nil && inside && i < len(r.Step); i++ {
		inside = r.Step[i] > 0 && r.Shape[i]-1 <= (g.shape[i]-1-r.Origin[i])/r.Step[i]
	}
	if !inside {
		return fmt.Errorf("%v elements at %v in steps of %v are outside the array of shape %v", r.Shape, r.Origin, r.Step, g.shape)
	}
	return err
}

// Part is a region that is not empty, and its place in a buffer that holds it in
// C order. Of each element it has Bytes bytes after Skip.
type Part struct {
	Region
	Skip, Bytes int64
	BufOff      int64
}

// Size returns the number of bytes in the part.
func (p Part) Size() int64 { return Volume(p.Shape) * p.Bytes }

// Parts returns the boxes that are not empty, packed one after another.
func Parts(itemSize int64, boxes ...Box) []Part {
	parts, off := make([]Part, 0, len(boxes)), int64(0)
	for _, box := range boxes {
		if p := (Part{Region: box.Region(), Bytes: itemSize, BufOff: off}); p.Size() > 0 {
			parts, off = append(parts, p), off+p.Size()
		}
	}
	return parts
}

// Parts returns n bytes at offset off of the region's C-order bytes. The range must
// lie inside them, and may cut through elements.
func (r Region) Parts(itemSize, off, n int64) (parts []Part) {
	// An extra, last axis for the bytes of an element spares them a special case.
	rank, lengths := len(r.Shape), append(slices.Clip(r.Shape), itemSize)
	strides := Strides(lengths, 1)
	for at, end := off, off+n; at < end; {
		// The largest block that starts at this byte and is contiguous.
		top := 0
		for at%strides[top] != 0 || strides[top] > end-at {
			top++
		}
		both := make([]int64, 2*(rank+1))
		origin, shape := both[:rank+1], both[rank+1:]
		for i, stride := range strides {
			if origin[i], shape[i] = at/stride%lengths[i], lengths[i]; i < top {
				shape[i] = 1
			}
		}
		shape[top] = min(lengths[top]-origin[top], (end-at)/strides[top])
		for i := range rank {
			origin[i] = r.Origin[i] + origin[i]*r.step(i)
		}
		parts = append(parts, Part{Region{origin[:rank:rank], shape[:rank:rank], r.Step}, origin[rank], shape[rank], at - off})
		at += shape[top] * strides[top]
	}
	return parts
}

// Cut splits each part into one piece for each chunk that it touches.
func (g Grid) Cut(itemSize int64, parts []Part) iter.Seq[Piece] {
	return func(yield func(Piece) bool) {
		newWalker(g, itemSize, 0, 0).pieces(parts, func(p Piece, _ Rows) bool { return yield(p) })
	}
}

// Range splits n bytes at offset off of the array's C-order bytes into pieces.
// Buffer offsets count from off. The range must lie inside the array and may
// cut through elements. A chunk can appear in several pieces.
func (g Grid) Range(itemSize, off, n int64) iter.Seq[Piece] {
	return g.Cut(itemSize, g.Whole().Parts(itemSize, off, n))
}

// Pieces splits a box inside the array into one piece for each chunk that it
// touches. The buffer holds the box alone, in C order.
func (g Grid) Pieces(itemSize int64, b Box) iter.Seq[Piece] {
	return g.Cut(itemSize, Parts(itemSize, b))
}

// Strides returns the byte strides of a C-order block.
func Strides(shape []int64, itemSize int64) []int64 {
	strides := make([]int64, len(shape))
	for i := len(shape) - 1; i >= 0; i-- {
		strides[i] = itemSize
		itemSize *= shape[i]
	}
	return strides
}
