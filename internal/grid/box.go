package grid

import "slices"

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

// Within returns the piece that gathers what two boxes share, from this one into another.
// Both are in C order.
func (b Box) Within(to Box, itemSize int64) Piece {
	both, p := b.Intersect(to), Piece{Run: itemSize}
	chunkStride, bufStride := itemSize, itemSize
	for i, count := range slices.Backward(both.Shape) {
		p.ChunkOff += (both.Origin[i] - b.Origin[i]) * chunkStride
		p.BufOff += (both.Origin[i] - to.Origin[i]) * bufStride
		p.extend(Dim{Count: count, ChunkStride: chunkStride, BufStride: bufStride})
		chunkStride, bufStride = chunkStride*b.Shape[i], bufStride*to.Shape[i]
	}
	return p
}
