package hdf5

import "slices"

const (
	// fanOut is the children of a B-tree node, in a file that does not say otherwise.
	fanOut         = 64
	nodeHeaderSize = 24
)

// Index is the version 1 B-tree of a dataset whose chunks are all stored, whole and
// unfiltered, one after another in C order. Each node follows from its number, so
// none is held. The newer indexes need libhdf5 1.10, and end at 2^32 chunks.
type Index struct {
	chunk, counts []int64
	chunkSize     int64
	// widths has the number of chunks, and then of nodes at each level up to the root.
	widths []int64
}

// NewIndex returns the Index of a dataset that is not empty. A chunk is under 4 GiB.
func NewIndex(v Value, chunk []int64) Index {
	x := Index{chunk: chunk, chunkSize: v.Type.size}
	width := int64(1)
	for i, length := range v.Shape {
		count := (length + chunk[i] - 1) / chunk[i]
		x.counts, x.chunkSize, width = append(x.counts, count), x.chunkSize*chunk[i], width*count
	}
	for x.widths = []int64{width}; len(x.widths) == 1 || width > 1; {
		width = (width + fanOut - 1) / fanOut
		x.widths = append(x.widths, width)
	}
	return x
}

// Nodes returns how many there are. They lie one after another, level by level from the root.
func (x Index) Nodes() int64 { return x.nodesAbove(0) }

func (x Index) nodesAbove(height int) (n int64) {
	for _, width := range x.widths[height+1:] {
		n += width
	}
	return n
}

// NodeSize returns the bytes of every node, full or not.
func (x Index) NodeSize() int64 {
	keySize := int64(8 + 8*(len(x.chunk)+1))
	return nodeHeaderSize + fanOut*8 + (fanOut+1)*keySize
}

// EncodeNode sets all of p, which is NodeSize long, given where the first node and the first chunk lie.
func (x Index) EncodeNode(p []byte, number int64, root, data Address) {
	height := len(x.widths) - 1
	for ; number >= x.widths[height]; height-- {
		number -= x.widths[height]
	}
	address := func(height int, n int64) Address {
		switch {
		case n < 0 || n >= x.widths[height]:
			return Undefined
		case height == 0:
			return data + Address(n*x.chunkSize)
		}
		return root + Address((x.nodesAbove(height)+n)*x.NodeSize())
	}
	chunksInChild := int64(1)
	for range height - 1 {
		chunksInChild *= fanOut
	}
	first, end := number*fanOut, min((number+1)*fanOut, x.widths[height-1])

	const ofChunks = 1
	e := encoder(p[:0]).text("TREE").u8(ofChunks, byte(height-1)).u16(int(end - first)).
		at(address(height, number-1)).at(address(height, number+1))
	origin := make([]int64, len(x.chunk))
	for child := first; child < end; child++ {
		e = x.key(e, child*chunksInChild, origin).at(address(height-1, child))
	}
	e = x.key(e, min(end*chunksInChild, x.widths[0]), origin)
	clear(p[len(e):])
}

// key appends a chunk's size and origin. The number after the last lies beyond the first axis.
func (x Index) key(e encoder, number int64, origin []int64) encoder {
	for i, count := range slices.Backward(x.counts[1:]) {
		origin[i+1], number = number%count*x.chunk[i+1], number/count
	}
	origin[0] = number * x.chunk[0]
	const noFilterSkipped, inElement = 0, 0
	e = e.u32(int(x.chunkSize)).u32(noFilterSkipped)
	for _, n := range origin {
		e = e.u64(n)
	}
	return e.u64(inElement)
}

// asOneChunk makes a contiguous dataset a chunked one that has the same bytes.
func (w *Writer) asOneChunk(d *Dataset) {
	if d.Data == Undefined { // The shape of an empty one has no limit.
		d.Chunk, d.Index = slices.Repeat([]int64{1}, len(d.Shape)), Undefined
		return
	}
	index := NewIndex(d.Value, d.Shape)
	node := make([]byte, index.NodeSize())
	index.EncodeNode(node, 0, w.end(), d.Data)
	d.Chunk, d.Index = d.Shape, w.put(node)
}
