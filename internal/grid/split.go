package grid

import (
	"iter"
	"slices"
)

// Range splits n bytes at offset off of the array's C-order bytes into pieces.
// Buffer offsets count from off. The range must lie inside the array and may
// cut through elements. A chunk can appear in several pieces.
func (g Grid) Range(itemSize, off, n int64) iter.Seq[Piece] {
	return func(yield func(Piece) bool) {
		s := newSplitter(g, itemSize)
		lengths := append(slices.Clone(g.shape), itemSize)
		strides := Strides(lengths, 1)
		for at, end := off, off+n; at < end; {
			// The largest box that starts at this byte and is contiguous in the file.
			top := 0
			for at%strides[top] != 0 || strides[top] > end-at {
				top++
			}
			for i, stride := range strides {
				s.origin[i], s.shape[i] = at/stride%lengths[i], lengths[i]
				if i < top {
					s.shape[i] = 1
				}
			}
			s.shape[top] = min(lengths[top]-s.origin[top], (end-at)/strides[top])
			if !s.split(at-off, yield) {
				return
			}
			at += s.shape[top] * strides[top]
		}
	}
}

// Pieces splits a box inside the array into one piece for each chunk that it
// touches. The buffer holds the box alone, in C order.
func (g Grid) Pieces(itemSize int64, b Box) iter.Seq[Piece] {
	return func(yield func(Piece) bool) {
		if Volume(b.Shape) == 0 {
			return
		}
		s := newSplitter(g, itemSize)
		copy(s.origin, b.Origin)
		copy(s.shape, b.Shape)
		s.shape[len(b.Shape)] = itemSize
		s.split(0, yield)
	}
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

// splitter cuts one box along chunk boundaries. The box has an extra, last
// axis for the bytes of an element, so partial elements need no special case.
type splitter struct {
	g             Grid
	itemSize      int64
	origin, shape []int64
	cuts          []cut
	spare         []Dim // pieces take their Dims from here, to save an allocation each
}

// cut is where the current chunk lies along one axis.
type cut struct {
	n, start, size int64
}

func newSplitter(g Grid, itemSize int64) *splitter {
	rank := len(g.shape)
	both := make([]int64, 2*(rank+1))
	return &splitter{g: g, itemSize: itemSize, origin: both[:rank+1], shape: both[rank+1:], cuts: make([]cut, rank)}
}

func (s *splitter) seek(axis int, n int64) {
	start, size := s.g.Extent(axis, n)
	s.cuts[axis] = cut{n, start, size}
}

func (s *splitter) split(bufOff int64, yield func(Piece) bool) bool {
	for i := range s.cuts {
		s.seek(i, s.g.Find(i, s.origin[i]))
	}
	for yield(s.piece(bufOff)) {
		i := len(s.cuts) - 1
		for ; i >= 0 && s.cuts[i].start+s.cuts[i].size >= s.origin[i]+s.shape[i]; i-- {
			s.seek(i, s.g.Find(i, s.origin[i]))
		}
		if i < 0 {
			return true
		}
		s.seek(i, s.cuts[i].n+1)
	}
	return false
}

func (s *splitter) piece(bufOff int64) Piece {
	rank := len(s.cuts)
	if cap(s.spare) < rank {
		s.spare = make([]Dim, 0, 32*rank)
	}
	p := Piece{ChunkOff: s.origin[rank], BufOff: bufOff, Run: s.shape[rank], Dims: s.spare}
	chunkStride, bufStride, indexStride := s.itemSize, s.shape[rank], int64(1)
	for i := rank - 1; i >= 0; i-- {
		c := s.cuts[i]
		lo, hi := max(c.start, s.origin[i]), min(c.start+c.size, s.origin[i]+s.shape[i])
		p.Chunk += c.n * indexStride
		p.ChunkOff += (lo - c.start) * chunkStride
		p.BufOff += (lo - s.origin[i]) * bufStride
		p.extend(Dim{Count: hi - lo, ChunkStride: chunkStride, BufStride: bufStride})
		chunkStride, bufStride, indexStride = chunkStride*c.size, bufStride*s.shape[i], indexStride*s.g.counts[i]
	}
	p.Dims, s.spare = slices.Clip(p.Dims), p.Dims[len(p.Dims):]
	return p
}
