package zipstore

import (
	"bufio"
	"errors"
	"io"
	"math/bits"
	"slices"
)

// Deflate64 is what Windows Explorer packs large folders with. It is RFC 1951 with a
// window of 64 KiB, distance codes 30 and 31 to reach it, and 16 extra bits for length
// code 285. Go's inflaters cannot be told any of that.
const (
	methodDeflate64 = 9
	// maxRatio64 is the most that it can expand its input: 65,538 bytes from 18 bits.
	maxRatio64 = 29128

	window64                  = 64 << 10
	endOfBlock, longestMatch  = 256, 285
	maxCodeBits, fastCodeBits = 15, 10
)

var errDeflate64 = errors.New("the Deflate64 stream is corrupt")

// prefixCode is a canonical Huffman code.
type prefixCode struct {
	fast    [1 << fastCodeBits]uint16 // by the next bits: symbol<<4 | length, or 0 if it is longer
	counts  [maxCodeBits + 1]int      // of the codes of each length
	symbols []uint16                  // in the order of their codes
}

// build returns false if the lengths have more codes than there is room for.
func (c *prefixCode) build(lengths []uint8) bool {
	*c = prefixCode{symbols: c.symbols[:0]}
	code := 0
	for n := 1; n <= maxCodeBits; n++ {
		code <<= 1
		for symbol, length := range lengths {
			if int(length) != n {
				continue
			}
			if code>>n != 0 {
				return false
			}
			for i := int(bits.Reverse16(uint16(code)) >> (16 - n)); n <= fastCodeBits && i < len(c.fast); i += 1 << n {
				c.fast[i] = uint16(symbol<<4 | n)
			}
			c.symbols = append(c.symbols, uint16(symbol))
			c.counts[n]++
			code++
		}
	}
	return true
}

// inflater64 reads a Deflate64 stream. Its first error stays, and whatever is decoded
// after it is dropped.
type inflater64 struct {
	in    *bufio.Reader
	inErr error // why in gave no more
	bits  uint64
	held  int // of bits

	literals, distances prefixCode
	inBlock, lastBlock  bool

	out   []byte // the window, and then what was not yet read
	given int    // of out
	err   error
}

func newInflater64(r io.Reader) io.ReadCloser {
	return io.NopCloser(&inflater64{in: bufio.NewReader(r)})
}

func (f *inflater64) Read(p []byte) (int, error) {
	for f.given == len(f.out) && f.err == nil {
		if len(f.out) > 4*window64 {
			f.out = append(f.out[:0], f.out[len(f.out)-window64:]...)
			f.given = window64
		}
		switch {
		case f.inBlock:
			f.decodeSymbols()
		case f.lastBlock:
			f.err = io.EOF
		default:
			f.startBlock()
		}
	}
	if f.err != nil {
		return 0, f.err
	}
	n := copy(p, f.out[f.given:])
	f.given += n
	return n, nil
}

func (f *inflater64) check(ok bool) bool {
	if !ok && f.err == nil {
		f.err = errDeflate64
	}
	return f.err == nil
}

// peek returns the next 16 bits or more, with zeros past the end of the input.
func (f *inflater64) peek() uint64 {
	for f.held < 16 && f.inErr == nil {
		var b byte
		if b, f.inErr = f.in.ReadByte(); f.inErr == nil {
			f.bits, f.held = f.bits|uint64(b)<<f.held, f.held+8
		}
	}
	return f.bits
}

// take consumes a number of up to 16 bits.
func (f *inflater64) take(n int) int {
	v := int(f.peek() & (1<<n - 1))
	if n > f.held && f.err == nil {
		if f.err = f.inErr; errors.Is(f.err, io.EOF) {
			f.err = io.ErrUnexpectedEOF
		}
	}
	f.bits, f.held = f.bits>>n, max(f.held-n, 0)
	return v
}

