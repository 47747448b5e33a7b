package compress

import (
	"encoding/binary"

	"github.com/cespare/xxhash/v2"

	"github.com/zarrfs/zarrfs/internal/codec/huffman"
)

// minNoiseBlock is the least average size of a block. It bounds the lists below.
const minNoiseBlock = 16 << 10

// noiseDecoder first gives each block its range of dst and puts its literals at
// the end of that. Matches are made once all literals are there, front to back.
type noiseDecoder struct {
	dst, src []byte
	frame    zstdFrame
	reader   sequenceReader
	filled   int
	coded    []huffman.Block
	matched  []matchedBlock
}

type matchedBlock struct {
	start, literalsStart int
	sequences            []sequence
}

// decodeNoise decodes a sound frame that is nearly all literals and fills dst. For
// any other it returns false, and leaves the verdict to the general decoder.
func decodeNoise(dst, src []byte) bool {
	if len(dst) < minNoiseSize {
		return false
	}
	f, ok := walkFrame(src, nil)
	if !ok || !f.isExactly(src, len(dst)) || f.minSize < len(dst)-len(dst)/64 || f.blocks > len(dst)/minNoiseBlock {
		return false
	}
	d := noiseDecoder{dst: dst, src: src, frame: f, reader: newSequenceReader(), coded: make([]huffman.Block, 0, f.blocks)}
	walkFrame(src, func(b zstdBlock) { ok = ok && d.place(b) })
	if !ok || d.filled != len(dst) || !huffman.Decode(src, d.coded) {
		return false
	}
	for _, b := range d.matched {
		at, from := b.start, b.literalsStart
		for _, s := range b.sequences {
			at += copy(dst[at:], dst[from:from+s.literals])
			copyMatch(dst[:at+s.length], at, s.distance)
			at, from = at+s.length, from+s.literals
		}
	}
	return !f.HasCheckSum || uint32(xxhash.Sum64(dst)) == binary.LittleEndian.Uint32(src[f.blocksEnd:])
}

func (d *noiseDecoder) place(b zstdBlock) bool {
	start := d.filled
	if b.sequences != nil && !d.placeMatches(b) {
		return false
	}
	if d.filled+b.size > len(d.dst) || d.filled+b.size-start > d.frame.blockLimit() {
		return false
	}
	out := d.dst[d.filled:][:b.size]
	d.filled += b.size
	if b.kind == typeRaw {
		copy(out, d.src[b.start:b.end])
		return true
	}
	d.coded = append(d.coded, huffman.Block{Start: b.start, End: b.end, Treeless: b.kind == typeTreeless, Dst: out})
	return b.fourStreams
}

func (d *noiseDecoder) placeMatches(b zstdBlock) bool {
	sequences, ok := d.reader.read(b.sequences)
	start, literals := d.filled, 0
	for _, s := range sequences {
		literals += s.literals
		ok = ok && s.distance > 0 && s.distance <= min(d.filled+literals, d.frame.window())
		d.filled += s.length
	}
	d.matched = append(d.matched, matchedBlock{start, d.filled, sequences})
	return ok && literals <= b.size
}
