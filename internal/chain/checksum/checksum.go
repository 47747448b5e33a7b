// Package checksum has the sums of numcodecs and HDF5 that the standard library lacks.
package checksum

import (
	"encoding/binary"
	"math/bits"
)

// Fletcher32 is HDF5's variant: its words are big-endian, and it folds carries
// rather than reducing modulo 65535.
func Fletcher32(data []byte) uint32 {
	const wordsPerFold = 360
	var low, high uint32
	fold := func() { low, high = low&0xffff+low>>16, high&0xffff+high>>16 }
	for len(data) >= 2 {
		n := 2 * min(len(data)/2, wordsPerFold)
		for i := 0; i < n; i += 2 {
			low += uint32(binary.BigEndian.Uint16(data[i:]))
			high += low
		}
		data = data[n:]
		fold()
	}
	if len(data) == 1 {
		low += uint32(data[0]) << 8
		high += low
		fold()
	}
	fold()
	return high<<16 | low
}

// Lookup3 is Bob Jenkins's hashlittle. With a seed of zero it is HDF5's checksum, and
// its hash of names.
func Lookup3(data []byte, seed uint32) uint32 {
	a := 0xdeadbeef + uint32(len(data)) + seed
	b, c := a, a
	if len(data) == 0 {
		return c
	}
	absorb := func(block []byte) {
		a += binary.LittleEndian.Uint32(block)
		b += binary.LittleEndian.Uint32(block[4:])
		c += binary.LittleEndian.Uint32(block[8:])
	}
	// Each step of both mixers treats the three words alike, so they take turns.
	for ; len(data) > 12; data = data[12:] {
		absorb(data)
		for _, turn := range [...]int{4, 6, 8, 16, 19, 4} {
			a, b, c = b, c+b, (a-c)^bits.RotateLeft32(c, turn)
		}
	}
	var last [12]byte
	copy(last[:], data)
	absorb(last[:])
	for _, turn := range [...]int{14, 11, 25, 16, 4, 14, 24} {
		a, b, c = b, (c^b)-bits.RotateLeft32(b, turn), a
	}
	return b
}
