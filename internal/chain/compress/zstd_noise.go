package compress

import (
	"encoding/binary"
	"slices"

	"github.com/zarrfs/zarrfs/internal/chain/buffers"
	"github.com/zarrfs/zarrfs/internal/chain/huffman"
)

// Noise, here, is data without repeats, such as measured or random floats. Its
// frames are nearly all literals, and package huffman is fast at those.

const (
	minNoiseSize = 64 << 10
	// The probe notes every probeStride-th position, and once in each probePeriod
	// looks up that many in a row, which must meet any repeat that covers them.
	probeStride = 61
	probePeriod = 67 * probeStride
	probeBytes  = 5
	probeBits   = 15

	blockWindow = 7 << 3 // the descriptor of a window of maxBlockSize
)

var (
	probeTables   buffers.Pool[[1 << probeBits]uint32]
	noiseEncoders buffers.Pool[huffman.Encoder]
)

// probe samples data for repeats.
type probe struct {
	table        *[1 << probeBits]uint32
	next, paidAt int // where the hits so far are forgiven
}

// passes goes on up to about end, and reports whether it still finds next to none.
// One hit stands for about 3% of a block, and chance alone gives one now and then.
// One that lacks a sixth byte counts a quarter: random floats have some, noisy integers many.
func (p *probe) passes(src []byte, end int) bool {
	table := p.table
	locate := func(at int) (slot *uint32, mark uint32) {
		word := binary.LittleEndian.Uint64(src[at:])
		h := word << (64 - 8*probeBytes) * 0x9e3779b97f4a7c15
		return &table[h>>(64-probeBits)], uint32(h>>25|1)<<8 | uint32(byte(word>>(8*probeBytes)))
	}
	for ; p.next < end && p.next+probePeriod+8 <= len(src); p.next += probePeriod {
		run := p.next + probePeriod - probeStride
		for at := p.next; at <= run; at += probeStride {
			slot, mark := locate(at)
			*slot = mark
		}
		for at := run + 1; at <= run+probeStride; at++ {
			if slot, mark := locate(at); *slot>>8 == mark>>8 {
				cost := maxBlockSize / 4
				if *slot == mark {
					cost = maxBlockSize
				}
				if p.paidAt = max(p.paidAt, at) + cost; p.paidAt-at > maxBlockSize {
					return false
				}
			}
		}
	}
	return true
}

// appendIfNoise returns dst as it was, and false, if src has repeats. It probes each
// block just before coding it, so that the block comes from memory only once.
func appendIfNoise(dst, src []byte, checksum bool) ([]byte, bool) {
	if len(src) < minNoiseSize {
		return dst, false
	}
	p := probe{table: probeTables.Get()}
	defer probeTables.Put(p.table)
	clear(p.table[:])
	return appendNoise(dst, src, checksum, p.passes)
}

// appendNoise appends a frame of Huffman-coded or raw blocks, unless goOn refuses
// the end of one.
func appendNoise(dst, src []byte, checksum bool, goOn func(src []byte, end int) bool) ([]byte, bool) {
	start := len(dst)
	const sectionHeaderSize, widestFormat = 5, 3
	e := noiseEncoders.Get()
	defer noiseEncoders.Put(e)
	e.Reset()
	// Room for raw blocks. Asking for the coder's worst case as well would move
	// every chunk out of the buffer that its caller sized for it.
	dst = slices.Grow(dst, len(src)+len(src)>>10+64)
	dst = appendFrameHeader(dst, []byte{blockWindow}, len(src), checksum)
	for at := 0; at < len(src); at += maxBlockSize {
		block, head := src[at:min(at+maxBlockSize, len(src))], len(dst)
		if !goOn(src, at+len(block)) {
			return dst[:start], false
		}
		body, kind := head+blockHeaderSize, typeCompressed
		var ok bool
		if dst, ok = e.Append(dst[:body+sectionHeaderSize], block); ok {
			coded := len(dst) - body - sectionHeaderSize
			putLittleEndian(dst[body:body+sectionHeaderSize], typeCompressed|widestFormat<<2|len(block)<<4|coded<<22)
			dst = append(dst, 0) // no sequences
		} else {
			dst, kind = append(dst[:body], block...), typeRaw
		}
		header := (len(dst)-body)<<3 | kind<<1
		if at+len(block) == len(src) {
			header |= 1
		}
		putLittleEndian(dst[head:body], header)
	}
	return appendFrameEnd(dst, src, checksum), true
}

func putLittleEndian(b []byte, n int) {
	for i := range b {
		b[i] = byte(n >> (8 * i))
	}
}
