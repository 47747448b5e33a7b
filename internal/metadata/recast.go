package metadata

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/grid"
)

// Recast says how the copy of an array differs from it. Zero values change nothing.
type Recast struct {
	Format int
	Codec  string // as in a Template
	// Chunks and Shards have a size for each of the copy's axes, or zero to keep it.
	Chunks, Shards []int64
	NoShards       bool

	// Shape is the copy's, and Axes has for each of its axes which of the original's it is.
	Shape []int64
	Axes  []int
	// Recut means that a selection cuts through some of the original's chunks.
	Recut bool
	// Absent is how many of the original's chunks that the copy draws on are not stored.
	Absent int64

	Attributes Attributes
	Names      []string // of the copy's axes, or nil
	// InDataset means that xarray is likely to open the copy, even if it has no axis to name.
	InDataset bool
	// Detached means that what NCZarr records of the store would not be true of the copy.
	Detached bool
	Layout   ShardLayout // as the original was parsed
}

// Recasting is the metadata of an array's copy. Every element has the same value in both,
// but where their fill values differ, what is absent from one is not from the other.
type Recasting struct {
	Documents []Document // the one that makes it an array is last
	Array     *Array
	// SameCodecs means that the stored bytes of a chunk serve for an equal one of the copy,
	// and SameObjects that those of a shard do.
	SameCodecs, SameObjects bool
	// Notes tell of what had to change although nobody asked for that.
	Notes []string

	original    *Array
	compressors []any // in format 3
}

// Layouts returns a text that differs if either array's chunks would.
func (r *Recasting) Layouts() (text string) {
	for _, a := range []*Array{r.original, r.Array} {
		text += fmt.Sprintf("%d %d %s %x %t %v %s\n", a.Format, a.Shape, a.Type, a.Fill, a.FillIsNull, a.keys, a.layout)
	}
	return text
}

// Compressors returns the copy's bytes-to-bytes codecs, for a chunk of one axis of bytes.
// They follow the framing of variable-length elements.
func (r *Recasting) Compressors() (*chain.Chain, error) {
	specs, _, err := codecsV3(append([]any{named("bytes")}, r.compressors...))
	if err != nil {
		return nil, err
	}
	return chain.NewV3(chain.Element{Type: dtype.Type{Kind: dtype.Uint, Size: 1}, Fill: []byte{0}, Rank: 1}, specs)
}

// recaster works out one Recasting.
type recaster struct {
	Recast
	from *Array
	doc  Attributes // the original's, in standard spelling
	text []byte     // the same as it is stored
	out  Recasting

	chunks, shards []int64 // of the copy; shards is nil if it has none
	sameGrid       bool    // its chunks and shards are the original's, even if they are not regular
	sameChunks     bool
}

// Array returns the metadata of a copy, or why no copy can be as asked. It takes the
// original's documents, as they are stored.
func (r Recast) Array(docs []Document) (*Recasting, error) {
	c := &recaster{Recast: r}
	if err := c.read(docs); err != nil {
		return nil, err
	}
	c.Format = cmp.Or(c.Format, c.from.Format)
	if err := c.chooseGrid(); err != nil {
		return nil, err
	}
	fill, err := c.chooseFill()
	if err != nil {
		return nil, err
	}
	e, err := c.chooseEncoding()
	if err != nil {
		return nil, err
	}
	if c.Format == 2 {
		c.writeV2(e, fill)
	} else if err := c.writeV3(e, fill); err != nil {
		return nil, err
	}
	m := parseDocuments(c.out.Documents, c.Layout)
	if m.Err != nil {
		return nil, m.Err
	}
	if c.out.original, c.out.Array = c.from, m.Array; !m.Array.Type.Equal(c.from.Type) {
		return nil, fmt.Errorf("format %d cannot hold the type %.60s", c.Format, c.from.Type)
	}
	return &c.out, nil
}

func textNamed(docs []Document, name string) []byte {
	if i := slices.IndexFunc(docs, func(d Document) bool { return d.Name == name }); i >= 0 {
		return docs[i].Text
	}
	return nil
}

func parseDocuments(docs []Document, layout ShardLayout) Metadata {
	if text := textNamed(docs, NodeV3); text != nil {
		return ParseV3As(text, layout)
	}
	return ParseArrayV2(textNamed(docs, ArrayV2), textNamed(docs, AttributesV2))
}

