package compress

import (
	"encoding/binary"
	"errors"

	"github.com/zarrfs/zarrfs/internal/chain/buffers"
)

// A BloscLZ token opens with a control byte: a length in its top three bits, zero
// for literals, and below it their count or the high part of a distance.
const (
	lzMaxLiterals = 32
	lzLongMatch   = 7       // as a length: more length bytes follow
	lzFar         = 1 << 13 // as a distance: two more bytes add to it
	lzMaxDistance = lzFar + 1<<16 - 1
	lzMarker      = 1 << 5 // in the first control byte, which is always literals
	lzTail        = 12     // final bytes kept literal: c-blosc rejects a closing match
	lzHashBits    = 14
)

var lzTables buffers.Pool[[1 << lzHashBits]int32]

// DecodeBloscLZ decodes a BloscLZ stream.
func DecodeBloscLZ(dst, src []byte) (int, error) {
	n := 0
	for at := 0; at < len(src); {
		control := int(src[at])
		if at == 0 {
			control &= lzMaxLiterals - 1
		}
		at++
		length, distance := control+1, 0
		if control >= lzMaxLiterals {
			length, distance, at = readMatch(src, at, control)
		} else {
			at += length
		}
		switch {
		case at > len(src):
			return 0, errTruncated
		case length > len(dst)-n:
			return 0, ErrTooLong
		case distance > n:
			return 0, errors.New("BloscLZ match starts before the data")
		case distance == 0:
			n += copy(dst[n:], src[at-length:at])
		default:
			copyMatch(dst[:n+length], n, distance)
			n += length
		}
	}
	return n, nil
}

// readMatch reads what follows a match's control byte. If src ends first, next
// is beyond it.
func readMatch(src []byte, at, control int) (length, distance, next int) {
	take := func() int {
		if at++; at > len(src) {
			return 0
		}
		return int(src[at-1])
	}
	length = control>>5 + 2
	for more := control>>5 == lzLongMatch; more; {
		b := take()
		length, more = length+b, b == 255
	}
	if distance = control&31<<8 + take() + 1; distance == lzFar {
		distance += take() << 8
		distance += take()
	}
	return length, distance, at
}

// EncodeBloscLZ appends a BloscLZ stream. It is greedy, and strides faster the
// longer it finds nothing.
func EncodeBloscLZ(dst, src []byte) []byte {
	table := lzTables.Get()
	defer lzTables.Put(table)
	clear(table[:])
	start, done, limit := len(dst), 0, len(src)-lzTail
	for at := 1; at+4 <= limit; {
		word := binary.LittleEndian.Uint32(src[at:])
		slot := &table[word*0x9e3779b1>>(32-lzHashBits)]
		from := int(*slot)
		*slot = int32(at)
		length := 0
		if at-from <= lzMaxDistance && binary.LittleEndian.Uint32(src[from:]) == word {
			for length = 4; at+length < limit && src[from+length] == src[at+length]; {
				length++
			}
		}
		if length == 0 || at-from >= lzFar && length < 6 {
			at += 1 + (at-done)>>6
			continue
		}
		dst = appendMatch(appendLiterals(dst, src[done:at]), length, at-from)
		at += length
		done = at
	}
	if dst = appendLiterals(dst, src[done:]); len(dst) > start {
		dst[start] |= lzMarker
	}
	return dst
}

func appendLiterals(dst, literals []byte) []byte {
	for len(literals) > 0 {
		n := min(len(literals), lzMaxLiterals)
		dst = append(append(dst, byte(n-1)), literals[:n]...)
		literals = literals[n:]
	}
	return dst
}

func appendMatch(dst []byte, length, distance int) []byte {
	near := min(distance, lzFar) - 1
	dst = append(dst, byte(min(length-2, lzLongMatch)<<5|near>>8))
	for rest := length - 2 - lzLongMatch; rest >= 0; rest -= 255 {
		dst = append(dst, byte(min(rest, 255)))
	}
	dst = append(dst, byte(near))
	if distance >= lzFar {
		dst = binary.BigEndian.AppendUint16(dst, uint16(distance-lzFar))
	}
	return dst
}
