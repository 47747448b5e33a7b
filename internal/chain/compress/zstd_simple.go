package compress

import (
	"encoding/binary"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
	"github.com/klauspost/compress/huff0"

	"github.com/zarrfs/zarrfs/internal/chain/buffers"
	"github.com/zarrfs/zarrfs/internal/chain/huffman"
)

// A simple frame has few sequences for its size: it is noise, or long runs such as
// the high planes of shuffled integers. Arrays are full of both, and the general
// decoder is slow at both. It decodes four Huffman streams at a time, and fills a
// run byte by byte.

const (
	// minSimpleBlock is the least average size of a block, and maxSequences the most
	// in a frame. They bound the lists below.
	minSimpleBlock = 8 << 10
	maxSequences   = 1 << 17
	// sequenceCost is how many bytes of runs repay our slower reading of one sequence.
	sequenceCost = 24
	// patience is how many bytes of other frames make up for losing one.
	patience = 256
	// maxCredit is about a millisecond.
	maxCredit = 1 << 20
)

// runCredit is what decoding frames with sequences here has gained lately, in bytes of
// runs. Whether a frame's matches are runs shows only once they have been read. So after
// a loss the general decoder gets such frames, until the loss is about a percent of their
// cost. BenchmarkZstdDecode has both kinds.
var runCredit atomic.Int64

// simpleDecoder first gives each block its range of dst and puts its literals at
// the end of that. Matches are made once all literals are there, front to back.
type simpleDecoder struct {
	dst, src []byte
	frame    zstdFrame
	filled   int
	reader   sequenceReader
	coded    []huffman.Block
	single   []bool // for each of coded, whether it is one stream
	matched  []matchedBlock
	table    huff0.Scratch
}

type matchedBlock struct {
	start, literalsStart int
	sequencesEnd         int // in the reader's list
}

var simpleDecoders buffers.Pool[simpleDecoder]

// decodeSimple decodes a sound, simple frame that fills dst. For any other it
// returns false, and leaves the verdict to the general decoder.
func decodeSimple(dst, src []byte, credit *atomic.Int64) bool {
	if len(dst) < minNoiseSize {
		return false
	}
	sequences, inRuns, fourStreams := 0, len(dst), true
	f, ok := walkFrame(src, func(b zstdBlock) {
		count, _ := sequenceCount(src[b.end:b.next])
		sequences += count
		if b.kind != typeRLE {
			inRuns -= b.size
		}
		fourStreams = fourStreams && (b.kind < typeCompressed || b.fourStreams)
	})
	if !ok || !f.isExactly(src, len(dst)) || f.blocks > len(dst)/minSimpleBlock || sequences > maxSequences {
		return false
	}
	noise := inRuns <= len(dst)/64
	if !noise && inRuns < sequenceCost*sequences {
		return false
	}
	if !noise && credit.Load() < 0 {
		credit.Add(int64(len(dst) / patience))
		return false
	}
	d := simpleDecoders.Get()
	defer d.release()
	d.dst, d.src, d.frame = dst, src, f
	d.reader.reset()
	walkFrame(src, func(b zstdBlock) { ok = ok && d.place(b) })
	if !ok || d.filled != len(dst) {
		return false
	}
	// Package huffman wins only with two blocks at a time.
	paired := noise && fourStreams && len(d.coded) > 1 && huffman.Decode(src, d.coded)
	if !paired && !d.decodeLiterals() {
		return false
	}
	if gain := d.makeMatches() - sequenceCost*sequences; !noise && credit.Add(int64(gain)) > maxCredit {
		credit.Store(maxCredit)
	}
	return !f.HasCheckSum || uint32(xxhash.Sum64(dst)) == binary.LittleEndian.Uint32(src[f.blocksEnd:])
}

func (d *simpleDecoder) release() {
	clear(d.coded)
	d.dst, d.src, d.filled = nil, nil, 0
	d.coded, d.single, d.matched = d.coded[:0], d.single[:0], d.matched[:0]
	simpleDecoders.Put(d)
}

func (d *simpleDecoder) place(b zstdBlock) bool {
	start := d.filled
	if b.hasSequences && !d.placeMatches(b) {
		return false
	}
	if d.filled+b.size > len(d.dst) || d.filled+b.size-start > d.frame.blockLimit() {
		return false
	}
	out := d.dst[d.filled:][:b.size]
	d.filled += b.size
	switch b.kind {
	case typeRaw:
		copy(out, d.src[b.start:b.end])
	case typeRLE:
		copyMatch(out, copy(out, d.src[b.start:b.end]), 1)
	default:
		d.coded = append(d.coded, huffman.Block{Start: b.start, End: b.end, Treeless: b.kind == typeTreeless, Dst: out})
		d.single = append(d.single, !b.fourStreams)
	}
	return true
}

func (d *simpleDecoder) placeMatches(b zstdBlock) bool {
	sequences, ok := d.reader.read(d.src[:b.next], b.end)
	start, literals, window := d.filled, 0, d.frame.window()
	for _, s := range sequences {
		literals += int(s.literals)
		ok = ok && s.distance > 0 && int(s.distance) <= min(d.filled+literals, window)
		d.filled += int(s.length)
	}
	d.matched = append(d.matched, matchedBlock{start, d.filled, len(d.reader.sequences)})
	return ok && literals <= b.size
}

func (d *simpleDecoder) decodeLiterals() bool {
	for i, b := range d.coded {
		streams, out := d.src[b.Start:b.End], b.Dst[:0:len(b.Dst)]
		var err error
		if !b.Treeless {
			_, streams, err = huff0.ReadTable(streams, &d.table)
		}
		if err != nil || b.Treeless && i == 0 || len(b.Dst) == 0 {
			return false
		}
		if d.single[i] {
			out, err = d.table.Decoder().Decompress1X(out, streams)
		} else {
			out, err = d.table.Decoder().Decompress4X(out, streams)
		}
		if err != nil || len(out) != len(b.Dst) || &out[0] != &b.Dst[0] {
			return false
		}
	}
	return true
}

// makeMatches returns how many of their bytes are runs.
func (d *simpleDecoder) makeMatches() (inRuns int) {
	const wordSize = 32
	type word = [wordSize]byte
	dst, done := d.dst, 0
	for _, b := range d.matched {
		at, from := b.start, b.literalsStart
		for _, s := range d.reader.sequences[done:b.sequencesEnd] {
			literals, length, distance := int(s.literals), int(s.length), int(s.distance)
			// Short copies go as one word while that cannot reach the unread literals.
			roomy := from-at >= wordSize && from+literals+wordSize <= len(dst)
			if roomy && literals <= wordSize {
				*(*word)(dst[at:]) = *(*word)(dst[from:])
			} else {
				copy(dst[at:], dst[from:from+literals])
			}
			if at, from = at+literals, from+literals; roomy && length <= min(wordSize, distance) {
				match := *(*word)(dst[at-distance:])
				*(*word)(dst[at:]) = match
			} else {
				copyMatch(dst[:at+length], at, distance)
			}
			if distance < min(length, wordSize) {
				// The general decoder is slowest at repeating one byte, and we at starting on more.
				inRuns += (length - min(distance-1, 1)*wordSize) / min(distance, 2)
			}
			at += length
		}
		done = b.sequencesEnd
	}
	return inRuns
}
