package grid

import "iter"

// Piece pairs bytes of one decoded chunk with bytes of a caller's buffer: runs
// of Run bytes, the first at ChunkOff and BufOff, repeated along Dims.
type Piece struct {
	Chunk            int64
	ChunkOff, BufOff int64
	Run              int64
	Dims             []Dim // innermost first
}

// Dim repeats everything inside it Count times.
type Dim struct {
	Count, ChunkStride, BufStride int64
}

// Size returns the number of bytes in the piece.
func (p Piece) Size() int64 {
	n := p.Run
	for _, d := range p.Dims {
		n *= d.Count
	}
	return n
}

// Runs yields the chunk and buffer offset of each run, in ascending order.
func (p Piece) Runs() iter.Seq2[int64, int64] {
	return func(yield func(int64, int64) bool) {
		walk(p.Dims, p.ChunkOff, p.BufOff, yield)
	}
}

func walk(dims []Dim, chunkOff, bufOff int64, yield func(int64, int64) bool) bool {
	if len(dims) == 0 {
		return yield(chunkOff, bufOff)
	}
	d := dims[len(dims)-1]
	for i := range d.Count {
		if !walk(dims[:len(dims)-1], chunkOff+i*d.ChunkStride, bufOff+i*d.BufStride, yield) {
			return false
		}
	}
	return true
}

// rows separates the innermost Dim, so that copies loop over it without a call
// for each run.
func (p Piece) rows() (inner Dim, outer []Dim) {
	if len(p.Dims) == 0 {
		return Dim{Count: 1}, nil
	}
	return p.Dims[0], p.Dims[1:]
}

// Gather copies the piece from the chunk to the buffer.
func (p Piece) Gather(buf, chunk []byte) {
	d, outer := p.rows()
	walk(outer, p.ChunkOff, p.BufOff, func(c, b int64) bool {
		copyRuns(buf[b:], chunk[c:], d.BufStride, d.ChunkStride, p.Run, d.Count)
		return true
	})
}

// Scatter copies the piece from the buffer to the chunk.
func (p Piece) Scatter(chunk, buf []byte) {
	d, outer := p.rows()
	walk(outer, p.ChunkOff, p.BufOff, func(c, b int64) bool {
		copyRuns(chunk[c:], buf[b:], d.ChunkStride, d.BufStride, p.Run, d.Count)
		return true
	})
}

func copyRuns(dst, src []byte, dstStride, srcStride, run, count int64) {
	for d, s := int64(0), int64(0); count > 0; d, s, count = d+dstStride, s+srcStride, count-1 {
		copy(dst[d:d+run], src[s:s+run])
	}
}

// Fill is Gather from a chunk whose elements all equal element.
func (p Piece) Fill(buf, element []byte) {
	first := buf[p.BufOff : p.BufOff+p.Run]
	n := copy(first, element[p.ChunkOff%int64(len(element)):])
	Repeat(first[n:], element)
	for _, b := range p.Runs() {
		copy(buf[b:], first)
	}
}

// Repeat fills dst with copies of element.
func Repeat(dst, element []byte) {
	for n := copy(dst, element); n > 0 && n < len(dst); {
		n += copy(dst[n:], dst[:n])
	}
}

// FromElement returns the piece that writes the same whole elements of the
// buffer from a chunk that is a single element.
func (p Piece) FromElement(itemSize int64) Piece {
	dims := []Dim{{Count: p.Run / itemSize, BufStride: itemSize}}
	for _, d := range p.Dims {
		dims = append(dims, Dim{Count: d.Count, BufStride: d.BufStride})
	}
	return Piece{Chunk: p.Chunk, BufOff: p.BufOff, Run: itemSize, Dims: dims}
}

// extend adds an outer Dim, or lengthens the run if that is the same thing.
func (p *Piece) extend(d Dim) {
	switch {
	case d.Count == 1:
	case len(p.Dims) == 0 && d.ChunkStride == p.Run && d.BufStride == p.Run:
		p.Run *= d.Count
	default:
		p.Dims = append(p.Dims, d)
	}
}

// Packing returns the piece that gathers a strided block of the chunk into C order.
func Packing(shape, strides []int64, itemSize int64) Piece {
	p, bufStride := Piece{Run: itemSize}, itemSize
	for i := len(shape) - 1; i >= 0; i-- {
		p.extend(Dim{Count: shape[i], ChunkStride: strides[i], BufStride: bufStride})
		bufStride *= shape[i]
	}
	return p
}
