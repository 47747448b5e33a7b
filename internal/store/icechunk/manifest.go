package icechunk

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/zarrfs/zarrfs/internal/store/reference"
)

// The fields of the tables Manifest, ArrayManifest and ChunkRef.
const (
	manifestID, manifestArrays, manifestDictionary, manifestCompression field = 0, 1, 2, 3

	arrayID, arrayChunks field = 0, 1

	chunkIndex, chunkInline, chunkOffset, chunkLength, chunkFile field = 0, 1, 2, 3, 4
	chunkLocation, chunkETag, chunkTime, chunkPackedLocation     field = 5, 6, 7, 8
)

const (
	// maxLocation is four times what the specification lets a packed location hold.
	maxLocation = 4096
	// decoderCost and arrayCost are guesses at the memory of a zstd decoder with a
	// dictionary, and of an entry in manifest.arrays.
	decoderCost = 256 << 10
	arrayCost   = 128
	// dictionaryMagic starts a trained dictionary. Any other is plain content.
	dictionaryMagic = "\x37\xa4\x30\xec"
)

// manifest says where chunks are. It is immutable, and is searched in its payload.
type manifest struct {
	arrays    map[nodeID]tables // sorted by index
	locations *zstd.Decoder     // nil if they are not packed
	weight    int64
}

// chunk is where one chunk is: in inline, in a file of the repository, or else at
// target. The Range of target counts for the last two.
type chunk struct {
	inline []byte
	file   *objectID
	target reference.Target
}

func parseManifest(payload []byte, id objectID) (_ *manifest, err error) {
	defer catchDamage(&err)
	root, left := rootTable(payload), allowance(len(payload))
	if actual := root.id(manifestID); actual != id {
		return nil, fmt.Errorf("it holds the manifest %s", actual)
	}
	arrays := root.tables(manifestArrays)
	m := &manifest{arrays: map[nodeID]tables{}, weight: int64(cap(payload) + arrays.len*arrayCost)}
	for i := range arrays.len {
		array := arrays.get(i)
		id, chunks := array.nodeID(arrayID), array.tables(arrayChunks)
		if _, twice := m.arrays[id]; twice {
			return nil, errDamaged
		}
		if err := checkOrder(chunks, &left); err != nil {
			return nil, err
		}
		m.arrays[id] = chunks
	}
	if root.has(manifestDictionary) && root.GetUint8Slot(manifestCompression.slot(), 1) == 1 {
		m.weight += decoderCost
		m.locations, err = locationDecoder(root.vector(manifestDictionary, 1))
	}
	return m, err
}

// checkOrder guards the search, which would take a chunk that is out of order for fill values.
func checkOrder(chunks tables, left *allowance) error {
	var last, index []uint32
	for i := range chunks.len {
		index = appendIndex(index[:0], chunks.get(i))
		if len(index) > maxRank || i > 0 && (len(last) != len(index) || slices.Compare(last, index) >= 0) {
			return fmt.Errorf("%w: its chunks are out of order", errDamaged)
		}
		if err := left.spend(4 + 4*len(index)); err != nil {
			return err
		}
		last, index = index, last
	}
	return nil
}

func appendIndex(index []uint32, chunk table) []uint32 {
	for packed := chunk.vector(chunkIndex, 4); len(packed) > 0 && len(index) <= maxRank; packed = packed[4:] {
		index = append(index, binary.LittleEndian.Uint32(packed))
	}
	return index
}

// locationDecoder starts no goroutine, so it needs no closing.
func locationDecoder(dictionary []byte) (*zstd.Decoder, error) {
	option := zstd.WithDecoderDictRaw(0, dictionary)
	if bytes.HasPrefix(dictionary, []byte(dictionaryMagic)) {
		option = zstd.WithDecoderDicts(dictionary)
	}
	return zstd.NewReader(nil, option, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true),
		zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxWindow(maxWindow))
}

// seek returns an array's chunks, and the position of the first that is not before index.
func (m *manifest) seek(array nodeID, index []uint32) (chunks tables, at int, err error) {
	chunks, ok := m.arrays[array]
	if !ok {
		return chunks, 0, errors.New("it lacks an array that the snapshot says it has")
	}
	scratch := make([]uint32, 0, len(index))
	return chunks, sort.Search(chunks.len, func(i int) bool {
		return slices.Compare(appendIndex(scratch, chunks.get(i)), index) >= 0
	}), nil
}

// find returns nil for a chunk that is not stored.
func (m *manifest) find(array nodeID, index []uint32) (_ *chunk, err error) {
	defer catchDamage(&err)
	chunks, at, err := m.seek(array, index)
	if err != nil || chunks.len == 0 {
		return nil, err
	}
	t := chunks.get(min(at, chunks.len-1))
	switch found := appendIndex(nil, t); {
	case len(found) != len(index):
		return nil, fmt.Errorf("its chunks have %d axes, not %d", len(found), len(index))
	case !slices.Equal(found, index):
		return nil, nil
	}
	return m.parseChunk(t)
}

func (m *manifest) parseChunk(t table) (*chunk, error) {
	c := &chunk{target: reference.Target{Escaped: true, ETag: string(t.optional(chunkETag))}}
	c.target.Offset, c.target.Length = int64(t.GetUint64Slot(chunkOffset.slot(), 0)), int64(t.GetUint64Slot(chunkLength.slot(), 0))
	if c.target.Offset < 0 || c.target.Length < 0 {
		return nil, errDamaged
	}
	if seconds := t.GetUint32Slot(chunkTime.slot(), 0); seconds != 0 {
		c.target.NotAfter = time.Unix(int64(seconds), 0)
	}
	switch {
	case t.has(chunkFile):
		c.file = new(t.id(chunkFile))
	case t.has(chunkPackedLocation) && m.locations != nil:
		location, err := m.locations.DecodeAll(t.vector(chunkPackedLocation, 1), make([]byte, 0, maxLocation))
		if err != nil {
			return nil, fmt.Errorf("%w: a location: %s", errDamaged, err.Error())
		}
		c.target.Location = string(location)
	case t.has(chunkLocation):
		c.target.Location = string(t.vector(chunkLocation, 1))
	default:
		c.inline = t.vector(chunkInline, 1)
	}
	return c, nil
}

// each visits, in order, the stored chunks whose index starts like start.
func (m *manifest) each(array nodeID, start []uint32, visit func(index []uint32)) (err error) {
	defer catchDamage(&err)
	chunks, at, err := m.seek(array, start)
	for index := []uint32(nil); at < chunks.len; at++ {
		if index = appendIndex(index[:0], chunks.get(at)); !slices.Equal(index[:min(len(index), len(start))], start) {
			break
		}
		visit(index)
	}
	return err
}
