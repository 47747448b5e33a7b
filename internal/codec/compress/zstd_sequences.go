package compress

import (
	"math/bits"
	"slices"
)

// Even in noise an encoder finds a few matches by chance. So few are always coded
// with the predefined tables of RFC 8878, which are the only ones known here.

// sequence is so many literals, then a match.
type sequence struct{ literals, length, distance int }

// fseState says which value a state stands for, and how to find the next state.
type fseState struct{ value, valueBits, next, nextBits int }

var (
	literalStates = newStates(6, 0,
		slices.Concat([]int{4, 3}, repeat(2, 11), repeat(1, 3), repeat(2, 9), []int{3, 2}, repeat(1, 5), repeat(-1, 4)),
		slices.Concat(repeat(0, 16), []int{1, 1, 1, 1, 2, 2, 3, 3, 4}, rising(6, 16)))
	lengthStates = newStates(6, 3,
		slices.Concat([]int{1, 4, 3}, repeat(2, 6), repeat(1, 37), repeat(-1, 7)),
		slices.Concat(repeat(0, 32), []int{1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5}, rising(7, 16)))
	offsetStates = newStates(5, 1,
		slices.Concat(repeat(1, 6), repeat(2, 3), repeat(1, 15), repeat(-1, 5)),
		rising(0, 28))
)

func repeat(value, count int) []int { return slices.Repeat([]int{value}, count) }

func rising(first, last int) (values []int) {
	for v := first; v <= last; v++ {
		values = append(values, v)
	}
	return values
}

// newStates spreads 1<<log states over codes by their shares; -1 is the least
// share. The codes stand for adjacent ranges of values, from first up.
func newStates(log, first int, shares, valueBits []int) []fseState {
	size := 1 << log
	codes, top := make([]int, size), size
	for code, share := range shares {
		if share < 0 {
			top--
			codes[top] = code
		}
	}
	values, at := []int{first}, 0
	for code, share := range shares {
		values = append(values, values[code]+1<<valueBits[code])
		for range share {
			codes[at] = code
			for again := true; again; again = at >= top {
				at = (at + size/2 + size/8 + 3) % size
			}
		}
	}
	states, seen := make([]fseState, size), make([]int, len(shares))
	for i, code := range codes {
		rank := max(shares[code], 1) + seen[code]
		seen[code]++
		n := log + 1 - bits.Len(uint(rank))
		states[i] = fseState{values[code], valueBits[code], rank<<n - size, n}
	}
	return states
}

// sequenceReader reads the sequences of one frame, block after block.
type sequenceReader struct {
	recent [3]int // distances
	stream []byte
	unread int // bits; negative once too many were taken
}

func newSequenceReader() sequenceReader { return sequenceReader{recent: [3]int{1, 4, 8}} }

func (r *sequenceReader) take(n int) int {
	if r.unread -= n; r.unread < 0 {
		return 0
	}
	return littleEndian(r.stream[r.unread/8:(r.unread+n+7)/8]) >> (r.unread % 8) & (1<<n - 1)
}

// read returns the sequences of a section, if there are under 128 and it is sound.
func (r *sequenceReader) read(section []byte) ([]sequence, bool) {
	if len(section) < 3 || section[0] >= 128 || section[1] != 0 || section[len(section)-1] == 0 {
		return nil, false
	}
	r.stream = section[2:]
	r.unread = 8*len(r.stream) - 1 - bits.LeadingZeros8(section[len(section)-1])
	literals, offset, length := literalStates[r.take(6)], offsetStates[r.take(5)], lengthStates[r.take(6)]
	sequences := make([]sequence, section[0])
	for i := range sequences {
		if i > 0 {
			literals = literalStates[literals.next+r.take(literals.nextBits)]
			length = lengthStates[length.next+r.take(length.nextBits)]
			offset = offsetStates[offset.next+r.take(offset.nextBits)]
		}
		s, code := &sequences[i], offset.value+r.take(offset.valueBits)
		s.length = length.value + r.take(length.valueBits)
		s.literals = literals.value + r.take(literals.valueBits)
		s.distance = r.distance(code, s.literals)
	}
	return sequences, r.unread == 0
}

// distance resolves an offset code, of which 1 to 3 name recent distances.
func (r *sequenceReader) distance(code, literals int) int {
	distance, replaced := code-3, len(r.recent)-1
	if code <= 3 {
		if literals == 0 {
			code++
		}
		if distance = r.recent[0] - 1; code <= 3 {
			distance, replaced = r.recent[code-1], code-1
		}
	}
	copy(r.recent[1:], r.recent[:replaced])
	r.recent[0] = distance
	return distance
}
