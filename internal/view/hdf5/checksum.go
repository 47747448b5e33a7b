package hdf5

import (
	"encoding/binary"
	"math/bits"
)

// lookup3 is Bob Jenkins's hashlittle with a seed of zero: HDF5's checksum, and
// its hash of names.
func lookup3(data []byte) uint32 {
	seed := 0xdeadbeef + uint32(len(data))
	state := [3]uint32{seed, seed, seed}
	for len(data) > 0 {
		var block [12]byte
		data = data[copy(block[:], data):]
		for i := range state {
			state[i] += binary.LittleEndian.Uint32(block[4*i:])
		}
		if len(data) > 0 {
			mix(&state)
		} else {
			finalMix(&state)
		}
	}
	return state[2]
}

func mix(s *[3]uint32) {
	a, b, c := &s[0], &s[1], &s[2]
	for _, turn := range [...]int{4, 6, 8, 16, 19, 4} {
		*a = (*a - *c) ^ bits.RotateLeft32(*c, turn)
		*c += *b
		a, b, c = b, c, a
	}
}

func finalMix(s *[3]uint32) {
	a, b, c := &s[0], &s[1], &s[2]
	for _, turn := range [...]int{14, 11, 25, 16, 4, 14, 24} {
		*c = (*c ^ *b) - bits.RotateLeft32(*b, turn)
		a, b, c = b, c, a
	}
}
