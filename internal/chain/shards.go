package chain

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/zarrfs/zarrfs/internal/chain/buffers"
	"github.com/zarrfs/zarrfs/internal/dtype"
)

// shardStage codes a shard as a whole, as nested and wrapped ones must be. Its
// Sharding is in the axes that the codec is given, and always has Inner.
type shardStage struct {
	Sharding
	fill []byte // nil if the codecs ahead cannot encode it
	// dense stores even the chunks that hold only fill. Behind a filter, readers
	// disagree about what a missing one means.
	dense bool
}

func (b *binder) shards(p *params) error {
	p.require("chunk_shape")
	s := &shardStage{fill: b.Fill, dense: len(b.chain.stages) > b.chain.leading()}
	s.ChunkShape, s.IndexAtStart = param[[]int64](p, "chunk_shape", nil), choice(p, "index_location", false, locations)
	codecs, indexCodecs := p.specs("codecs"), p.specs("index_codecs")
	if p.err != nil {
		return p.err
	}
	if slices.ContainsFunc(s.ChunkShape, func(n int64) bool { return n < 1 }) {
		return fmt.Errorf("chunk_shape %v is not positive", s.ChunkShape)
	}
	var err error
	if s.Inner, err = bindV3(b.Element, codecs, b.count); err != nil {
		return err
	}
	if _, err = s.Inner.forms(s.ChunkShape); err != nil {
		return err
	}
	if s.index, err = bindIndex(b.Rank, indexCodecs, b.count); err != nil {
		return fmt.Errorf("index_codecs: %w", err)
	}
	c := b.chain
	c.names = slices.Insert(c.names, len(c.names)-1, s.Inner.names...)
	c.readOnly, c.lossy = cmp.Or(c.readOnly, s.Inner.readOnly, s.index.readOnly), cmp.Or(c.lossy, s.Inner.lossy)
	if b.Type.IsVariable() {
		return b.setValues(s)
	}
	b.add(s)
	b.Type = byteType
	return nil
}

func bindIndex(rank int, codecs []Spec, count *int) (*Chain, error) {
	c, err := bindV3(Element{Type: dtype.Type{Kind: dtype.Uint, Size: 8}, Rank: rank + 1}, codecs, count)
	if err != nil {
		return nil, err
	}
	forms, err := c.forms(append(slices.Repeat([]int64{1}, rank), 2))
	if err != nil {
		return nil, err
	}
	if !forms[len(forms)-1].exact || c.lossy != "" {
		return nil, errors.New("must be lossless and give a fixed size")
	}
	return c, nil
}

func (s *shardStage) guards([]byte) bool { return s.index.Checksummed(nil) && s.Inner.Checksummed(nil) }

// counts returns the number of inner chunks along each axis of a shard.
func (s *shardStage) counts(shape []int64) ([]int64, error) {
	counts := make([]int64, len(shape))
	for i, n := range shape {
		if counts[i] = n / s.ChunkShape[i]; n%s.ChunkShape[i] != 0 {
			return nil, fmt.Errorf("chunk_shape %v does not divide the shard's shape %v", s.ChunkShape, shape)
		}
	}
	_, _, err := s.indexShape(counts)
	return counts, err
}

// encodedForm allows for as much again in gaps, which updates in place leave.
func (s *shardStage) encodedForm(f form) (form, error) {
	counts, err := s.counts(f.shape)
	if err != nil {
		return f, err
	}
	inner, err := s.Inner.forms(s.ChunkShape)
	if err != nil {
		return f, err
	}
	return form{size: product(2*inner[len(inner)-1].size, counts, maxEncodedSize) + s.IndexSize(counts)}, nil
}

// origin returns the offset, in elements, of a slot's first element in its shard.
func (s *shardStage) origin(slot int, counts, shardStrides []int64) (offset int64) {
	rest := int64(slot)
	for i, n := range slices.Backward(counts) {
		offset += rest % n * s.ChunkShape[i] * shardStrides[i]
		rest /= n
	}
	return offset
}

