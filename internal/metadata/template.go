package metadata

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/grid"
)

// chunkTarget is the most bytes in a default chunk, which then holds at least
// half as many unless the array is small. The figure is a guess between
// requests to an object store and the latency of a random read.
const chunkTarget = 2 << 20

// Template is how a new array is stored. Zero values choose sensible defaults.
type Template struct {
	Format         int
	Chunks, Shards []int64
	Codec          string // such as "zstd", "zstd:5", "blosc:lz4:5:shuffle" or "none"
	Fill           string // as a person types it: 0, -1.5, NaN, true
	// Dimensions, unless nil, names the axes for xarray. In format 2 the fill value
	// then defaults to null, because xarray would take every zero for missing.
	Dimensions []string

	// Only NewTexts heeds these.
	FillValue json.RawMessage // as NAME.json has it, in place of Fill
	Model     *Model
}

// Check returns an error if the template is unusable whatever the array.
func (t Template) Check() error {
	notPositive := func(n int64) bool { return n < 1 }
	switch {
	case t.Format != 0 && t.Format != 2 && t.Format != 3:
		return fmt.Errorf("the Zarr format is 2 or 3, not %d", t.Format)
	case t.Format == 2 && len(t.Shards) > 0:
		return errors.New("shards need Zarr format 3")
	case slices.ContainsFunc(t.Chunks, notPositive), slices.ContainsFunc(t.Shards, notPositive):
		return errors.New("chunk and shard sizes must be positive")
	}
	if len(t.Chunks) > 0 && len(t.Shards) > 0 &&
		!slices.EqualFunc(t.Chunks, t.Shards, func(chunk, shard int64) bool { return shard%chunk == 0 }) {
		return fmt.Errorf("chunks of %v do not divide shards of %v", t.Chunks, t.Shards)
	}
	_, err := parseCompressor(t.Codec)
	return err
}

// Document is one metadata object. Name is relative to its node.
type Document struct {
	Name string
	Text []byte
}

func newDocument(name string, members Attributes) Document {
	var text bytes.Buffer
	if err := json.Indent(&text, strict(members), "", "  "); err != nil {
		panic(err) // strict writes nothing else than JSON
	}
	return Document{name, append(text.Bytes(), '\n')}
}

// NewGroup returns the document of an empty group in format 2, or else 3.
func NewGroup(format int) Document {
	if format == 2 {
		return newDocument(GroupV2, Attributes{{"zarr_format", 2}})
	}
	return newDocument(NodeV3, Attributes{{"zarr_format", 3}, {"node_type", "group"}, {"attributes", Attributes{}}})
}

// NewArray returns the document of an array whose elements are stored in the
// type's byte order, and with fortran first axis fastest. Parsing the document
// applies the remaining limits.
func (t Template) NewArray(shape []int64, typ dtype.Type, fortran bool) (Document, error) {
	if err := cmp.Or(t.Check(), t.checkFits(shape, typ)); err != nil {
		return Document{}, err
	}
	fill, err := typ.WithOrder(false).ParseTypedFill(t.Fill)
	if err != nil {
		return Document{}, err
	}
	c, err := parseCompressor(t.Codec)
	if err != nil {
		return Document{}, err
	}
	n := newArray{
		shape: append([]int64{}, shape...), chunks: t.Chunks, shards: t.Shards,
		typ: typ, fill: fill, fortran: fortran && len(shape) > 1, compressor: c,
		dimensions: t.Dimensions, nullFill: t.Dimensions != nil && t.Fill == "",
	}
	if len(n.chunks) == 0 {
		n.chunks = n.defaultChunks()
	}
	if t.Format == 2 {
		return n.v2()
	}
	return n.v3()
}

func (t Template) checkFits(shape []int64, typ dtype.Type) error {
	if typ.Size == 0 {
		return errors.New("variable-length arrays cannot be created")
	}
	for _, given := range [][]int64{t.Chunks, t.Shards} {
		if len(given) > 0 && len(given) != len(shape) {
			return fmt.Errorf("chunks or shards of %v do not suit an array of shape %v", given, shape)
		}
	}
	switch {
	case t.Dimensions != nil && len(t.Dimensions) != len(shape):
		return fmt.Errorf("the dimension_names %q do not suit an array of shape %v", t.Dimensions, shape)
	case t.Format == 2 && slices.Contains(t.Dimensions, ""):
		return errors.New("dimension_names leaves an axis unnamed, which needs Zarr format 3")
	}
	if _, err := grid.Product(shape...); err != nil {
		return fmt.Errorf("shape %v: %w", shape, err)
	}
	return nil
}

