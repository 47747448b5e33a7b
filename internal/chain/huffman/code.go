// Package huffman codes zstd's literals: a table, then four bit streams.
//
// Noisy numbers have no matches, so their frames are nothing but literals, and
// these loops are all that reading and writing them costs. They exist for speed
// alone (see BenchmarkChunk/seed in package chain): tables are left to the
// general library, as are the literals of any other frame.
package huffman

const (
	maxBits   = 11
	streams   = 4
	group     = 5                 // codes that always fit in 64 bits, beside the 7 of a broken byte
	jumpsSize = 2 * (streams - 1) // the lengths of all streams but the last
)

// assign returns each symbol's code, padded with zeros to maxBits. zstd numbers
// the longest codes first, and those of one length by symbol.
func assign(lengths *[256]uint8) (codes [256]uint16) {
	var next [maxBits + 1]uint16
	for _, n := range lengths {
		if n > 0 {
			next[n-1] += 1 << (maxBits - n)
		}
	}
	for n := maxBits - 1; n >= 0; n-- {
		next[n] += next[n+1]
	}
	for symbol, n := range lengths {
		codes[symbol] = next[n]
		next[n] += 1 << (maxBits - n)
	}
	return codes
}

// segment returns the bytes that stream i codes.
func segment(data []byte, i int) []byte {
	size := (len(data) + streams - 1) / streams
	return data[min(i*size, len(data)):min((i+1)*size, len(data))]
}
