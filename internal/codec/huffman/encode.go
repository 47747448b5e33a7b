package huffman

import (
	"encoding/binary"
	"slices"

	"github.com/klauspost/compress/huff0"

	"github.com/zarrfs/zarrfs/internal/codec/scratch"
)

const (
	minSize = 1 << 10
	// Counting sampleRun bytes of every samplePeriod costs under 0.2% in size. The
	// period is prime, so that it does not keep step with rows or elements.
	sampleRun, samplePeriod = 64, 509
)

// Encoder codes the blocks of one frame.
type Encoder struct {
	tables huff0.Scratch
	// codes has each code in its top bits, over its length.
	codes [256]uint64
	table []byte // as stored
	// cost is the size of the sample that the table was made for, once coded.
	cost, sampled int
}

// Reset forgets the table, so that a frame does not depend on those before.
func (e *Encoder) Reset() { e.sampled = 0 }

// Append appends a table and the streams of src, which has at most 128 KiB. It
// returns false, and dst as it was, if they would save less than a 64th.
func (e *Encoder) Append(dst, src []byte) ([]byte, bool) {
	if len(src) < minSize || !e.chooseTable(src) {
		return dst, false
	}
	jumps := len(dst) + len(e.table)
	out := append(append(dst, e.table...), make([]byte, jumpsSize)...)
	for i := range streams {
		start := len(out)
		if out = e.appendStream(out, segment(src, i)); i < streams-1 {
			binary.LittleEndian.PutUint16(out[jumps+2*i:], uint16(len(out)-start))
		}
	}
	if !worthwhile(len(out)-len(dst), len(src)) {
		return out[:len(dst)], false
	}
	return out, true
}

func worthwhile(coded, plain int) bool { return coded < plain-plain/64 }

// chooseTable keeps the last table while it does about as well as it did at
// first, because making one is slow.
func (e *Encoder) chooseTable(src []byte) bool {
	var counts [256]uint32
	for symbol := range counts {
		counts[symbol] = 1 // the sample may miss any
	}
	sampled := len(counts)
	for at := 0; at+sampleRun <= len(src); at += samplePeriod {
		for _, symbol := range src[at : at+sampleRun] {
			counts[symbol]++
		}
		sampled += sampleRun
	}
	if sampled == e.sampled {
		if drift := e.tables.EstimateSize(&counts) - e.cost; max(drift, -drift) < e.cost/200 {
			return true
		}
	}
	if e.Reset(); e.tables.BuildCTable(&counts) != nil {
		return false
	}
	var err error
	e.cost = e.tables.EstimateSize(&counts)
	if e.table, err = e.tables.AppendTable(e.table[:0]); err != nil || !worthwhile(e.cost, sampled) {
		return false
	}
	var lengths [256]uint8
	e.tables.TableBits(&lengths)
	for symbol, code := range assign(&lengths) {
		e.codes[symbol] = uint64(code)<<(64-maxBits) | uint64(lengths[symbol])
	}
	e.sampled = sampled
	return true
}

// appendStream codes src from its end, and closes with a one bit.
func (e *Encoder) appendStream(dst, src []byte) []byte {
	whole, out := scratch.Extend(dst, len(src)*maxBits/8+16)
	var at, count, pending uint64 // whole bytes, and the bits after them
	if rest := len(src) % group; useAssembly && len(src) >= group {
		at, count, pending = encodeGroups(&e.codes, &out[0], &src[rest], len(src)-rest)
		src = src[:rest]
	}
	for _, symbol := range slices.Backward(src) {
		code := e.codes[symbol]
		pending |= code >> (-code & 63) << (count & 63)
		count += code & 63
		binary.LittleEndian.PutUint64(out[at:], pending)
		at, count, pending = at+count>>3, count&7, pending>>(count&56)
	}
	out[at] = byte(pending | 1<<count)
	return whole[:len(dst)+int(at)+1]
}