type newArray struct {
	shape, chunks, shards []int64
	typ                   dtype.Type
	fill                  []byte
	fortran               bool
	compressor            compressor
	dimensions            []string
	nullFill              bool // in format 2
}

// defaultChunks keeps the fastest axes whole, cuts the next one and takes single
// steps along the rest. Each chunk is then one range of the file that is being
// saved, or of its shard, so a streaming write completes them one at a time.
func (n newArray) defaultChunks() []int64 {
	chunks := slices.Clone(n.shape)
	if len(n.shards) > 0 {
		chunks = slices.Clone(n.shards)
	}
	room := chunkTarget / n.typ.Size
	for step := range chunks {
		axis := len(chunks) - 1 - step
		if n.fortran {
			axis = step
		}
		length := max(chunks[axis], 1)
		size := cut(length, max(room, 1), len(n.shards) > 0)
		chunks[axis], room = size, room/length
	}
	return chunks
}

// cut returns a size up to limit that splits length into even parts, or with
// exact into equal ones.
func cut(length, limit int64, exact bool) int64 {
	parts := (length + limit - 1) / limit
	size := (length + parts - 1) / parts
	for exact && length%size != 0 {
		size--
	}
	return size
}

func (n newArray) v2() (Document, error) {
	fill := n.typ.FillJSON(n.fill, 2)
	if back, err := n.typ.ParseFill(fill); err != nil || !bytes.Equal(back, n.fill) {
		return Document{}, errors.New("a NaN with particular bits needs Zarr format 3")
	}
	if n.nullFill {
		fill = strict(nil)
	}
	if n.typ.Kind == dtype.Extension && n.typ.BigEndian {
		n.typ = n.typ.WithOrder(false) // its name has no place for a byte order
	}
	order := "C"
	if n.fortran {
		order = "F"
	}
	return newDocument(ArrayV2, Attributes{
		{"zarr_format", 2}, {"shape", n.shape}, {"chunks", n.chunks}, {"dtype", n.typ.V2()}, {"order", order},
		{"fill_value", fill}, {"filters", nil}, {"compressor", n.compressor.v2()}, {"dimension_separator", "."},
	}), nil
}

func named(name string, config ...Attribute) Attributes {
	if len(config) == 0 {
		return Attributes{{"name", name}}
	}
	return Attributes{{"name", name}, {"configuration", Attributes(config)}}
}

func (n newArray) v3() (Document, error) {
	spelling, err := n.typ.V3()
	if err != nil {
		return Document{}, err
	}
	codecs, objects := n.chunkCodecs(), n.chunks
	if len(n.shards) > 0 {
		index := []any{named("bytes", Attribute{"endian", "little"}), named("crc32c")}
		codecs, objects = []any{named("sharding_indexed", Attributes{
			{"chunk_shape", n.chunks}, {"codecs", codecs}, {"index_codecs", index}, {"index_location", "end"},
		}...)}, n.shards
	}
	members := Attributes{
		{"zarr_format", 3}, {"node_type", "array"}, {"shape", n.shape}, {"data_type", spelling},
		{"chunk_grid", named("regular", Attribute{"chunk_shape", objects})},
		{"chunk_key_encoding", named("default", Attribute{"separator", "/"})},
		{"fill_value", n.typ.WithOrder(false).FillJSON(n.fill, 3)}, {"codecs", codecs}, {"attributes", Attributes{}},
	}
	if len(n.dimensions) > 0 {
		members = append(members, Attribute{"dimension_names", ListOfNames(n.dimensions)})
	}
	return newDocument(NodeV3, members), nil
}

func (n newArray) chunkCodecs() (codecs []any) {
	if n.fortran {
		order := make([]int, len(n.shape))
		for i := range order {
			order[i] = len(order) - 1 - i
		}
		codecs = append(codecs, named("transpose", Attribute{"order", order}))
	}
	// A Record never counts as big-endian: v3 has one order for all its fields.
	endian := "little"
	if n.typ.BigEndian {
		endian = "big"
	}
	codecs = append(codecs, named("bytes", Attribute{"endian", endian}))
	if n.compressor.name != noCompressor {
		codecs = append(codecs, n.compressor.v3(n.typ.Size))
	}
	return codecs
}
