package copier

import (
	"iter"
	"slices"
	"sort"

	"github.com/zarrfs/zarrfs/internal/grid"
)

// cuts divide a box that is not empty into cells. For each axis they are ascending
// positions, from the box's start to its end.
type cuts [][]int64

// ruler returns the first cut after a position.
type ruler func(axis int, at int64) int64

func cut(box grid.Box, next ruler) cuts {
	c := make(cuts, len(box.Shape))
	for i, at := range box.Origin {
		end := at + box.Shape[i]
		for ; at < end; at = next(i, at) {
			c[i] = append(c[i], at)
		}
		c[i] = append(c[i], end)
	}
	return c
}

// every cuts a grid after so many of its chunks. Nil is ones.
func every(g grid.Grid, counts []int64) ruler {
	return func(axis int, at int64) int64 {
		n := g.Find(axis, at) + 1
		if counts != nil {
			n += counts[axis] - 1
		}
		start, _ := g.Extent(axis, min(n, g.Counts()[axis]))
		return start
	}
}

// find returns which of the cells along an axis holds a position.
func (c cuts) find(axis int, at int64) int {
	return sort.Search(len(c[axis]), func(i int) bool { return c[axis][i] > at }) - 1
}

// next is the ruler that made the cuts.
func (c cuts) next(axis int, at int64) int64 { return c[axis][c.find(axis, at)+1] }

func (c cuts) len() int {
	n := 1
	for _, positions := range c {
		n *= len(positions) - 1
	}
	return n
}

// touching yields, with its number in C order, each cell that has part of a box inside.
func (c cuts) touching(box grid.Box) iter.Seq2[int, grid.Box] {
	return func(yield func(int, grid.Box) bool) {
		rank := len(c)
		first, last := make([]int, rank), make([]int, rank)
		for i, at := range box.Origin {
			first[i], last[i] = c.find(i, at), c.find(i, at+box.Shape[i]-1)
		}
		for at := slices.Clone(first); ; {
			n, both := 0, make([]int64, 2*rank)
			for i, k := range at {
				n, both[i], both[rank+i] = n*(len(c[i])-1)+k, c[i][k], c[i][k+1]-c[i][k]
			}
			if !yield(n, grid.Box{Origin: both[:rank:rank], Shape: both[rank:]}) {
				return
			}
			i := rank - 1
			for ; i >= 0 && at[i] == last[i]; i-- {
				at[i] = first[i]
			}
			if i < 0 {
				return
			}
			at[i]++
		}
	}
}

// chunksIn yields the numbers of the chunks that a box touches.
func chunksIn(g grid.Grid, box grid.Box) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for p := range g.Pieces(1, box) {
			if !yield(p.Chunk) {
				return
			}
		}
	}
}

// packedAt returns how many elements precede a cell, if the cells of a box follow one
// another in C order. That holds however the box was cut.
func packedAt(box, cell grid.Box) (at int64) {
	outer := int64(1)
	for i := range box.Shape {
		at += outer * (cell.Origin[i] - box.Origin[i]) * grid.Volume(box.Shape[i+1:])
		outer *= cell.Shape[i]
	}
	return at
}

func sameBox(a, b grid.Box) bool {
	return slices.Equal(a.Origin, b.Origin) && slices.Equal(a.Shape, b.Shape)
}
