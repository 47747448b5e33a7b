package chain

import (
	"slices"

	"github.com/zarrfs/zarrfs/internal/chain/blosc"
	"github.com/zarrfs/zarrfs/internal/chain/compress"
)

// maxPlanBlocks bounds what a hostile Blosc header makes a Plan hold. A chunk of
// the largest size has this many blocks of 32 KiB.
const maxPlanBlocks = 1 << 16

// planner is a compressing stage whose streams a GPU can decode.
type planner interface {
	// plan adds the streams of src, which lies at offset in the stored chunk.
	plan(p *Plan, src []byte, offset int64) bool
}

// wrapping is a Format with the framing around it.
type wrapping struct {
	format    Format
	algorithm Checksum
	inspect   func(src []byte, size int) (compress.Payload, bool)
}

var (
	gzipWrapping = wrapping{Deflate, CRC32, compress.InspectGzip}
	zlibWrapping = wrapping{Deflate, Adler32, compress.InspectZlib}
	zstdWrapping = wrapping{Zstd, XXH64, compress.InspectZstd}
	lz4Wrapping  = wrapping{LZ4, NoChecksum, compress.InspectLZ4}
	noWrapping   = wrapping{Stored, NoChecksum, func(_ []byte, size int) (compress.Payload, bool) {
		return compress.Payload{End: size}, true
	}}
)

func (w wrapping) plan(p *Plan, src []byte, offset int64) bool {
	return w.addStream(p, src, offset, 0, p.Size)
}

func (w wrapping) addStream(p *Plan, src []byte, offset, start, size int64) bool {
	payload, ok := w.inspect(src, int(size))
	s := Stream{
		Format: w.format, Src: offset + int64(payload.Start), SrcLen: int64(payload.End - payload.Start),
		Dst: start, DstLen: size, Blocks: int64(payload.Blocks),
	}
	if payload.HasSum {
		s.Checksum, s.Sum = w.algorithm, payload.Sum
	}
	p.Streams = append(p.Streams, s)
	return ok
}

// outline is what all plans of a chain share.
type outline struct {
	Plan       // with its shuffle and swap
	compressor planner
	sums       []namedStage
}

// outline requires, in encoding order and each at most once, a transposition, a
// byte swap and a shuffle; then a compressor; then only checksums.
func (c *Chain) outline() (o outline, ok bool) {
	for i := c.leading(); i < len(c.stages) && c.values == nil; i++ {
		switch s := c.stages[i].stage.(type) {
		case roundingStage:
		case swapStage:
			if o.SwapUnit = s.stored.SwapUnit(); !slices.Contains([]int{2, 4, 8}, o.SwapUnit) {
				return o, false
			}
		case shuffleStage:
			if o.Shuffle != NoShuffle {
				return o, false
			}
			o.Shuffle, o.TypeSize = ByteShuffle, int64(s.size)
		case planner:
			o.compressor, o.sums = s, c.stages[i+1:]
			b, isBlosc := s.(bloscStage)
			return o, (!isBlosc || b.plannable()) && !slices.ContainsFunc(o.sums, func(s namedStage) bool {
				_, isSum := s.stage.(sumStage)
				return !isSum
			})
		default:
			return o, false
		}
	}
	return o, false
}

// Plannable reports whether Plan can succeed for any chunk of this chain.
func (c *Chain) Plannable() bool {
	_, ok := c.outline()
	return ok
}

// Light reports whether the chain is plannable, and its streams are LZ4, which a core
// decodes nearly as fast as it copies.
func (c *Chain) Light() bool {
	o, ok := c.outline()
	b, isBlosc := o.compressor.(bloscStage)
	_, isLZ4 := o.compressor.(lz4Stage)
	return ok && (isLZ4 || isBlosc && b.encoder.Format == blosc.LZ4)
}

// Plan checks the framing of a stored chunk, and any checksum over its stored
// bytes, and returns how a GPU can decode it. It returns false for anything
// that is damaged, unusual or beyond a Plan: Decode then has the last word. What
// lies within the framing is left to the GPU's screens.
func (c *Chain) Plan(src []byte, shape []int64) (Plan, bool) {
	o, ok := c.outline()
	p := o.Plan
	p.Size, p.ItemSize, p.Shape = product(c.itemSize, shape, MaxChunkSize), c.itemSize, slices.Clone(shape)
	if !ok || len(shape) != c.rank || p.Size == 0 || p.Size > MaxChunkSize {
		return Plan{}, false
	}
	if p.Shuffle != NoShuffle {
		if p.BlockSize = p.Size; p.Size%p.TypeSize != 0 {
			return Plan{}, false
		}
	}
	var offset int64
	for _, s := range slices.Backward(o.sums) {
		sum, _ := s.stage.(sumStage)
		var err error
		if src, err = sum.unwrap(src); err != nil {
			return Plan{}, false
		}
		if sum.atStart {
			offset += sumSize
		}
	}
	if !o.compressor.plan(&p, src, offset) {
		return Plan{}, false
	}
	if c.order != nil {
		p.Strides = scaled(storedStrides(shape, c.order), c.itemSize)
	}
	return p, true
}
