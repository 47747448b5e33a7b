package compress

import (
	"math/bits"
	"slices"
)

// The tables that a zstd block's sequences are coded with (RFC 8878, 4.1).

const maxStatesLog = 9

// fseState says which values a state stands for, and how to find the next state.
type fseState struct {
	value               uint32
	next                uint16
	valueBits, nextBits uint8
}

// fseTable has 1<<log states.
type fseTable struct {
	log    int
	states [1 << maxStatesLog]fseState
}

// alphabet is the codes of one of a sequence's three numbers. They stand for
// adjacent ranges of values.
type alphabet struct {
	maxLog     int
	codes      []fseState // with no next state
	predefined fseTable
}

// In the order in which a block describes their tables.
var alphabets = [...]*alphabet{
	forLiterals: newAlphabet(9, 0, slices.Concat(repeat(0, 16), []int{1, 1, 1, 1, 2, 2, 3, 3, 4}, rising(6, 16)),
		6, slices.Concat([]int{4, 3}, repeat(2, 11), repeat(1, 3), repeat(2, 9), []int{3, 2}, repeat(1, 5), repeat(-1, 4))),
	forOffsets: newAlphabet(8, 1, rising(0, 30),
		5, slices.Concat(repeat(1, 6), repeat(2, 3), repeat(1, 15), repeat(-1, 5))),
	forLengths: newAlphabet(9, 3, slices.Concat(repeat(0, 32), []int{1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5}, rising(7, 16)),
		6, slices.Concat([]int{1, 4, 3}, repeat(2, 6), repeat(1, 37), repeat(-1, 7))),
}

const (
	forLiterals = iota
	forOffsets
	forLengths

	maxCodes = 53
)

func repeat(value, count int) []int { return slices.Repeat([]int{value}, count) }

func rising(first, last int) (values []int) {
	for v := first; v <= last; v++ {
		values = append(values, v)
	}
	return values
}

func newAlphabet(maxLog int, first uint32, valueBits []int, log int, shares []int) *alphabet {
	a := &alphabet{maxLog: maxLog}
	for _, n := range valueBits {
		a.codes = append(a.codes, fseState{value: first, valueBits: uint8(n)})
		first += 1 << n
	}
	a.predefined.spread(a, log, shares)
	return a
}

// spread divides the states among the codes by their shares, which add up to
// 1<<log. The least share, -1, counts as 1.
func (t *fseTable) spread(a *alphabet, log int, shares []int) {
	var codes [1 << maxStatesLog]uint8
	var ranks [maxCodes]uint
	size := 1 << log
	top, at := size, 0
	for code, share := range shares {
		if ranks[code] = uint(max(share, 1)); share < 0 {
			top--
			codes[top] = uint8(code)
		}
	}
	for code, share := range shares {
		for range share {
			codes[at] = uint8(code)
			for again := true; again; again = at >= top {
				at = (at + size/2 + size/8 + 3) & (size - 1)
			}
		}
	}
	t.log = log
	for i, code := range codes[:size] {
		n := log + 1 - bits.Len(ranks[code])
		state := a.codes[code]
		state.next, state.nextBits = uint16(int(ranks[code])<<n-size), uint8(n)
		t.states[i] = state
		ranks[code]++
	}
}

// readRepeated makes the table of a single code, and returns what follows that.
func (t *fseTable) readRepeated(a *alphabet, src []byte) (rest []byte, ok bool) {
	if len(src) == 0 || int(src[0]) >= len(a.codes) {
		return nil, false
	}
	t.log, t.states[0] = 0, a.codes[src[0]]
	return src[1:], true
}

// readShares makes the table that src describes, and returns what follows that.
func (t *fseTable) readShares(a *alphabet, src []byte) (rest []byte, ok bool) {
	used := 0 // bits; those past the end read as zeros
	take := func(n int) int {
		value := littleEndian(src[min(used/8, len(src)):min(used/8+3, len(src))]) >> (used % 8) & (1<<n - 1)
		used += n
		return value
	}
	log := 5 + take(4)
	if log > a.maxLog {
		return nil, false
	}
	shares := make([]int, 0, maxCodes+3)
	for left := 1 << log; left > 0; {
		// The lowest values take a bit less, as far as the range leaves room.
		width := bits.Len(uint(left + 1))
		short := 1<<width - 2 - left
		value := take(width - 1)
		if value >= short && take(1) == 1 {
			value += 1<<(width-1) - short
		}
		shares, left = append(shares, value-1), left-max(value-1, 1-value)
		for zeros := 3; value == 1 && zeros == 3 && len(shares) <= len(a.codes); {
			zeros = take(2)
			shares = append(shares, []int{0, 0, 0}[:zeros]...)
		}
		if len(shares) > len(a.codes) || used > 8*len(src) {
			return nil, false
		}
	}
	if len(shares) < 2 {
		return nil, false
	}
	t.spread(a, log, shares)
	return src[(used+7)/8:], true
}
