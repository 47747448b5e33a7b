package chain

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
)

// entrySize is that of an index entry: an offset and a length.
const entrySize = 16

// Sharding describes shards in the array's own axes: any transposition ahead of
// the sharding codec is folded into ChunkShape, Inner and Slot.
type Sharding struct {
	ChunkShape []int64
	// Inner decodes one inner chunk. It is nil if other codecs transform the
	// shard as a whole, which then cannot be read in ranges.
	Inner        *Chain
	IndexAtStart bool

	order []int
	index *Chain
}

// Extent is where an inner chunk lies in its shard.
type Extent struct {
	Offset, Length int64
}

// Missing is the Extent of an inner chunk that is not stored.
var Missing = Extent{Offset: -1, Length: -1}

// findSharding sets c.sharding, once the rest of the chain is final.
func (c *Chain) findSharding() {
	shards, found := c.values.(*shardStage)
	order, whole := c.order, found && len(c.stages) > 0
	for _, s := range c.stages[c.leading():] {
		switch s := s.stage.(type) {
		case *shardStage:
			shards, found = s, true
		case packStage: // what follows no longer has the array's axes
			return
		case transposeStage:
			order, whole = compose(order, s.order), true
		default:
			whole = true
		}
	}
	if !found {
		return
	}
	s := shards.Sharding
	s.ChunkShape, s.order, s.Inner = unpermuted(s.ChunkShape, order), order, nil
	if !whole {
		inner := *shards.Inner
		inner.setOrder(compose(order, inner.order))
		inner.findSharding()
		inner.readOnly = c.readOnly
		s.Inner = &inner
	}
	c.sharding = &s
}

// Slot returns the place in the index of the inner chunk at coords, in a shard
// that has counts inner chunks along each axis.
func (s *Sharding) Slot(coords, counts []int64) int {
	var slot int64
	for axis := range coords {
		if s.order != nil {
			axis = s.order[axis]
		}
		slot = slot*counts[axis] + coords[axis]
	}
	return int(slot)
}

// indexShape returns the shape of the index as an array, and its number of slots.
func (s *Sharding) indexShape(counts []int64) (shape []int64, slots int, err error) {
	n := product(1, counts, MaxShardChunks)
	if n > MaxShardChunks {
		return nil, 0, fmt.Errorf("a shard of %v chunks is over the limit of %d", counts, MaxShardChunks)
	}
	return append(permuted(counts, s.order), 2), int(n), nil
}

// IndexSize returns the stored size of a shard's index. Beyond MaxShardChunks,
// which DecodeIndex refuses, it is that of one more.
func (s *Sharding) IndexSize(counts []int64) int64 {
	if shape, _, err := s.indexShape(counts); err == nil {
		if forms, err := s.index.forms(shape); err == nil {
			return forms[len(forms)-1].size
		}
	}
	return (MaxShardChunks + 1) * entrySize
}

// DecodeIndex returns the Extent of each slot, all inside a shard of shardSize bytes.
func (s *Sharding) DecodeIndex(src []byte, counts []int64, shardSize int64) ([]Extent, error) {
	shape, slots, err := s.indexShape(counts)
	if err != nil {
		return nil, err
	}
	size := s.IndexSize(counts)
	if int64(len(src)) != size || shardSize < size {
		return nil, fmt.Errorf("shard index has %d bytes where %d were expected", min(int64(len(src)), shardSize), size)
	}
	entries := make([]byte, slots*entrySize)
	if err := s.index.Decode(entries, src, shape); err != nil {
		return nil, fmt.Errorf("shard index: %w", err)
	}
	start, end := uint64(0), uint64(shardSize-size)
	if s.IndexAtStart {
		start, end = uint64(size), uint64(shardSize)
	}
	extents := make([]Extent, 0, slots)
	for entry := range slices.Chunk(entries, entrySize) {
		offset, length := binary.LittleEndian.Uint64(entry), binary.LittleEndian.Uint64(entry[8:])
		if offset&length != math.MaxUint64 && (offset < start || offset > end || length > end-offset) {
			return nil, fmt.Errorf("shard index: entry %d (%d bytes at %d) lies outside the data of a shard of %d bytes",
				len(extents), length, offset, shardSize)
		}
		extents = append(extents, Extent{int64(offset), int64(length)})
	}
	return extents, nil
}

// Assemble returns the parts of a shard, index included, that holds the given
// encoded chunk in each slot. A nil chunk is missing.
func (s *Sharding) Assemble(chunks [][]byte, counts []int64) ([][]byte, error) {
	shape, _, err := s.indexShape(counts)
	if err != nil {
		return nil, err
	}
	var offset int64
	if s.IndexAtStart {
		offset = s.IndexSize(counts)
	}
	var parts [][]byte
	entries := make([]byte, 0, len(chunks)*entrySize)
	for _, chunk := range chunks {
		e := Missing
		if chunk != nil {
			e = Extent{offset, int64(len(chunk))}
			parts, offset = append(parts, chunk), offset+e.Length
		}
		entries = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(entries, uint64(e.Offset)), uint64(e.Length))
	}
	index, err := s.index.Encode(nil, entries, shape)
	if err != nil {
		return nil, fmt.Errorf("shard index: %w", err)
	}
	if s.IndexAtStart {
		return slices.Insert(parts, 0, index), nil
	}
	return append(parts, index), nil
}
