package blosc

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/zarrfs/zarrfs/internal/chain/buffers"
	"github.com/zarrfs/zarrfs/internal/chain/compress"
	"github.com/zarrfs/zarrfs/internal/chain/shuffle"
)

// MaxLevel is the highest level. Level 0 stores the data verbatim.
const MaxLevel = 9

const (
	maxTypeSize  = 255
	maxBlockSize = 715_827_542 // c-blosc refuses more
)

// Encoder holds the settings of c-blosc, and lays frames out as it would.
type Encoder struct {
	Format    Format
	HC        bool // LZ4HC rather than LZ4
	Level     int
	Shuffle   Shuffle
	TypeSize  int
	BlockSize int // zero chooses one
}

// Encode appends src as a frame.
func (e Encoder) Encode(dst, src []byte) ([]byte, error) {
	h, err := e.header(len(src))
	if err != nil {
		return nil, err
	}
	if h.verbatim {
		return h.appendVerbatim(dst, src), nil
	}
	room := buffers.Get(h.BlockSize)
	defer room.Release()
	return h.appendFrame(dst, src, func(start, end int) []byte {
		return h.shuffle(room.Bytes[:end-start], src[start:end])
	}, e.compress)
}

// EncodeWith is Encode with all streams compressed by one call of compressAll,
// which returns one result for each. An empty result stores its stream verbatim.
func (e Encoder) EncodeWith(dst, src []byte, compressAll func(streams [][]byte) ([][]byte, error)) ([]byte, error) {
	h, err := e.header(len(src))
	if err != nil {
		return nil, err
	}
	if h.verbatim {
		return h.appendVerbatim(dst, src), nil
	}
	room := buffers.Get(len(src))
	defer room.Release()
	var blocks, streams [][]byte
	for i := range h.Blocks() {
		start, end, splits := h.block(i)
		blocks = append(blocks, h.shuffle(room.Bytes[start:end], src[start:end]))
		streams = slices.AppendSeq(streams, slices.Chunk(blocks[i], (end-start)/splits))
	}
	results, err := compressAll(streams)
	if err != nil {
		return nil, err
	}
	return h.appendFrame(dst, src, func(start, _ int) []byte {
		return blocks[start/h.BlockSize]
	}, func(dst, stream []byte) ([]byte, error) {
		result := results[0]
		results = results[1:]
		switch {
		case len(result) == 0 || len(result) >= len(stream):
			return dst, nil
		case e.Format == Zstd:
			return compress.AdoptZstd(dst, result, stream, false)
		default:
			return compress.AdoptLZ4(dst, result, len(stream))
		}
	})
}

// BlockSizeFor returns the size of the blocks in a frame of so many bytes, or zero if
// it would have none.
func (e Encoder) BlockSizeFor(size int) int {
	h, err := e.header(size)
	if err != nil || h.verbatim {
		return 0
	}
	return h.BlockSize
}

func (e Encoder) header(size int) (Header, error) {
	if size > MaxSize {
		return Header{}, fmt.Errorf("%d bytes are too many for a frame", size)
	}
	if e.TypeSize < 1 || e.TypeSize > maxTypeSize {
		e.TypeSize = 1
	}
	h := Header{Format: e.Format, Shuffle: e.Shuffle, Size: size, TypeSize: e.TypeSize, BlockSize: e.blockSize(size)}
	h.verbatim = e.Level == 0 || size < minStreamSize || h.tableEnd() > headerSize+size
	h.unsplit = !e.splits(h.BlockSize)
	return h, nil
}

func (e Encoder) splits(blockSize int) bool {
	return e.Format != Zstd && canSplit(blockSize, e.TypeSize)
}

