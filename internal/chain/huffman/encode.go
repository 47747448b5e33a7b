package huffman

import (
	"encoding/binary"
	"slices"

	"github.com/klauspost/compress/huff0"

	"github.com/zarrfs/zarrfs/internal/chain/buffers"
)

const (
	minSize = 1 << 10
	// Counting sampleRun bytes of every samplePeriod costs under 0.2% in size. The
	// period is prime, so that it does not keep step with rows or elements.
	sampleRun, samplePeriod = 64, 509
	vectorSize              = 64
)

// vectorTable has the low bytes and then the high bytes of each symbol's entry: its
// code, with its length in the top four of 16 bits.
type vectorTable [2][256]byte

// Encoder codes the blocks of one frame.
type Encoder struct {
	tables huff0.Scratch
	// codes has each code in its top bits, over its length.
	codes [256]uint64
	table []byte // as stored
	// vectors is usable if any four codes fill a byte.
	vectors    vectorTable
	hasVectors bool
	// cost is the size of the sample that the table was made for, once coded.
	cost, sampled int
	// steady means that the table has suited more than one block. It is then tried
	// without a sample, which takes as long as the vector loop.
	steady bool
}

// Reset forgets the table, so that a frame does not depend on those before.
func (e *Encoder) Reset() { e.sampled, e.steady = 0, false }

// Append appends a table and the streams of src, which has at most 128 KiB. It
// returns false, and dst as it was, if they would save less than a 64th.
func (e *Encoder) Append(dst, src []byte) ([]byte, bool) {
	if len(src) < minSize {
		return dst, false
	}
	if e.steady {
		out := e.appendCoded(dst, src)
		if coded := len(out) - len(dst); near(coded*e.sampled/len(src), e.cost, 100) && worthwhile(coded, len(src)) {
			return out, true
		}
		dst, e.steady = out[:len(dst)], false
	}
	if !e.chooseTable(src) {
		return dst, false
	}
	out := e.appendCoded(dst, src)
	if !worthwhile(len(out)-len(dst), len(src)) {
		return out[:len(dst)], false
	}
	return out, true
}

func (e *Encoder) appendCoded(dst, src []byte) []byte {
	jumps := len(dst) + len(e.table)
	out := append(append(dst, e.table...), make([]byte, jumpsSize)...)
	for i := range streams {
		start := len(out)
		if out = e.appendStream(out, segment(src, i)); i < streams-1 {
			binary.LittleEndian.PutUint16(out[jumps+2*i:], uint16(len(out)-start))
		}
	}
	return out
}

// near reports whether got is within one part in so many of want.
func near(got, want, parts int) bool { return max(got-want, want-got) < want/parts }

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
	if sampled == e.sampled && near(e.tables.EstimateSize(&counts), e.cost, 200) {
		e.steady = true
		return true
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
		n := lengths[symbol]
		e.codes[symbol] = uint64(code)<<(64-maxBits) | uint64(n)
		code >>= maxBits - n
		e.vectors[0][symbol], e.vectors[1][symbol] = byte(code), byte(code>>8)|n<<4
	}
	e.hasVectors = useVectors && !slices.Contains(lengths[:], 1)
	e.sampled = sampled
	return true
}

// appendStream codes src from its end, and closes with a one bit.
func (e *Encoder) appendStream(dst, src []byte) []byte {
	whole, out := buffers.Extend(dst, len(src)*maxBits/8+2*vectorSize)
	var at, count, pending uint64 // whole bytes, and the bits after them
	if rest := len(src) % vectorSize; e.hasVectors && len(src) >= vectorSize {
		at, count, pending = encodeVectors(&e.vectors, &out[0], &src[rest], len(src)-rest)
		src = src[:rest]
	} else if rest := len(src) % group; useAssembly && len(src) >= group {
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
