// Package blosc reads and writes Blosc 1 frames, as c-blosc 1.21 does.
//
// A frame is a header, a table of block offsets, and blocks. A block is shuffled
// alone, then compressed as one stream or as one for each byte of an element.
// Decoding heeds only the header, and checks every offset before using it.
package blosc

import (
	"encoding/binary"
	"errors"
	"fmt"
)

const (
	headerSize = 16
	// MaxSize is the most decoded bytes that a frame holds.
	MaxSize = 1<<31 - 1 - headerSize

	formatVersion      = 2
	innerFormatVersion = 1

	flagByteShuffle = 0x01
	flagVerbatim    = 0x02
	flagBitShuffle  = 0x04
	flagReserved    = 0x08
	flagUnsplit     = 0x10
	formatShift     = 5

	maxSplits     = 16
	minStreamSize = 128
)

// Format is the encoding of a frame's streams.
type Format uint8

// The formats, as a header numbers them.
const (
	BloscLZ Format = iota
	LZ4
	Snappy
	Zlib
	Zstd
)

// Shuffle is a rearrangement of each block.
type Shuffle uint8

// The shuffles, as c-blosc numbers them.
const (
	NoShuffle Shuffle = iota
	ByteShuffle
	BitShuffle
)

// Header describes a frame.
type Header struct {
	Format                    Format
	Shuffle                   Shuffle
	Size, BlockSize, TypeSize int
	verbatim, unsplit         bool
}

// Frame is stored bytes whose header is sound. A frame that holds its data
// verbatim is presented as one unshuffled block.
type Frame struct {
	Header
	bytes []byte
	// unclaimed counts down the bytes that streams take. Were they allowed to
	// share, a small frame could have one long stream read again for every block.
	unclaimed int
}

// Split is one separately compressed stream of a block.
type Split struct {
	Offset int    // of Bytes in the frame
	Bytes  []byte // verbatim if there are Size of them
	Start  int    // in the shuffled data
	Size   int
}

// Parse checks the header of the frame at the start of src.
func Parse(src []byte) (Frame, error) {
	h, length, err := parseHeader(src, len(src))
	if err != nil {
		return Frame{}, err
	}
	return Frame{Header: h, bytes: src[:length], unclaimed: length}, nil
}

// parseHeader takes the start of so many stored bytes, and also returns the frame's length.
func parseHeader(src []byte, stored int) (Header, int, error) {
	if len(src) < headerSize {
		return Header{}, 0, fmt.Errorf("has %d bytes, too few for a header", len(src))
	}
	flags, length := src[2], number(src[12:])
	h := Header{
		Format: Format(flags >> formatShift), TypeSize: int(src[3]), Size: number(src[4:]), BlockSize: number(src[8:]),
		verbatim: flags&flagVerbatim != 0, unsplit: flags&flagUnsplit != 0,
	}
	switch {
	case src[0] == 0 || src[0] > formatVersion || flags&flagReserved != 0:
		return Header{}, 0, fmt.Errorf("is not a Blosc 1 frame (version %d, flags %#x)", src[0], flags)
	case length > stored:
		return Header{}, 0, fmt.Errorf("is cut short: has %d of %d bytes", stored, length)
	case h.verbatim || h.Size == 0:
		// As in c-blosc, the format then means nothing, and may be none that we know.
		h.verbatim, h.BlockSize, h.Format = true, max(h.Size, 1), BloscLZ
	case flags&flagByteShuffle != 0 && h.TypeSize > 1:
		h.Shuffle = ByteShuffle
	case flags&flagBitShuffle != 0:
		h.Shuffle = BitShuffle
	}
	if !h.fits(length) || !h.verbatim && src[1] != innerFormatVersion {
		return Header{}, 0, errors.New("has an invalid header")
	}
	return h, length, nil
}

func (h Header) fits(length int) bool {
	if h.verbatim {
		return h.TypeSize > 0 && length == headerSize+h.Size
	}
	return h.Format <= Zstd && h.TypeSize > 0 && h.Size <= MaxSize && h.BlockSize > 0 && h.tableEnd() <= length
}

func number(b []byte) int { return int(binary.LittleEndian.Uint32(b)) }

// Blocks returns the number of blocks.
func (h Header) Blocks() int { return (h.Size + h.BlockSize - 1) / h.BlockSize }

func (h Header) tableEnd() int { return headerSize + 4*h.Blocks() }

// block returns a block's range in the data, and into how many streams it splits.
func (h Header) block(i int) (start, end, splits int) {
	start = i * h.BlockSize
	end = min(start+h.BlockSize, h.Size)
	if h.unsplit || end-start < h.BlockSize || !canSplit(h.BlockSize, h.TypeSize) {
		return start, end, 1
	}
	return start, end, h.TypeSize
}

func canSplit(blockSize, typeSize int) bool {
	return typeSize <= maxSplits && blockSize/typeSize >= minStreamSize
}

// AppendSplits appends the streams of a block, which tile it in order. It is
// called at most once for each block.
func (f *Frame) AppendSplits(streams []Split, block int) ([]Split, error) {
	if f.verbatim {
		return append(streams, Split{Offset: headerSize, Bytes: f.bytes[headerSize:], Size: f.Size}), nil
	}
	start, end, splits := f.block(block)
	if (end-start)%splits != 0 {
		return nil, errors.New("does not split evenly")
	}
	size, at := (end-start)/splits, number(f.bytes[headerSize+4*block:])
	for ; start < end; start += size {
		if at < f.tableEnd() || at+4 > len(f.bytes) || number(f.bytes[at:]) > len(f.bytes)-at-4 {
			return nil, errors.New("lies outside the frame")
		}
		stored := f.bytes[at+4:][:number(f.bytes[at:])]
		if f.unclaimed -= len(stored); f.unclaimed < 0 {
			return nil, errors.New("overlaps another")
		}
		streams = append(streams, Split{Offset: at + 4, Bytes: stored, Start: start, Size: size})
		at += 4 + len(stored)
	}
	return streams, nil
}
