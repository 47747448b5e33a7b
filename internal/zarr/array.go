// Package zarr reads and writes Zarr v2 and v3 metadata. It does no I/O:
// documents are validated once into immutable values.
package zarr

import (
	"encoding/json"

	"github.com/zarrfs/zarrfs/internal/codec"
	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/grid"
)

// Attribute is one user attribute. Value is nil, a bool, a string, a
// json.Number, a float64 (only for bare NaN and infinities), a []any or a
// nested Attributes.
type Attribute struct {
	Name  string
	Value any
}

// Attributes keeps the order of the document.
type Attributes []Attribute

// Get returns the value of the last attribute with this name.
func (a Attributes) Get(name string) (any, bool) { panic("unwritten") }

// MarshalJSON writes a strict JSON object: NaN and the infinities are strings.
func (a Attributes) MarshalJSON() ([]byte, error) { panic("unwritten") }

// Array is an array's validated metadata.
//
// A chunk is the unit of decoding, and an object the unit of storage. They
// differ only where shards can be read in ranges.
type Array struct {
	Format int
	Shape  []int64
	Type   dtype.Type // as it is served: little-endian
	// Fill is one element of Type, or JSON text for a variable-length type. It
	// is zeros when FillIsNull.
	Fill       []byte
	FillIsNull bool
	// DimensionNames is nil or has one name for each axis; "" is unnamed. In v2
	// it comes from the attribute _ARRAY_DIMENSIONS.
	DimensionNames []string

	Chunks, Objects grid.Grid
	Codec           *codec.Chain    // of one chunk
	Sharding        *codec.Sharding // nil if each object is one chunk
}

// Size returns the number of decoded bytes of a fixed-size array.
func (a *Array) Size() int64 { return grid.Volume(a.Shape) * a.Type.Size }

// Key returns an object's key, relative to the array.
func (a *Array) Key(object int64) string { panic("unwritten") }

// Locate returns the object that holds a chunk, and its slot in the shard index.
func (a *Array) Locate(chunk int64) (object int64, slot int) { panic("unwritten") }

// ShardCounts returns the number of chunks along each axis of a shard,
// including those beyond the array's edge.
func (a *Array) ShardCounts(object int64) []int64 { panic("unwritten") }

// SameLayout reports whether both arrays store an element under the same key
// and in the same way: type, fill value, chunk sizes, keys and codecs agree.
// Shape and attributes may differ.
func (a *Array) SameLayout(b *Array) bool { panic("unwritten") }

// Summary is what people are told about an array, with the field names of
// NAME.json. Whatever could be read is set even when Error is.
type Summary struct {
	Shape          []int64         `json:"shape"`
	DType          any             `json:"dtype"`
	Chunks         any             `json:"chunks"`
	Shards         any             `json:"shards"`
	DimensionNames []*string       `json:"dimension_names"`
	FillValue      json.RawMessage `json:"fill_value"`
	Attributes     Attributes      `json:"attributes"`
	Format         int             `json:"zarr_format"`
	Codecs         []string        `json:"codecs"`
	Error          string          `json:"error,omitempty"`
}

// Template is how a new array is stored. Zero values choose sensible defaults.
type Template struct {
	Format         int
	Chunks, Shards []int64
	Codec          string // such as "zstd", "zstd:5", "blosc:lz4:5:shuffle" or "none"
	Fill           string // as a person types it: 0, -1.5, NaN, true
}

// Check returns an error if the template is unusable whatever the array.
func (t Template) Check() error { panic("unwritten") }