func (c *recaster) read(docs []Document) (err error) {
	m := parseDocuments(docs, c.Layout)
	if c.from = m.Array; c.from == nil {
		return cmp.Or(m.Err, errors.New("it is no array"))
	}
	if c.chunks, _ = m.Summary.Chunks.([]int64); c.chunks == nil {
		c.chunks = c.from.Chunks.Largest()
	}
	if m.Summary.Shards != nil {
		c.shards = c.from.Objects.Largest()
	}
	if c.text = textNamed(docs, NodeV3); c.text == nil {
		c.text = textNamed(docs, ArrayV2)
	}
	if c.doc, err = ParseObject(c.text); err != nil {
		return err
	}
	if c.from.Format == 2 {
		return respellV2(c.doc, m.Attributes)
	}
	if c.doc, err = respellV3(c.doc); err == nil && c.Layout == TensorStoreLayout && c.shards != nil {
		_, err = c.Layout.resolve(field[[]any](c.doc, "codecs"), c.shards, make([]int64, len(c.shards)))
	}
	return err
}

func (c *recaster) note(format string, args ...any) {
	c.out.Notes = append(c.out.Notes, fmt.Sprintf(format, args...))
}

// onAxes returns the original's sizes for the copy's axes, with those that are given in their place.
func (c *recaster) onAxes(original, given []int64) []int64 {
	sizes := make([]int64, len(c.Axes))
	for i, axis := range c.Axes {
		if sizes[i] = max(original[axis], 1); given != nil {
			sizes[i] = cmp.Or(given[i], sizes[i])
		}
	}
	return sizes
}

func (c *recaster) chooseGrid() error {
	chunks, shards := c.chunks, c.shards
	c.chunks, c.shards = c.onAxes(chunks, c.Chunks), nil
	switch {
	case c.Shards != nil && c.Format == 2:
		return errors.New("shards need Zarr format 3")
	case c.NoShards || c.Format == 2 || len(c.Axes) == 0 && len(c.from.Shape) > 0:
	case shards != nil:
		c.shards = c.onAxes(shards, c.Shards)
	case c.Shards != nil:
		c.shards = c.onAxes(chunks, c.Shards)
	}
	if err := c.fitShards(shards); err != nil {
		return err
	}
	regular := c.from.Objects.IsRegular()
	whole := slices.Equal(c.Shape, c.from.Shape)
	c.sameGrid = slices.Equal(c.chunks, chunks) && slices.Equal(c.shards, shards) && (c.shards == nil) == (shards == nil) &&
		(regular || whole && c.Chunks == nil && c.Shards == nil && c.Format == 3)
	c.sameChunks = c.sameGrid || c.from.Chunks.IsRegular() && slices.Equal(c.chunks, c.onAxes(chunks, nil)) &&
		grid.Volume(c.chunks) == grid.Volume(c.from.Chunks.Largest())
	if !c.from.Chunks.IsRegular() && c.Format == 2 && c.Chunks == nil {
		return errors.New("format 2 has no chunks of varying size: give --chunks")
	}
	return nil
}

// fitShards makes chunks divide shards, by changing whichever size was not given.
func (c *recaster) fitShards(original []int64) error {
	chunks, shards := slices.Clone(c.chunks), slices.Clone(c.shards)
	for i, shard := range c.shards {
		switch {
		case shard%c.chunks[i] == 0:
		case c.Shards == nil || c.Shards[i] == 0:
			c.shards[i] = grid.CeilDiv(shard, c.chunks[i]) * c.chunks[i]
		case c.Chunks == nil || c.Chunks[i] == 0:
			c.chunks[i] = cut(shard, c.chunks[i], true)
		default:
			return fmt.Errorf("chunks of %v do not divide shards of %v", c.chunks, c.shards)
		}
	}
	if _, err := grid.Product(c.chunks...); err != nil {
		return fmt.Errorf("chunks of %v: %w", c.chunks, err)
	}
	// Shards that had to grow along one axis shrink along the others.
	for c.Shards == nil && c.shards != nil && extent(c.shards) > 2*max(extent(original), extent(c.chunks)) {
		most := 0
		for i := range c.shards {
			if c.shards[i]/c.chunks[i] > c.shards[most]/c.chunks[most] {
				most = i
			}
		}
		c.shards[most] = c.shards[most] / c.chunks[most] / 2 * c.chunks[most]
	}
	if !slices.Equal(chunks, c.chunks) || original != nil && !slices.Equal(shards, c.shards) {
		c.note("it gets chunks of %v in shards of %v, since chunks must divide shards", c.chunks, c.shards)
	}
	return nil
}

