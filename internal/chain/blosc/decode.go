package blosc

import (
	"errors"
	"fmt"

	"github.com/zarrfs/zarrfs/internal/chain/buffers"
	"github.com/zarrfs/zarrfs/internal/chain/compress"
	"github.com/zarrfs/zarrfs/internal/chain/shuffle"
)

var decoders = [...]func(dst, src []byte) (int, error){
	BloscLZ: compress.DecodeBloscLZ,
	LZ4:     compress.DecodeLZ4,
	Snappy:  compress.DecodeSnappy,
	Zlib:    compress.DecodeZlib,
	Zstd:    compress.DecodeZstd,
}

// Decode writes the frame's Size bytes to the start of dst.
func (f *Frame) Decode(dst []byte) error {
	var shuffled *buffers.Buffer
	if f.Shuffle != NoShuffle {
		shuffled = buffers.Get(min(f.BlockSize, f.Size) + compress.ZstdSlack)
		defer shuffled.Release()
	}
	for i := range f.Blocks() {
		start, end, _ := f.block(i)
		block := dst[start:end]
		if shuffled != nil {
			block = shuffled.Bytes[:end-start]
		}
		if err := f.decompress(block, i); err != nil {
			return fmt.Errorf("block %d: %w", i, err)
		}
		switch f.Shuffle {
		case ByteShuffle:
			shuffle.UndoBytes(dst[start:end], block, f.TypeSize)
		case BitShuffle:
			shuffle.UndoBits(dst[start:end], block, f.TypeSize)
		case NoShuffle:
		}
	}
	return nil
}

func (f *Frame) decompress(dst []byte, block int) error {
	streams, err := f.AppendSplits(make([]Split, 0, maxSplits), block)
	if err != nil {
		return err
	}
	decode := decoders[f.Format]
	if f.Format == Zstd && f.Shuffle != NoShuffle {
		decode = compress.DecodeZstdWithSlack // dst is scratch, and streams go in order
	}
	for i, s := range streams {
		part := dst[i*s.Size:][:s.Size]
		if len(s.Bytes) == s.Size {
			copy(part, s.Bytes)
			continue
		}
		n, err := decode(part, s.Bytes)
		if errors.Is(err, compress.ErrTooLong) || err == nil && n != s.Size {
			return fmt.Errorf("a stream does not decode to its %d bytes", s.Size)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
