package metadata

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/zarrfs/zarrfs/internal/dtype"
)

// Model is a readable array that a new one takes after.
type Model struct {
	Metadata
	// Stored is the type in the byte order that format 2 declares.
	Stored dtype.Type

	texts Texts
	doc   Attributes
}

// NewModel takes an array's documents, and what they say.
func NewModel(texts Texts, m Metadata) (*Model, error) {
	doc, err := ParseObject(texts[texts.arrayDocument()])
	if err != nil {
		return nil, err
	}
	model := &Model{Metadata: m, Stored: m.Array.Type, texts: texts, doc: doc}
	if m.Format == 3 {
		return model, nil
	}
	if declared, err := dtype.ParseV2(strict(doc.value("dtype"))); err == nil && !model.Stored.IsVariable() {
		model.Stored = declared
	}
	// What some habits mean depends on marks that the new array will not have.
	return model, respellV2(doc, m.Attributes)
}

// Names returns the model's dimension names, or nil.
func (m *Model) Names() []string {
	if names := m.texts.dimensionNames(m.Array); len(names) > 0 {
		return names
	}
	return nil
}

// NewTexts returns the documents of a new array. What the Template leaves open is as in its
// Model, if it has one, as far as the array's rank, type and format allow.
func (t Template) NewTexts(shape []int64, typ dtype.Type, fortran bool) (Texts, error) {
	given := t
	if t.Model != nil {
		t.Model.complete(&t, len(shape), typ)
	}
	doc, err := t.NewArray(shape, typ, fortran)
	if err != nil {
		return nil, err
	}
	texts := Texts{doc.Name: doc.Text}
	if t.Model != nil {
		t.Model.passAttributes(texts, typ)
		t.Model.passEncoding(texts, given, len(shape), typ)
	}
	if t.Format == 2 && t.Dimensions != nil {
		texts.setAttribute(strict(t.Dimensions), dimensionsV2)
	}
	if t.FillValue != nil {
		typ, format := typ.WithOrder(false), cmp.Or(t.Format, 3)
		fill, err := typ.ParseFill(t.FillValue)
		if err != nil {
			return nil, fmt.Errorf("fill_value: %w", err)
		}
		if format == 3 || string(t.FillValue) != "null" {
			t.FillValue = typ.FillJSON(fill, format)
		}
		texts.set(doc.Name, t.FillValue, "fill_value")
	}
	return texts, nil
}

// complete fills in all that a Template can say of the model.
func (m *Model) complete(t *Template, rank int, typ dtype.Type) {
	if rank == len(m.Array.Shape) {
		if t.Chunks == nil {
			if t.Chunks, _ = m.Summary.Chunks.([]int64); t.Chunks == nil {
				t.Chunks = m.Array.Chunks.Largest()
			}
		}
		if t.Shards == nil && m.Summary.Shards != nil && t.Format != 2 {
			t.Shards = m.Array.Objects.Largest()
		}
	}
	t.Codec = cmp.Or(t.Codec, m.codec())
	// A zero stays the default, which in format 2 masks nothing.
	if t.Fill == "" && !m.Array.FillIsNull && slices.Max(append([]byte{0}, m.Array.Fill...)) > 0 {
		text := strings.Trim(string(m.Summary.FillValue), `"`)
		if _, err := typ.WithOrder(false).ParseTypedFill(text); err == nil {
			t.Fill = text
		}
	}
}

// innerCodecs returns those of a format 3 document's codecs that encode one chunk.
func innerCodecs(codecs []any) (inner []any) {
	for _, item := range codecs {
		if name, config := extension(item); name == "sharding_indexed" {
			return append(inner, innerCodecs(field[[]any](config, "codecs"))...)
		}
		inner = append(inner, item)
	}
	return inner
}

// codec returns the model's compressor as a Template spells it, or "" if none can.
func (m *Model) codec() string {
	config := field[Attributes](m.doc, "compressor")
	name := field[string](config, "id")
	for _, item := range innerCodecs(field[[]any](m.doc, "codecs")) {
		if own, settings := extension(item); name == "" && CodecNamed(own) != "" {
			name, config = own, settings
		}
	}
	if name == "" && !slices.ContainsFunc(m.Summary.Codecs, func(name string) bool { return !OnlyArranges(name) }) {
		return noCompressor
	}
	spelling := CodecNamed(name)
	for _, setting := range []string{"cname", "clevel", "level", "shuffle"} {
		word := strings.Trim(string(strict(config.value(setting))), `"`)
		if n, ok := integer(config.value(setting)); ok && setting == "shuffle" && n >= 0 && n < int64(len(bloscShuffles)) {
			word = bloscShuffles[n]
		}
		if _, err := parseCompressor(spelling + ":" + word); err == nil {
			spelling += ":" + word
		}
	}
	return spelling
}

// CodecNamed returns a stored compressor's name as a Template spells it, or "" if none can.
func CodecNamed(name string) string {
	name = strings.TrimPrefix(name, "numcodecs.")
	if _, known := levels[name]; !known {
		return ""
	}
	return name
}

// OnlyArranges reports whether a codec has no bearing on values or on compression.
func OnlyArranges(name string) bool {
	return slices.Contains([]string{"bytes", "transpose", "sharding_indexed", "crc32c"}, name)
}

// passEncoding replaces what a Template can only approximate by the model's own words.
func (m *Model) passEncoding(texts Texts, given Template, rank int, typ dtype.Type) {
	name := texts.arrayDocument()
	if name != m.texts.arrayDocument() || !typ.WithOrder(false).Equal(m.Array.Type) {
		return
	}
	fields := []string{"dimension_separator", "chunk_key_encoding"}
	if given.Fill == "" {
		fields = append(fields, "fill_value")
	}
	sameRank := rank == len(m.Array.Shape)
	sameGrid := sameRank && given.Chunks == nil && given.Shards == nil
	if sameGrid {
		fields = append(fields, "chunk_grid")
	}
	switch inner := innerCodecs(field[[]any](m.doc, "codecs")); {
	case name == ArrayV2:
		if fields = append(fields, "filters", "order"); given.Codec == "" {
			fields = append(fields, "compressor")
		}
	case given.Codec != "" || len(inner) == 0 || !sameRank && slices.Contains(m.Summary.Codecs, "transpose"):
	case sameGrid:
		fields = append(fields, "codecs")
	default:
		own, _ := items(textAt(texts[name], "codecs"))
		if textAt(own[0], "configuration", "codecs") == nil {
			texts.set(name, spelled(inner), "codecs")
		} else {
			texts.set(name, listOf([][]byte{withText(own[0], spelled(inner), "configuration", "codecs")}), "codecs")
		}
	}
	for _, field := range fields {
		if value, has := m.doc.Get(field); has && (value != nil || name == ArrayV2 && field != "dimension_separator" && field != "order") {
			texts.set(name, strict(value), field)
		}
	}
}

// passAttributes leaves out what speaks of the model's place, or would not suit the new array.
func (m *Model) passAttributes(texts Texts, typ dtype.Type) {
	attributes := objectOf(m.texts.attributes())
	sameFormat := texts.arrayDocument() == m.texts.arrayDocument()
	attributes.members = slices.DeleteFunc(attributes.members, func(a member) bool {
		isTypes := strings.EqualFold(a.name, "_nczarr_attr") && sameFormat
		return a.name == dimensionsV2 || isNCZarrName(a.name) && !isTypes ||
			a.name == "_FillValue" && (!sameFormat || typ.Kind != m.Array.Type.Kind)
	})
	if len(attributes.members) > 0 {
		texts.setAttribute(attributes.Text())
	}
}