func (f *inflater64) symbol(c *prefixCode) int {
	if entry := int(c.fast[f.peek()%(1<<fastCodeBits)]); entry != 0 {
		f.take(entry & 15)
		return entry >> 4
	}
	rank, shorter := 0, 0 // among the codes of one length, and the number of those before them
	for _, count := range c.counts[1:] {
		if rank = rank<<1 | f.take(1); rank < count {
			return int(c.symbols[shorter+rank])
		}
		rank, shorter = rank-count, shorter+count
	}
	f.check(false)
	return 0
}

var fixedLengths = slices.Concat(slices.Repeat([]uint8{8}, 144), slices.Repeat([]uint8{9}, 112),
	slices.Repeat([]uint8{7}, 24), slices.Repeat([]uint8{8}, 8), slices.Repeat([]uint8{5}, 32))

func (f *inflater64) startBlock() {
	const stored, fixed, dynamic = 0, 1, 2
	f.lastBlock = f.take(1) == 1
	switch f.take(2) {
	case stored:
		f.take(f.held % 8)
		size := f.take(16)
		for f.check(size^f.take(16) == 0xffff); size > 0 && f.err == nil; size-- {
			f.out = append(f.out, byte(f.take(8)))
		}
	case fixed:
		f.setCodes(fixedLengths, 288)
	case dynamic:
		literals, distances := 257+f.take(5), 1+f.take(5)
		if lengths := f.readLengths(literals + distances); f.check(len(lengths) == literals+distances) {
			f.setCodes(lengths, literals)
		}
	default:
		f.check(false)
	}
}

func (f *inflater64) setCodes(lengths []uint8, literals int) {
	f.inBlock = f.check(f.literals.build(lengths[:literals]) && f.distances.build(lengths[literals:]))
}

// readLengths reads the code lengths of a dynamic block, until it has count or more.
func (f *inflater64) readLengths(count int) (lengths []uint8) {
	order := [...]int{16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15}
	var own [len(order)]uint8
	for _, symbol := range order[:4+f.take(4)] {
		own[symbol] = uint8(f.take(3))
	}
	var code prefixCode
	for f.check(code.build(own[:])); len(lengths) < count && f.err == nil; {
		switch symbol := f.symbol(&code); {
		case symbol < 16:
			lengths = append(lengths, uint8(symbol))
		case symbol == 17:
			lengths = append(lengths, make([]uint8, 3+f.take(3))...)
		case symbol == 18:
			lengths = append(lengths, make([]uint8, 11+f.take(7))...)
		case f.check(len(lengths) > 0):
			lengths = append(lengths, slices.Repeat(lengths[len(lengths)-1:], 3+f.take(2))...)
		}
	}
	return lengths
}

// decodeSymbols adds about a window to the output, or the rest of the block.
func (f *inflater64) decodeSymbols() {
	for f.inBlock && len(f.out)-f.given < window64 && f.err == nil {
		switch symbol := f.symbol(&f.literals); {
		case symbol < endOfBlock:
			f.out = append(f.out, byte(symbol))
		case symbol == endOfBlock:
			f.inBlock = false
		case symbol == longestMatch:
			f.copyMatch(3 + f.take(16))
		case f.check(symbol < longestMatch):
			f.copyMatch(3 + f.scaled(symbol-endOfBlock-1, 4))
		}
	}
}

// scaled reads the number of a length or distance symbol. Each group of symbols but the
// first two has one more extra bit than the group before.
func (f *inflater64) scaled(symbol, group int) int {
	if symbol < group {
		return symbol
	}
	extra := symbol/group - 1
	return (group+symbol%group)<<extra + f.take(extra)
}

func (f *inflater64) copyMatch(length int) {
	from := len(f.out) - 1 - f.scaled(f.symbol(&f.distances), 2)
	if !f.check(from >= 0) {
		return
	}
	for end := len(f.out) + length; len(f.out) < end; {
		f.out = append(f.out, f.out[from:min(len(f.out), from+end-len(f.out))]...)
	}
}
