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
)

// zstdFrame is what a frame's headers say, with nothing decoded.
type zstdFrame struct {
	zstd.Header
	blocksEnd, end   int
	minSize, maxSize int // of the decoded bytes
}

// walkFrame reads every header of the frame at the start of src.
func walkFrame(src []byte) (f zstdFrame, ok bool) {
	if f.Decode(src) != nil || f.Skippable || f.DictionaryID != 0 || f.WindowSize > maxZstdWindow {
		return f, false
	}
	window := f.WindowSize
	if f.SingleSegment {
		window = max(f.FrameContentSize, zstd.MinWindowSize)
	}
	at := f.HeaderSize
	for last := false; !last; {
		if len(src)-at < blockHeaderSize {
			return f, false
		}
		header := littleEndian(src[at : at+blockHeaderSize])
		at += blockHeaderSize
		stored, ok := f.addBlock(src[at:], header>>1&3, header>>3, int(min(window, maxBlockSize)))
		if !ok {
			return f, false
		}
		at, last = at+stored, header&1 != 0
	}
	f.blocksEnd, f.end = at, at
	if f.HasCheckSum {
		f.end += 4
	}
	return f, f.end <= len(src)
}

// addBlock accounts for the block at the start of src, and returns its length.
func (f *zstdFrame) addBlock(src []byte, kind, size, limit int) (stored int, ok bool) {
	if stored = size; kind == typeRLE {
		stored = 1
	}
	if kind > typeCompressed || size > limit || stored > len(src) {
		return 0, false
	}
	least, most := size, size
	if kind == typeCompressed {
		l, ok := readLiterals(src[:size])
		if !ok || l.size > limit {
			return 0, false
		}
		if least, most = l.size, limit; src[l.end] == 0 { // no sequences
			most = least
		}
	}
	f.minSize, f.maxSize = f.minSize+least, f.maxSize+most
	return stored, true
}

// literals describes the first section of a compressed block.
type literals struct {
	size int // decoded
	end  int // within the block, whose sequences section follows
}

func readLiterals(block []byte) (l literals, ok bool) {
	header := littleEndian(block[:min(len(block), 5)])
	kind, format := header&3, header>>2&3
	if kind >= typeCompressed {
		width := [...]int{10, 10, 14, 18}[format]
		l.size = header >> 4 & (1<<width - 1)
		l.end = (4+2*width)/8 + header>>(4+width)&(1<<width-1)
		return l, l.end < len(block)
	}
	l.size, l.end = header>>3&31, 1
	if format&1 != 0 {
		l.end = 2 + format>>1
		l.size = header & (1<<(8*l.end) - 1) >> 4
	}
	if kind == typeRaw {
		l.end += l.size
	} else {
		l.end++
	}
	return l, l.end < len(block)
}

func littleEndian(b []byte) (n int) {
	for i, digit := range b {
		n |= int(digit) << (8 * i)
	}
	return n
}

// InspectZstd accepts exactly one whole frame, with no dictionary, whose headers
// agree with size decoded bytes. If it states no size, its blocks must be
// unable to hold more.
func InspectZstd(src []byte, size int) (Payload, bool) {
	f, ok := walkFrame(src)
	if !ok || f.end != len(src) || size < f.minSize || size > f.maxSize {
		return Payload{}, false
	}
	if f.HasFCS && f.FrameContentSize != uint64(size) || !f.HasFCS && f.maxSize != size {
		return Payload{}, false
	}
	return Payload{End: f.end, HasSum: f.HasCheckSum, Sum: uint32(littleEndian(src[f.blocksEnd:]))}, true
}

// ZstdChecksummed reports whether src is frames that all carry a checksum.
func ZstdChecksummed(src []byte) bool {
	for {
		f, ok := walkFrame(src)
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
	f, ok := walkFrame(frame)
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
