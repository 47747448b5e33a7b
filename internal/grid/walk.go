package grid

// walker visits the cells that a region touches, in C order.
type walker struct {
	g        Grid
	itemSize int64
	// Along this axis chunks are cut into bands of so many rows, unless that is zero.
	axis   int
	height int64

	region Region
	cuts   []cut
	rows   Rows
	spare  []Dim // pieces take their Dims from here, to save an allocation each
}

// cut is where the current cell lies along one axis.
type cut struct {
	n, start, size int64 // of its chunk
	lo, hi         int64 // its elements, counted in the region
}

func newWalker(g Grid, itemSize int64, axis int, height int64) *walker {
	return &walker{g: g, itemSize: itemSize, axis: axis, height: height, cuts: make([]cut, len(g.shape))}
}

// seek moves, along one axis, to the cell of the region's i-th element.
func (w *walker) seek(axis int, i int64) {
	origin, step, c := w.region.Origin[axis], w.region.step(axis), &w.cuts[axis]
	x := origin + i*step
	if x < c.start || x >= c.start+c.size {
		c.n = w.g.Find(axis, x)
		c.start, c.size = w.g.Extent(axis, c.n)
	}
	lo, hi := c.start, c.start+c.size
	if axis == w.axis && w.height > 0 {
		w.rows.Lo = (x - c.start) / w.height * w.height
		w.rows.Hi = w.rows.Lo + w.height
		lo, hi = c.start+w.rows.Lo, min(hi, c.start+w.rows.Hi)
	}
	if c.lo, c.hi = max(lo-origin, 0), hi-origin; step > 1 {
		c.lo, c.hi = CeilDiv(c.lo, step), CeilDiv(c.hi, step)
	}
	c.hi = min(c.hi, w.region.Shape[axis])
}

// moveTo finds the cell of a region's element, counted in its C order.
func (w *walker) moveTo(r Region, element int64) *walker {
	w.region = r
	for i := len(w.cuts) - 1; i >= 0; i-- {
		w.seek(i, element%r.Shape[i])
		element /= r.Shape[i]
	}
	return w
}

// next reports whether there was another cell to move to.
func (w *walker) next() bool {
	for i := len(w.cuts) - 1; i >= 0; i-- {
		if hi := w.cuts[i].hi; hi < w.region.Shape[i] {
			w.seek(i, hi)
			return true
		}
		w.seek(i, 0)
	}
	return false
}

func (w *walker) cell() (c Cell) {
	for i, at := range w.cuts {
		c.Chunk, c.Off = c.Chunk*w.g.counts[i]+at.n, c.Off*w.region.Shape[i]+at.lo
	}
	c.Rows, c.Off = w.rows, c.Off*w.itemSize
	return c
}

func (w *walker) pieces(parts []Part, yield func(Piece, Rows) bool) {
	for _, part := range parts {
		w.moveTo(part.Region, 0)
		for more := true; more; more = w.next() {
			if !yield(w.piece(&part), w.rows) {
				return
			}
		}
	}
}

func (w *walker) piece(of *Part) Piece {
	rank := len(w.cuts)
	if cap(w.spare) < rank {
		w.spare = make([]Dim, 0, 32*rank)
	}
	p := Piece{ChunkOff: of.Skip, BufOff: of.BufOff, Run: of.Bytes, Dims: w.spare}
	chunkStride, bufStride, indexStride := w.itemSize, of.Bytes, int64(1)
	for i := rank - 1; i >= 0; i-- {
		c, step := &w.cuts[i], of.step(i)
		p.Chunk += c.n * indexStride
		p.ChunkOff += (of.Origin[i] + c.lo*step - c.start) * chunkStride
		p.BufOff += c.lo * bufStride
		p.extend(Dim{Count: c.hi - c.lo, ChunkStride: chunkStride * step, BufStride: bufStride})
		chunkStride, bufStride, indexStride = chunkStride*c.size, bufStride*of.Shape[i], indexStride*w.g.counts[i]
	}
	n := len(p.Dims)
	p.Dims, w.spare = p.Dims[:n:n], p.Dims[n:]
	return p
}
