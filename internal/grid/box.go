package grid

import (
	"iter"
	"slices"
)

// Box is a block of elements.
type Box struct {
	Origin, Shape []int64
}

// Intersect returns the elements that are in both boxes.
func (b Box) Intersect(other Box) Box {
	both := Box{Origin: make([]int64, len(b.Origin)), Shape: make([]int64, len(b.Shape))}
	for i := range b.Shape {
		both.Origin[i] = max(b.Origin[i], other.Origin[i])
		both.Shape[i] = max(0, min(b.Origin[i]+b.Shape[i], other.Origin[i]+other.Shape[i])-both.Origin[i])
	}
	return both
}

// Split divides the box into boxes of at most limit bytes, or of one element,
// which follow one another in its C order.
func (b Box) Split(itemSize, limit int64) iter.Seq[Box] {
	return func(yield func(Box) bool) { b.split(0, max(1, limit/itemSize), yield) }
}

func (b Box) split(axis int, limit int64, yield func(Box) bool) bool {
	if Volume(b.Shape) <= limit {
		return yield(b)
	}
	step := max(1, limit/Volume(b.Shape[axis+1:]))
	for at := int64(0); at < b.Shape[axis]; at += step {
		part := Box{Origin: slices.Clone(b.Origin), Shape: slices.Clone(b.Shape)}
		part.Origin[axis], part.Shape[axis] = b.Origin[axis]+at, min(step, b.Shape[axis]-at)
		if !part.split(axis+1, limit, yield) {
			return false
		}
	}
	return true
}

// Within returns the piece whose chunk is this box and whose buffer is an outer
// box that contains it, both in C order.
func (b Box) Within(outer Box, itemSize int64) Piece {
	p := Piece{Run: itemSize}
	chunkStride, bufStride := itemSize, itemSize
	for i := len(b.Shape) - 1; i >= 0; i-- {
		p.BufOff += (b.Origin[i] - outer.Origin[i]) * bufStride
		p.extend(Dim{Count: b.Shape[i], ChunkStride: chunkStride, BufStride: bufStride})
		chunkStride, bufStride = chunkStride*b.Shape[i], bufStride*outer.Shape[i]
	}
	return p
}
