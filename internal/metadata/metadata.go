// Package metadata reads and writes Zarr v2 and v3 metadata. It does no I/O and has
// no locks: documents are validated once into immutable values.
//
// Reading is lenient wherever the meaning is certain, and refuses whatever could
// change a byte of data. No product of an Array's sizes overflows.
package metadata

import (
	"encoding/json"
	"errors"
	"fmt"
)

// The names of metadata documents.
const (
	NodeV3         = "zarr.json"
	ArrayV2        = ".zarray"
	GroupV2        = ".zgroup"
	AttributesV2   = ".zattrs"
	ConsolidatedV2 = ".zmetadata"
)

const (
	// MaxDocumentSize is the largest metadata document, in bytes.
	MaxDocumentSize = 64 << 20
	// MaxParsedSize bounds the memory of one parsed document: about 1.3 million
	// values. Consolidated metadata counts only by its keys.
	MaxParsedSize = 64 << 20
	// MaxFieldSize bounds the memory of a parsed data type, fill value or list of
	// codecs, each of which is copied and read again.
	MaxFieldSize = 2 << 20
	// MaxNesting is how deeply JSON values may nest.
	MaxNesting = 128
	// MaxRank is the most dimensions, as in numpy 1 and TensorStore.
	MaxRank = 32
)

var (
	// ErrLimit marks a document that may be sound, but is beyond one of these limits.
	ErrLimit = errors.New("the limit")
	// ErrTooLarge means that a document exceeds MaxDocumentSize.
	ErrTooLarge = fmt.Errorf("a metadata document exceeds %w of %d MiB", ErrLimit, MaxDocumentSize>>20)
)

// Metadata is what a node's documents say. Whatever could be read is set even
// when Err is.
type Metadata struct {
	Format int
	// IsArray and IsGroup are both false if the document is too broken to tell.
	IsArray, IsGroup bool
	Attributes       Attributes
	Array            *Array // nil unless this is an array that can be read
	Summary          Summary
	Err              error
}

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

// Footprint estimates the bytes of memory that the metadata holds.
func (m Metadata) Footprint() int64 {
	size := footprint(m.Attributes) + len(m.Summary.FillValue)
	if rectilinear, ok := m.Summary.Chunks.(json.RawMessage); ok {
		size += len(rectilinear)
	}
	if m.Array != nil {
		// The grids, the type and the codecs grow with the text that describes them.
		size += len(m.Array.Fill) + 6*len(m.Array.layout) + footprint(m.Array.NetCDF)
	}
	return int64(size)
}

// finish records the outcome of reading the named document. The first failure counts.
func (m *Metadata) finish(document string, err error) {
	m.Summary.Format, m.Summary.Attributes = m.Format, m.Attributes
	if err != nil && m.Err == nil {
		m.Err = fmt.Errorf("%s: %w", document, err)
		m.Summary.Error = m.Err.Error()
	}
	if m.Err != nil {
		m.Array = nil
	}
}

// Unreadable returns the Metadata of a node whose document could not be fetched.
func Unreadable(document string, cause error) Metadata {
	m := Metadata{Format: 2, IsArray: document == ArrayV2, IsGroup: document == GroupV2}
	if document == NodeV3 {
		m.Format = 3
	}
	m.finish(document, cause)
	return m
}

// checkFieldSizes refuses the first of the named members that exceeds MaxFieldSize.
func checkFieldSizes(doc Attributes, names ...string) error {
	for _, name := range names {
		if footprint(doc.value(name)) > MaxFieldSize {
			return fmt.Errorf("%s exceeds the limit of %d MiB in memory", name, MaxFieldSize>>20)
		}
	}
	return nil
}

func footprint(v any) int {
	size := valueCost
	switch v := v.(type) {
	case string:
		size += len(v)
	case json.Number:
		size += len(v)
	case []any:
		for _, item := range v {
			size += footprint(item)
		}
	case Attributes:
		for _, member := range v {
			size += memberCost + len(member.Name) + footprint(member.Value)
		}
	}
	return size
}

func checkFormat(doc Attributes, want int64) error {
	if format, _ := integer(doc.value("zarr_format")); format != want {
		return fmt.Errorf("zarr_format is %s, not %d", show(doc.value("zarr_format")), want)
	}
	return nil
}
