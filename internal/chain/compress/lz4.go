package compress

import (
	"bytes"
	"errors"

	"github.com/pierrec/lz4/v4"

	"github.com/zarrfs/zarrfs/internal/chain/buffers"
)

const (
	// MaxLZ4Size is the most that the reference library puts in one block.
	MaxLZ4Size = 0x7e000000

	maxLZ4Ratio     = 255
	minLZ4Match     = 4
	lastLZ4Literals = 5 // that end every block
	minLZ4Run       = 64
)

var (
	errLZ4 = errors.New("invalid LZ4 block")

	// These give the reference library's very bytes.
	lz4Encoders   buffers.Pool[lz4.CompressorCCompat]
	lz4HCEncoders buffers.Pool[lz4.CompressorCCompatHC]
)

// DecodeLZ4 decodes a raw block. Its callers know the size, so one that is too
// long is merely invalid.
func DecodeLZ4(dst, src []byte) (int, error) {
	n, err := lz4.UncompressBlock(src, dst[:len(dst):len(dst)])
	if err != nil {
		return 0, errLZ4
	}
	return n, nil
}

// EncodeLZ4 appends a raw block. A higher acceleration looks for fewer matches.
func EncodeLZ4(dst, src []byte, acceleration int) ([]byte, error) {
	if len(src) >= minLZ4Run && len(src) <= MaxLZ4Size && bytes.Equal(src[1:], src[:len(src)-1]) {
		return appendLZ4Run(dst, src), nil
	}
	c := lz4Encoders.Get()
	defer lz4Encoders.Put(c)
	c.Acceleration = acceleration
	return appendLZ4(dst, src, c.CompressBlock)
}

// appendLZ4Run codes one repeated byte, as half the streams of shuffled numbers are,
// in a fifth of the time that the search takes.
func appendLZ4Run(dst, src []byte) []byte {
	const more = 15 // in a token: the length goes on
	dst = append(dst, 1<<4|more, src[0], 1, 0)
	n := len(src) - 1 - minLZ4Match - more - lastLZ4Literals
	for ; n >= 255; n -= 255 {
		dst = append(dst, 255)
	}
	return append(append(dst, byte(n), lastLZ4Literals<<4), src[:lastLZ4Literals]...)
}

// EncodeLZ4HC appends a raw block, searching harder with each level from 1 to 12.
func EncodeLZ4HC(dst, src []byte, level int) ([]byte, error) {
	c := lz4HCEncoders.Get()
	defer lz4HCEncoders.Put(c)
	c.Level = lz4.CCompatLevel2 + lz4.CompressionLevel(max(level-2, 0))
	return appendLZ4(dst, src, c.CompressBlock)
}

func appendLZ4(dst, src []byte, compress func(src, dst []byte) (int, error)) ([]byte, error) {
	if len(src) > MaxLZ4Size {
		return nil, errors.New("is too large for an LZ4 block")
	}
	whole, room := buffers.Extend(dst, lz4.CompressBlockBound(len(src)))
	n, err := compress(src, room)
	return whole[:len(dst)+n], err
}

// InspectLZ4 checks only that a block's length suits size decoded bytes. Walking
// its sequences would cost a core nearly as much as decoding them, so the GPU does that.
func InspectLZ4(src []byte, size int) (Payload, bool) {
	ok := size <= len(src)*maxLZ4Ratio && len(src) <= lz4.CompressBlockBound(size)
	return Payload{End: len(src)}, ok
}

// AdoptLZ4 appends a block that another encoder made of size bytes. It enforces
// the rules about a block's end, on which the reference decoder insists and
// ours does not.
func AdoptLZ4(dst, block []byte, size int) ([]byte, error) {
	const lastMatchStart = 12
	at := 0
	length := func(nibble byte) int {
		n := int(nibble)
		for more := nibble == 15; more && at < len(block); at++ {
			n += int(block[at])
			more = block[at] == 255
		}
		return n
	}
	for left := size; at < len(block); {
		token := block[at]
		at++
		literals := length(token >> 4)
		at, left = at+literals, left-literals
		if at == len(block) && left == 0 {
			return append(dst, block...), nil
		}
		at += 2
		match := minLZ4Match + length(token&15)
		if left < lastMatchStart || left-match < lastLZ4Literals {
			break
		}
		left -= match
	}
	return nil, errLZ4
}
