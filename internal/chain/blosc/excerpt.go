package blosc

import "encoding/binary"

// Excerpt is some blocks of a frame as a frame of their own: Head, and then the
// bytes of the original from Offset up to End.
type Excerpt struct {
	Head        []byte
	Offset, End int
	Start, Size int // of its data, in the original's
}

// Cut returns the blocks that hold the data from lo up to hi. head is the start of
// a frame of the given stored length and decoded size. It reports false if that
// saves nothing, if head lacks the table, or if anything is amiss.
func Cut(head []byte, stored, size, lo, hi int) (Excerpt, bool) {
	h, length, err := parseHeader(head, stored)
	if err != nil || h.verbatim || h.Size != size || h.tableEnd() > len(head) || lo < 0 || lo >= hi || hi > size {
		return Excerpt{}, false
	}
	first, end := lo/h.BlockSize, (hi-1)/h.BlockSize+1
	place := func(block int) int { return number(head[headerSize+4*block:]) }
	x, last := Excerpt{Offset: length, End: length, Start: first * h.BlockSize}, 0
	x.Size = min(end*h.BlockSize, size) - x.Start
	// Threads store their blocks in whichever order they finish.
	for i := first; i < end; i++ {
		x.Offset, last = min(x.Offset, place(i)), max(last, place(i))
	}
	for i := range h.Blocks() {
		if place(i) > last {
			x.End = min(x.End, place(i))
		}
	}
	if x.Size == size || x.Offset < h.tableEnd() || last >= length {
		return Excerpt{}, false
	}
	headSize := headerSize + 4*(end-first)
	x.Head = append(make([]byte, 0, headSize), head[:headerSize]...)
	binary.LittleEndian.PutUint32(x.Head[4:], uint32(x.Size))
	binary.LittleEndian.PutUint32(x.Head[12:], uint32(headSize+x.End-x.Offset))
	for i := first; i < end; i++ {
		x.Head = binary.LittleEndian.AppendUint32(x.Head, uint32(headSize+place(i)-x.Offset))
	}
	return x, true
}