func (e Encoder) blockSize(size int) int {
	const base = 32 << 10
	if size < e.TypeSize {
		return 1
	}
	n := size
	if e.BlockSize > 0 {
		n = min(max(e.BlockSize, minStreamSize), maxBlockSize)
	} else if size >= base {
		n = base / 4 << [...]int{0, 1, 2, 3, 4, 4, 5, 5, 5, 5}[e.Level]
		if e.HC || e.Format == Zlib || e.Format == Zstd {
			n <<= 1 + e.Level/MaxLevel
		}
	}
	if e.Level > 0 && e.splits(n) {
		n = min(max(min(n, 256<<10)*e.TypeSize, 64<<10), 1<<20)
	}
	if n = min(n, size); n > e.TypeSize {
		n -= n % e.TypeSize
	}
	return n
}

func (e Encoder) compress(dst, stream []byte) ([]byte, error) {
	switch {
	case e.HC:
		return compress.EncodeLZ4HC(dst, stream, e.Level)
	case e.Format == LZ4:
		return compress.EncodeLZ4(dst, stream, MaxLevel+1-e.Level)
	case e.Format == Zstd:
		return compress.EncodeZstd(dst, stream, 2*e.Level-1, false)
	case e.Format == Zlib:
		return compress.EncodeZlib(dst, stream, e.Level)
	case e.Format == Snappy:
		return compress.EncodeSnappy(dst, stream), nil
	default:
		return compress.EncodeBloscLZ(dst, stream), nil
	}
}

// shuffle returns the shuffled block: in room, or block itself if nothing moves.
func (h Header) shuffle(room, block []byte) []byte {
	switch {
	case h.Shuffle == ByteShuffle && h.TypeSize > 1:
		shuffle.Bytes(room, block, h.TypeSize)
	case h.Shuffle == BitShuffle:
		shuffle.Bits(room, block, h.TypeSize)
	default:
		return block
	}
	return room
}

// appendFrame takes each block from shuffled and has pack append its streams.
// Whatever does not shrink, be it a stream or the frame, is stored verbatim.
func (h Header) appendFrame(dst, src []byte, shuffled func(start, end int) []byte,
	pack func(dst, stream []byte) ([]byte, error),
) ([]byte, error) {
	base := len(dst)
	// Room for LZ4's and zstd's worst case, even on the last stream. Asking for
	// snappy's would move every chunk out of the buffer that its caller sized for it.
	dst = slices.Grow(dst, h.tableEnd()+h.Size+h.BlockSize/128+minStreamSize)[:base+h.tableEnd()]
	for i := range h.Blocks() {
		binary.LittleEndian.PutUint32(dst[base+headerSize+4*i:], uint32(len(dst)-base))
		start, end, splits := h.block(i)
		for stream := range slices.Chunk(shuffled(start, end), (end-start)/splits) {
			at := len(dst) + 4
			var err error
			if dst, err = pack(append(dst, 0, 0, 0, 0), stream); err != nil {
				return nil, err
			}
			if n := len(dst) - at; n == 0 || n >= len(stream) {
				dst = append(dst[:at], stream...)
			}
			binary.LittleEndian.PutUint32(dst[at-4:], uint32(len(dst)-at))
		}
		if len(dst)-base > headerSize+h.Size {
			return h.appendVerbatim(dst[:base], src), nil
		}
	}
	h.put(dst[base:])
	return dst, nil
}

func (h Header) appendVerbatim(dst, src []byte) []byte {
	dst, frame := buffers.Extend(dst, headerSize+len(src))
	copy(frame[headerSize:], src)
	h.verbatim = true
	h.put(frame)
	return dst
}

// put writes the header of a finished frame.
func (h Header) put(frame []byte) {
	flags := byte(h.Format)<<formatShift | [...]byte{ByteShuffle: flagByteShuffle, BitShuffle: flagBitShuffle}[h.Shuffle]
	if h.verbatim {
		flags |= flagVerbatim
	}
	if h.unsplit {
		flags |= flagUnsplit
	}
	copy(frame, []byte{formatVersion, innerFormatVersion, flags, byte(h.TypeSize)})
	for i, n := range [...]int{h.Size, h.BlockSize, len(frame)} {
		binary.LittleEndian.PutUint32(frame[4+4*i:], uint32(n))
	}
}
