package metadata

import (
	"bytes"
	"slices"
	"strconv"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/grid"
)

// Array is an array's validated metadata.
//
// A chunk is the unit of decoding, and an object the unit of storage. They
// differ only where shards can be read in ranges.
type Array struct {
	Format int
	Shape  []int64
	Type   dtype.Type // as it is served: little-endian
	// Fill is one element of Type, or JSON text for a variable-length type. It
	// is zeros, or NaT, when FillIsNull.
	Fill       []byte
	FillIsNull bool
	// DimensionNames is nil or has one name for each axis; "" is unnamed. In v2
	// it comes from the attribute _ARRAY_DIMENSIONS.
	DimensionNames []string
	// NetCDF is nil unless netCDF-C wrote the .zarray, and holds the members that it added.
	NetCDF Attributes

	Chunks, Objects grid.Grid
	Codec           *chain.Chain    // of one chunk
	Sharding        *chain.Sharding // nil if each object is one chunk

	keys   keyEncoding
	layout string // equal for equal chunk sizes and codecs
}

// Size returns the number of decoded bytes of a fixed-size array.
func (a *Array) Size() int64 { return grid.Volume(a.Shape) * a.Type.Size }

// keyEncoding turns grid coordinates into a key.
type keyEncoding struct {
	prefix    string // "c", or "" as in v2
	separator string
	assumed   bool // the metadata names no separator
}

// Key returns an object's key, relative to the array.
func (a *Array) Key(object int64) string {
	key := append(make([]byte, 0, 64), a.keys.prefix...)
	for _, c := range a.Objects.Coords(object) {
		if len(key) > 0 {
			key = append(key, a.keys.separator...)
		}
		key = strconv.AppendInt(key, c, 10)
	}
	if len(key) == 0 {
		return "0"
	}
	return string(key)
}

// KeysMayBeNested reports whether chunks may be stored with "/" where Key has
// ".". Old v2 stores use that separator without declaring it.
func (a *Array) KeysMayBeNested() bool { return a.keys.assumed && len(a.Shape) > 1 }

// Locate returns the object that holds a chunk, and its slot in the shard index.
func (a *Array) Locate(chunk int64) (object int64, slot int) {
	if a.Sharding == nil {
		return chunk, 0
	}
	coords := a.Chunks.Coords(chunk)
	counts := make([]int64, len(coords))
	for i, inner := range a.Sharding.ChunkShape {
		n := a.Objects.Find(i, coords[i]*inner)
		start, size := a.Objects.Extent(i, n)
		object = object*a.Objects.Counts()[i] + n
		coords[i], counts[i] = coords[i]-start/inner, size/inner
	}
	return object, a.Sharding.Slot(coords, counts)
}

// ShardCounts returns the number of chunks along each axis of a shard,
// including those beyond the array's edge.
func (a *Array) ShardCounts(object int64) []int64 {
	if a.Sharding == nil {
		return slices.Repeat([]int64{1}, len(a.Shape))
	}
	counts := a.Objects.Bounds(object).Shape
	for i, inner := range a.Sharding.ChunkShape {
		counts[i] /= inner
	}
	return counts
}

// SameLayout reports whether both arrays store an element under the same key
// and in the same way: type, fill value, chunk sizes, keys and codecs agree.
// Shape and attributes may differ.
func (a *Array) SameLayout(b *Array) bool {
	return a.Format == b.Format && a.Type.Equal(b.Type) && a.layout == b.layout &&
		bytes.Equal(a.Fill, b.Fill) && a.FillIsNull == b.FillIsNull &&
		a.keys.prefix == b.keys.prefix && a.keys.separator == b.keys.separator
}
