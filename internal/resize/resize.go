// Package resize says where the bytes of an array go when its shape changes.
package resize

import (
	"iter"

	"github.com/zarrfs/zarrfs/internal/grid"
)

// Outside is the position of bytes that a new shape does not have.
const Outside = -1

// Reshape relates the C-order bytes of one block under two shapes. An element
// keeps its coordinates, as when an array is resized.
type Reshape struct {
	From, To []int64
	Kept     []int64 // the part of From that lasts; within To
	ItemSize int64
}

// Move is N bytes that were at From and are at To, which may be Outside.
type Move struct {
	From, To, N int64
}

// Moves says where n bytes at off go, in ascending order.
func (r Reshape) Moves(off, n int64) iter.Seq[Move] {
	return func(yield func(Move) bool) {
		if n == 0 {
			return
		}
		if len(r.From) == 0 {
			yield(Move{off, off, n})
			return
		}
		// Behind the last axis that differs, whole rows stay together.
		axis := len(r.From) - 1
		for axis > 0 && r.From[axis] == r.To[axis] && r.From[axis] <= r.Kept[axis] {
			axis--
		}
		stride := grid.Volume(r.From[axis+1:]) * r.ItemSize
		rowSize, keptSize := r.From[axis]*stride, min(r.From[axis], r.Kept[axis])*stride
		for end := off + n; off < end; {
			within := off % rowSize
			m := Move{From: off, To: Outside, N: min(end-off, rowSize-within)}
			if row := r.row(off/rowSize, axis); row != Outside && within < keptSize {
				m.To, m.N = row*r.To[axis]*stride+within, min(m.N, keptSize-within)
			}
			if !yield(m) {
				return
			}
			off += m.N
		}
	}
}

// row renumbers a position on the axes before the given one.
func (r Reshape) row(from int64, axis int) (to int64) {
	for i, stride := axis-1, int64(1); i >= 0; i-- {
		x := from % r.From[i]
		if x >= r.Kept[i] {
			return Outside
		}
		to, from, stride = to+x*stride, from/r.From[i], stride*r.To[i]
	}
	return to
}

// Smaller returns the shape that lies within both.
func Smaller(a, b []int64) []int64 {
	both := make([]int64, len(a))
	for i := range both {
		both[i] = min(a[i], b[i])
	}
	return both
}