// eachChunk visits the inner chunks of a stored shard. A missing one is nil.
func (s *shardStage) eachChunk(src []byte, shape []int64, visit func(origin int64, chunk []byte) error) error {
	counts, err := s.counts(shape)
	if err != nil {
		return err
	}
	size := min(int(s.IndexSize(counts)), len(src))
	index := src[len(src)-size:]
	if s.IndexAtStart {
		index = src[:size]
	}
	extents, err := s.DecodeIndex(index, counts, int64(len(src)))
	if err != nil {
		return err
	}
	shardStrides, limit := strides(shape), s.Inner.EncodedLimit(s.ChunkShape)
	for slot, e := range extents {
		var chunk []byte
		switch {
		case e.Length > limit:
			return fmt.Errorf("inner chunk %d has %d bytes, more than a sound one can", slot, e.Length)
		case e != Missing:
			chunk = src[e.Offset:][:e.Length]
		case s.fill == nil:
			return fmt.Errorf("inner chunk %d is missing, and the fill value has no encoded form", slot)
		}
		if err := visit(s.origin(slot, counts, shardStrides), chunk); err != nil {
			return fmt.Errorf("inner chunk %d: %w", slot, err)
		}
	}
	return nil
}

func (s *shardStage) newChunk() *buffers.Buffer {
	return buffers.Get(int(product(s.Inner.itemSize, s.ChunkShape, MaxChunkSize)))
}

func (s *shardStage) decode(dst, src []byte, f form) (int, error) {
	room := s.newChunk()
	defer room.Release()
	size, to, from := s.Inner.itemSize, strides(f.shape), strides(s.ChunkShape)
	return len(dst), s.eachChunk(src, f.shape, func(origin int64, chunk []byte) error {
		if chunk == nil {
			for n := copy(room.Bytes, s.fill); n < len(room.Bytes); {
				n += copy(room.Bytes[n:], room.Bytes[:n])
			}
		} else if err := s.Inner.Decode(room.Bytes, chunk, s.ChunkShape); err != nil {
			return err
		}
		copyElements(dst[origin*size:], room.Bytes, size, s.ChunkShape, to, from)
		return nil
	})
}

func (s *shardStage) decodeValues(src []byte, shape []int64) ([][]byte, error) {
	// A shard that is bad from the start must not cost gigabytes.
	values := sync.OnceValue(func() [][]byte { return make([][]byte, product(1, shape, MaxValues)) })
	to, from, still := strides(shape), strides(s.ChunkShape), make([]int64, len(shape))
	budget := inflationLimit(src)
	err := s.eachChunk(src, shape, func(origin int64, chunk []byte) error {
		if chunk == nil {
			copyStrided(values()[origin:], [][]byte{s.fill}, s.ChunkShape, to, still)
			return nil
		}
		inner, err := s.Inner.DecodeValues(chunk, s.ChunkShape)
		if err != nil {
			return err
		}
		for _, v := range inner {
			budget -= int64(len(v))
		}
		if budget < 0 {
			return fmt.Errorf("decodes to more than the limit of %d bytes", inflationLimit(src))
		}
		copyStrided(values()[origin:], inner, s.ChunkShape, to, from)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return values(), nil
}

func (s *shardStage) encode(dst, src []byte, f form) ([]byte, error) {
	counts, err := s.counts(f.shape)
	if err != nil {
		return nil, err
	}
	room := s.newChunk()
	defer room.Release()
	size, to, from := s.Inner.itemSize, strides(s.ChunkShape), strides(f.shape)
	chunks := make([][]byte, product(1, counts, MaxShardChunks))
	var encoded []byte
	for slot := range chunks {
		chunk := room.Bytes
		copyElements(chunk, src[s.origin(slot, counts, from)*size:], size, s.ChunkShape, to, from)
		if !s.dense && bytes.Equal(chunk[:size], s.fill) && bytes.HasPrefix(chunk, chunk[size:]) {
			continue
		}
		if encoded, err = s.Inner.Encode(encoded[:0], chunk, s.ChunkShape); err != nil {
			return nil, fmt.Errorf("inner chunk %d: %w", slot, err)
		}
		chunks[slot] = bytes.Clone(encoded)
	}
	parts, err := s.Assemble(chunks, counts)
	for _, part := range parts {
		dst = append(dst, part...)
	}
	return dst, err
}
