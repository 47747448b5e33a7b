package compress

import (
	"encoding/binary"
	"math/bits"
	"slices"
)

// sequence is so many literals, then a match.
type sequence struct{ literals, length, distance int32 }

// sequenceReader reads the sequences of one frame, block after block.
type sequenceReader struct {
	sequences []sequence // of all blocks so far
	recent    [3]int32   // distances
	tables    [len(alphabets)]*fseTable
	own       [len(alphabets)]fseTable
}

func (r *sequenceReader) reset() {
	r.sequences, r.recent = r.sequences[:0], [3]int32{1, 4, 8}
	clear(r.tables[:])
}

// sequenceCount returns the number that a section starts with, and the rest of it.
func sequenceCount(section []byte) (count int, rest []byte) {
	switch {
	case len(section) < 3:
		return 0, nil
	case section[0] < 128:
		return int(section[0]), section[1:]
	case section[0] < 255:
		return int(section[0]-128)<<8 | int(section[1]), section[2:]
	default:
		return littleEndian(section[1:3]) + 0x7f00, section[3:]
	}
}

// readTables returns what follows a section's tables.
func (r *sequenceReader) readTables(section []byte) (rest []byte, ok bool) {
	const predefined, oneCode, described = 0, 1, 2 // the fourth keeps the table before
	if len(section) == 0 || section[0]&3 != 0 {
		return nil, false
	}
	rest, ok = section[1:], true
	for i, a := range alphabets {
		switch section[0] >> (6 - 2*i) & 3 {
		case predefined:
			r.tables[i] = &a.predefined
		case oneCode:
			r.tables[i] = &r.own[i]
			rest, ok = r.own[i].readRepeated(a, rest)
		case described:
			r.tables[i] = &r.own[i]
			rest, ok = r.own[i].readShares(a, rest)
		}
		if !ok || r.tables[i] == nil {
			return nil, false
		}
	}
	return rest, true
}

// window holds the next 57 bits or more of a stream that is read backwards.
type window uint64

// windowAt returns the bits that precede a bit of the frame. A frame's headers keep
// every stream more than 8 bytes from its start.
func windowAt(frame []byte, bit int) window {
	return window(binary.LittleEndian.Uint64(frame[(bit+7)>>3-8:]) << (-bit & 7))
}

func (w window) take(n uint8) (uint32, window) {
	return uint32(w >> 1 >> ((63 - n) & 63)), w << (n & 63)
}

// read returns the sequences of the section from start to the end of frame, if it is sound.
func (r *sequenceReader) read(frame []byte, start int) ([]sequence, bool) {
	const mask = 1<<maxStatesLog - 1
	count, stream := sequenceCount(frame[start:])
	stream, ok := r.readTables(stream)
	if !ok || count == 0 || len(stream) == 0 || stream[len(stream)-1] == 0 {
		return nil, false
	}
	floor, bit := 8*(len(frame)-len(stream)), 8*len(frame)-1-bits.LeadingZeros8(stream[len(stream)-1])
	literalTable, offsetTable, lengthTable := r.tables[forLiterals], r.tables[forOffsets], r.tables[forLengths]
	literalAt, w := windowAt(frame, bit).take(uint8(literalTable.log))
	offsetAt, w := w.take(uint8(offsetTable.log))
	lengthAt, _ := w.take(uint8(lengthTable.log))
	bit -= literalTable.log + offsetTable.log + lengthTable.log

	r.sequences = slices.Grow(r.sequences, count)[:len(r.sequences)+count]
	sequences := r.sequences[len(r.sequences)-count:]
	for i := range sequences {
		literals, offset, length := &literalTable.states[literalAt&mask], &offsetTable.states[offsetAt&mask], &lengthTable.states[lengthAt&mask]
		half := bit - int(offset.valueBits+length.valueBits)
		if half < floor {
			return nil, false
		}
		offsetExtra, w := windowAt(frame, bit).take(offset.valueBits)
		lengthExtra, _ := w.take(length.valueBits)
		literalExtra, w := windowAt(frame, half).take(literals.valueBits)
		s := &sequences[i]
		s.length, s.literals = int32(length.value+lengthExtra), int32(literals.value+literalExtra)
		s.distance = r.distance(int32(offset.value+offsetExtra), s.literals)
		if bit = half - int(literals.valueBits); i == count-1 {
			break
		}
		literalAt, w = w.take(literals.nextBits)
		lengthAt, w = w.take(length.nextBits)
		offsetAt, _ = w.take(offset.nextBits)
		literalAt, lengthAt, offsetAt = literalAt+uint32(literals.next), lengthAt+uint32(length.next), offsetAt+uint32(offset.next)
		bit -= int(literals.nextBits + length.nextBits + offset.nextBits)
	}
	return sequences, bit == floor
}

// distance resolves an offset code, of which 1 to 3 name recent distances.
func (r *sequenceReader) distance(code, literals int32) int32 {
	first, second, third := r.recent[0], r.recent[1], r.recent[2]
	named := code
	if literals == 0 {
		named++
	}
	switch {
	case code > 3:
		r.recent = [3]int32{code - 3, first, second}
	case named == 2:
		r.recent = [3]int32{second, first, third}
	case named == 3:
		r.recent = [3]int32{third, first, second}
	case named == 4:
		r.recent = [3]int32{first - 1, first, second}
	}
	return r.recent[0]
}