// extent is grid.Volume for sizes whose product may overflow.
func extent(sizes []int64) float64 {
	product := 1.0
	for _, n := range sizes {
		product *= float64(n)
	}
	return product
}

func (c *recaster) writeV2(e encoding, fill any) {
	doc := c.doc
	if c.from.Format != 2 {
		doc = Attributes{
			{"zarr_format", 2}, {"shape", nil}, {"chunks", nil}, {"dtype", e.typeV2(c.from.Type)}, {"fill_value", fill},
			{"order", nil}, {"filters", nil}, {"compressor", nil}, {"dimension_separator", "."},
		}
	}
	order := "C"
	if e.fortran {
		order = "F"
	}
	filters, compressor := e.v2()
	doc = doc.assign(Attributes{{"shape", c.Shape}, {"chunks", c.chunks}, {"order", order}, {"filters", filters}, {"compressor", compressor}}...)
	attributes := c.Attributes
	if c.Detached || c.from.Format != 2 {
		doc, attributes = doc.omit(isNCZarrRecord), attributes.omit(isNCZarrRecord)
	}
	if _, has := attributes.Get(dimensionsV2); c.isLabelled() && (has || c.Detached || c.from.Format != 2) {
		attributes = attributes.assign(Attribute{dimensionsV2, c.names()})
	}
	c.out.Documents = documentsV2(ArrayV2, doc, attributes)
}

func documentsV2(name string, doc, attributes Attributes) []Document {
	if len(attributes) == 0 {
		return []Document{faithfulDocument(name, doc)}
	}
	return []Document{faithfulDocument(AttributesV2, attributes), faithfulDocument(name, doc)}
}

func (c *recaster) writeV3(e encoding, fill any) error {
	doc, attributes := c.doc, c.Attributes
	if c.from.Format != 3 {
		spelling, err := typeV3(c.from.Type)
		if err != nil {
			return err
		}
		doc = Attributes{
			{"zarr_format", 3}, {"node_type", "array"}, {"shape", nil}, {"data_type", spelling}, {"chunk_grid", nil},
			{"chunk_key_encoding", named("default", Attribute{"separator", "/"})}, {"fill_value", fill}, {"codecs", nil},
		}
		attributes = attributes.omit(func(name string) bool { return name == dimensionsV2 || isNCZarrRecord(name) })
	}
	codecs, objects := e.v3(), c.chunks
	if c.shards != nil {
		index := []any{named("bytes", Attribute{"endian", "little"}), named("crc32c")}
		codecs, objects = []any{named("sharding_indexed", Attributes{
			{"chunk_shape", c.chunks}, {"codecs", codecs}, {"index_codecs", index}, {"index_location", cmp.Or(e.indexAt, "end")},
		}...)}, c.shards
	}
	if c.out.SameObjects && c.shards != nil {
		stored, _ := ParseObject(c.text) // It has been parsed before.
		codecs = field[[]any](stored, "codecs")
	}
	doc = doc.assign(Attributes{{"shape", c.Shape}, {"codecs", codecs}, {"attributes", append(Attributes{}, attributes...)}}...)
	if !c.sameGrid || c.from.Objects.IsRegular() {
		doc = doc.assign(Attribute{"chunk_grid", named("regular", Attribute{"chunk_shape", objects})})
	}
	if c.isLabelled() && len(c.Shape) > 0 {
		doc = doc.assign(Attribute{"dimension_names", c.names()})
	} else if len(c.Shape) != len(c.from.Shape) {
		doc = doc.omit(func(name string) bool { return name == "dimension_names" })
	}
	c.out.Documents = []Document{faithfulDocument(NodeV3, doc)}
	return nil
}

func typeV3(t dtype.Type) (any, error) {
	switch t.Kind {
	case dtype.Text:
		return "string", nil
	case dtype.Blob:
		return "variable_length_bytes", nil
	}
	return t.V3()
}

// isLabelled reports whether xarray can open the copy.
func (c *recaster) isLabelled() bool {
	return slices.ContainsFunc(c.Names, func(name string) bool { return name != "" }) || len(c.Shape) == 0 && c.InDataset
}

func (c *recaster) names() []any {
	names := make([]any, len(c.Shape))
	for i, name := range c.Names {
		if name != "" {
			names[i] = name
		}
	}
	return names
}
