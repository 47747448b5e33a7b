package compress

import (
	"encoding/binary"
	"errors"

	"github.com/cespare/xxhash/v2"
	"github.com/klauspost/compress/zstd"
)

// The framing of RFC 8878.
const (
	zstdMagic = 0xfd2fb528

	flagFourByteSize  = 2 << 6
	flagSingleSegment = 1 << 5
	flagChecksum      = 1 << 2
	windowOffset      = 5 // of the window descriptor, unless there is a single segment

	blockHeaderSize = 3
	maxBlockSize    = 128 << 10

	// Both blocks and their literals have these types.
	typeRaw        = 0
	typeRLE        = 1
	typeCompressed = 2
	typeTreeless   = 3 // of literals only
)

// zstdFrame is what a frame's headers say, with nothing decoded.
type zstdFrame struct {
	zstd.Header
	blocks           int
	blocksEnd, end   int
	minSize, maxSize int // of the decoded bytes
}

func (f zstdFrame) window() int {
	if f.SingleSegment {
		return int(min(max(f.FrameContentSize, zstd.MinWindowSize), maxZstdWindow))
	}
	return int(f.WindowSize)
}

func (f zstdFrame) blockLimit() int { return min(f.window(), maxBlockSize) }

// zstdBlock describes the literals of a block. A raw or RLE block is nothing else.
type zstdBlock struct {
	kind         int
	start, end   int // within the frame, after their header
	size         int // decoded
	fourStreams  bool
	hasSequences bool
	next         int // the block's end; its sequences lie between end and this
}

// walkFrame reads every header of the frame at the start of src. visit may be nil.
func walkFrame(src []byte, visit func(zstdBlock)) (f zstdFrame, ok bool) {
	if f.Decode(src) != nil || f.Skippable || f.DictionaryID != 0 || f.WindowSize > maxZstdWindow {
		return f, false
	}
	at, limit := f.HeaderSize, f.blockLimit()
	for last := false; !last; f.blocks++ {
		if len(src)-at < blockHeaderSize {
			return f, false
		}
		last = src[at]&1 != 0
		b, ok := readBlock(src, at, limit)
		if !ok {
			return f, false
		}
		at = b.next
		f.minSize, f.maxSize = f.minSize+b.size, f.maxSize+b.size
		if b.hasSequences {
			f.maxSize += limit - b.size
		}
		if visit != nil {
			visit(b)
		}
	}
	f.blocksEnd, f.end = at, at
	if f.HasCheckSum {
		f.end += 4
	}
	return f, f.end <= len(src)
}

func readBlock(src []byte, at, limit int) (b zstdBlock, ok bool) {
	header, start := littleEndian(src[at:at+blockHeaderSize]), at+blockHeaderSize
	b = zstdBlock{kind: header >> 1 & 3, size: header >> 3, start: start, end: start + header>>3}
	if b.kind == typeRLE {
		b.end = start + 1
	}
	next := b.end
	if b.next = next; b.kind > typeCompressed || b.size > limit || next > len(src) {
		return b, false
	}
	if b.kind != typeCompressed {
		return b, true
	}
	// The count of sequences follows the literals, and a count of zero ends the block.
	if b = readLiterals(src[:next], start); b.end >= next || b.size > limit {
		return b, false
	}
	b.next, b.hasSequences = next, src[b.end] != 0
	return b, b.hasSequences == (b.end+1 < next)
}

func readLiterals(src []byte, at int) zstdBlock {
	header := littleEndian(src[at:min(len(src), at+5)])
	b, format := zstdBlock{kind: header & 3}, header>>2&3
	if b.kind >= typeCompressed {
		width := [...]int{10, 10, 14, 18}[format]
		b.size, b.start, b.fourStreams = header>>4&(1<<width-1), at+(4+2*width)/8, format > 0
		b.end = b.start + header>>(4+width)&(1<<width-1)
		return b
	}
	b.size, b.start = header>>3&31, at+1
	if format&1 != 0 {
		length := 2 + format>>1
		b.size, b.start = header&(1<<(8*length)-1)>>4, at+length
	}
	if b.end = b.start + b.size; b.kind == typeRLE {
		b.end = b.start + 1
	}
	return b
}

// isExactly reports whether the frame is all of src, and may decode to size bytes.
func (f zstdFrame) isExactly(src []byte, size int) bool {
	return f.end == len(src) && f.minSize <= size && size <= f.maxSize && (!f.HasFCS || f.FrameContentSize == uint64(size))
}

func littleEndian(b []byte) (n int) {
	for i, digit := range b {
		n |= int(digit) << (8 * i)
	}
	return n
}

// InspectZstd accepts exactly one whole frame, with no dictionary, whose headers
// agree with size decoded bytes. If it states no size, as TensorStore's v2 frames
// do not, it must have no more blocks than that size needs.
func InspectZstd(src []byte, size int) (Payload, bool) {
	f, ok := walkFrame(src, nil)
	if !ok || !f.isExactly(src, size) || !f.HasFCS && f.maxSize-size >= maxBlockSize {
		return Payload{}, false
	}
	return Payload{End: f.end, Blocks: f.blocks, HasSum: f.HasCheckSum, Sum: uint32(littleEndian(src[f.blocksEnd:]))}, true
}

// ZstdChecksummed reports whether src is frames that all carry a checksum.
func ZstdChecksummed(src []byte) bool {
	for {
		f, ok := walkFrame(src, nil)
		if !ok || !f.HasCheckSum {
			return false
		}
		if src = src[f.end:]; len(src) == 0 {
			return true
		}
	}
}

// AdoptZstd appends the frame that some encoder made of src, reframed to state
// its size, without which many readers refuse it, and with a checksum if asked.
func AdoptZstd(dst, frame, src []byte, checksum bool) ([]byte, error) {
	f, ok := walkFrame(frame, nil)
	if !ok || f.end != len(frame) {
		return nil, errors.New("is not one zstd frame")
	}
	var window []byte
	if !f.SingleSegment {
		window = frame[windowOffset : windowOffset+1]
	}
	dst = appendFrameHeader(dst, window, len(src), checksum)
	return appendFrameEnd(append(dst, frame[f.HeaderSize:f.blocksEnd]...), src, checksum), nil
}

// appendFrameHeader opens a frame: a single segment if there is no window descriptor.
func appendFrameHeader(dst, window []byte, size int, checksum bool) []byte {
	flags := byte(flagFourByteSize)
	if window == nil {
		flags |= flagSingleSegment
	}
	if checksum {
		flags |= flagChecksum
	}
	dst = append(append(binary.LittleEndian.AppendUint32(dst, zstdMagic), flags), window...)
	return binary.LittleEndian.AppendUint32(dst, uint32(size))
}

func appendFrameEnd(dst, src []byte, checksum bool) []byte {
	if !checksum {
		return dst
	}
	return binary.LittleEndian.AppendUint32(dst, uint32(xxhash.Sum64(src)))
}
