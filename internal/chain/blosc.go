package chain

import (
	"math"

	"github.com/zarrfs/zarrfs/internal/chain/blosc"
)

type bloscStage struct {
	compressed
	encoder blosc.Encoder
}

var (
	bloscCompressors = map[string]blosc.Encoder{
		"blosclz": {Format: blosc.BloscLZ},
		"lz4":     {Format: blosc.LZ4},
		"lz4hc":   {Format: blosc.LZ4, HC: true},
		"snappy":  {Format: blosc.Snappy},
		"zlib":    {Format: blosc.Zlib},
		"zstd":    {Format: blosc.Zstd},
	}
	// bloscWrappings has the formats that a GPU decodes.
	bloscWrappings = map[blosc.Format]wrapping{blosc.LZ4: lz4Wrapping, blosc.Zlib: zlibWrapping, blosc.Zstd: zstdWrapping}
)

func (b *binder) blosc(p *params) error {
	e := choice(p, "cname", bloscCompressors["lz4"], bloscCompressors)
	e.Level = p.between("clevel", 5, 0, blosc.MaxLevel)
	e.TypeSize = p.int("typesize", int(b.Type.Size))
	e.BlockSize = p.between("blocksize", 0, 0, math.MaxInt32)
	automatic := blosc.ByteShuffle
	if e.TypeSize == 1 {
		automatic = blosc.BitShuffle
	}
	e.Shuffle = choice(p, "shuffle", blosc.ByteShuffle, map[string]blosc.Shuffle{
		"0": blosc.NoShuffle, "noshuffle": blosc.NoShuffle,
		"1": blosc.ByteShuffle, "shuffle": blosc.ByteShuffle,
		"2": blosc.BitShuffle, "bitshuffle": blosc.BitShuffle,
		"-1": automatic,
	})
	b.onlyForWrites(p)
	b.add(bloscStage{encoder: e})
	return nil
}

func (bloscStage) decode(dst, src []byte, _ form) (int, error) {
	frame, err := blosc.Parse(src)
	if err != nil {
		return 0, err
	}
	if frame.Size > len(dst) {
		return 0, excessError{frame.Size}
	}
	return frame.Size, frame.Decode(dst)
}

func (s bloscStage) encode(dst, src []byte, _ form) ([]byte, error) {
	return s.encoder.Encode(dst, src)
}

// offloadFormat leaves LZ4HC to the CPU: it was chosen for its ratio.
func (s bloscStage) offloadFormat() (Format, bool) {
	format := bloscWrappings[s.encoder.Format].format
	return format, (format == Zstd || format == LZ4) && !s.encoder.HC && s.encoder.Level > 0
}

func (s bloscStage) encodeWith(dst, src []byte, compressAll batch) ([]byte, error) {
	return s.encoder.EncodeWith(dst, src, compressAll)
}

func (s bloscStage) plannable() bool {
	_, ok := bloscWrappings[s.encoder.Format]
	return ok && s.encoder.Level > 0
}

func (bloscStage) plan(p *Plan, src []byte, offset int64) bool {
	frame, err := blosc.Parse(src)
	if err != nil || int64(frame.Size) != p.Size || frame.Blocks() > maxPlanBlocks {
		return false
	}
	if frame.Shuffle != blosc.NoShuffle {
		if p.Shuffle != NoShuffle {
			return false
		}
		p.Shuffle = [...]Shuffle{blosc.ByteShuffle: ByteShuffle, blosc.BitShuffle: BitShuffle}[frame.Shuffle]
		p.TypeSize, p.BlockSize = int64(frame.TypeSize), int64(frame.BlockSize)
	}
	var streams []blosc.Split
	for i := range frame.Blocks() {
		if streams, err = frame.AppendSplits(streams, i); err != nil {
			return false
		}
	}
	inner, known := bloscWrappings[frame.Format]
	p.Streams = make([]Stream, 0, len(streams))
	for _, s := range streams {
		w := inner
		if len(s.Bytes) == s.Size {
			w = noWrapping
		} else if !known {
			return false
		}
		if !w.addStream(p, s.Bytes, offset+int64(s.Offset), int64(s.Start), int64(s.Size)) {
			return false
		}
	}
	return true
}
