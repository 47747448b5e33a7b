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

const consolidatedV3 = "consolidated_metadata"

var (
	nodeFields     = []string{"zarr_format", "node_type", "attributes"}
	requiredFields = []string{"shape", "data_type", "chunk_grid", "chunk_key_encoding", "fill_value", "codecs"}
	arrayFields    = slices.Concat(nodeFields, requiredFields, []string{"dimension_names", "storage_transformers"})
)

// ParseV3 reads a zarr.json whose writer is unknown.
func ParseV3(text []byte) Metadata { return ParseV3As(text, "") }

// ParseV3As reads a zarr.json whose transposed shards, if any, have a given layout.
func ParseV3As(text []byte, layout ShardLayout) Metadata {
	m := Metadata{Format: 3}
	doc, err := newParser(text).document(consolidatedV3)
	if err == nil {
		err = m.readNodeV3(doc, layout)
	}
	m.finish(NodeV3, err)
	return m
}

func (m *Metadata) readNodeV3(doc Attributes, layout ShardLayout) error {
	kind := doc.value("node_type")
	m.IsArray, m.IsGroup = kind == "array", kind == "group"
	err := checkFormat(doc, 3)
	attributes, attributesErr := attributesV3(doc.value("attributes"))
	m.Attributes, err = attributes, cmp.Or(err, attributesErr)
	switch {
	case m.IsArray:
		return m.readArrayV3(doc, layout, cmp.Or(err, checkUnderstood(doc, arrayFields)))
	case m.IsGroup:
		return cmp.Or(err, checkUnderstood(doc, nodeFields))
	}
	return cmp.Or(err, fmt.Errorf(`node_type is %s, not "array" or "group"`, show(kind)))
}

// attributesV3 accepts an empty list, as R writes an empty object.
func attributesV3(v any) (Attributes, error) {
	attributes, isObject := v.(Attributes)
	if items, isList := v.([]any); isObject || v == nil || isList && len(items) == 0 {
		return attributes, nil
	}
	return nil, errors.New("attributes is not an object")
}

// isOptional reports whether an extension allows itself to be ignored.
func isOptional(v any) bool {
	object, _ := v.(Attributes)
	return object.value("must_understand") == false
}

func checkUnderstood(doc Attributes, known []string) error {
	for _, member := range doc {
		if !slices.Contains(known, member.Name) && !isOptional(member.Value) {
			return fmt.Errorf(`the field %.60q is unknown, and not marked "must_understand": false`, member.Name)
		}
	}
	return nil
}

// extension reads an object with a name and a configuration, or a bare name.
func extension(v any) (name string, config Attributes) {
	if object, ok := v.(Attributes); ok {
		return field[string](object, "name"), field[Attributes](object, "configuration")
	}
	name, _ = v.(string)
	return name, nil
}

func (m *Metadata) readArrayV3(doc Attributes, layout ShardLayout, refusal error) error {
	if err := checkFieldSizes(doc, "data_type", "fill_value", "codecs"); err != nil {
		return err
	}
	doc, habitErr := respellV3(doc)
	shape, shapeErr := sizes(doc, "shape")
	runs, gridErr := m.gridV3(doc.value("chunk_grid"))
	var layoutErr error
	// TensorStore has only regular grids.
	if shard, isRegular := m.Summary.Chunks.([]int64); isRegular && len(shard) == len(shape) {
		if shard, layoutErr = layout.resolve(field[[]any](doc, "codecs"), shard, shape); layoutErr == nil {
			runs = regularRuns(shard)
		}
	}
	keys, keysErr := keysV3(doc.value("chunk_key_encoding"))
	specs, parsed, codecsErr := codecsV3(doc.value("codecs"))
	typ, typeErr := dtype.ParseV3(strict(doc.value("data_type")))
	if typeErr != nil {
		typ = dtype.Type{}
	}
	m.Summary.Codecs = specNames(specs)
	return m.bind(declaration{
		shape: shape, runs: runs, typ: typ, fill: doc.value("fill_value"), keys: keys,
		names: doc.value("dimension_names"), codecs: parsed,
		chain: func(e chain.Element) (*chain.Chain, error) { return chain.NewV3(e, specs) },
	}, cmp.Or(refusal, doc.require(requiredFields...), shapeErr, habitErr, gridErr, keysErr, codecsErr, typeErr,
		checkTransformers(doc.value("storage_transformers")), layoutErr))
}

func checkTransformers(v any) error {
	items, isList := v.([]any)
	if !isList && v != nil {
		return errors.New("storage_transformers is not a list")
	}
	for _, item := range items {
		if name, _ := extension(item); !isOptional(item) {
			return fmt.Errorf("unsupported storage transformer %.60q", name)
		}
	}
	return nil
}

func keysV3(v any) (keyEncoding, error) {
	name, config := extension(v)
	switch name {
	case "default":
		return keyEncoding{prefix: "c", separator: "/"}.withSeparator(config.value("separator"))
	case "v2":
		return keyEncoding{separator: "."}.withSeparator(config.value("separator"))
	}
	return keyEncoding{}, fmt.Errorf("unsupported chunk key encoding %.60q", name)
}

// codecsV3 also returns the codecs in one spelling, for comparing.
func codecsV3(v any) (specs []chain.Spec, parsed []any, err error) {
	items, isList := v.([]any)
	if !isList {
		return nil, nil, errors.New("codecs is not a list")
	}
	for i, item := range items {
		name, config := extension(item)
		if name == "" {
			return nil, nil, fmt.Errorf("codec %d has no name", i)
		}
		parsed = append(parsed, name, config)
		if chain.Known(name) || !isOptional(item) {
			specs = append(specs, chain.Spec{Name: name, Config: strict(config)})
		}
	}
	return specs, parsed, nil
}

func (m *Metadata) gridV3(v any) ([][]grid.Run, error) {
	name, config := extension(v)
	switch name {
	case "regular":
		chunk, err := sizes(config, "chunk_shape")
		m.Summary.Chunks = chunk
		return regularRuns(chunk), err
	case "rectilinear":
		if kind := config.value("kind"); kind != "inline" {
			return nil, fmt.Errorf("unsupported kind of rectilinear grid: %s", show(kind))
		}
		axes, isList := config.value("chunk_shapes").([]any)
		if !isList {
			return nil, errors.New("chunk_shapes is not a list")
		}
		m.Summary.Chunks = strict(axes)
		return rectilinearRuns(axes)
	}
	return nil, fmt.Errorf("unsupported chunk grid %.60q", name)
}

func rectilinearRuns(axes []any) ([][]grid.Run, error) {
	runs := make([][]grid.Run, len(axes))
	for i, axis := range axes {
		items, isList := axis.([]any)
		if !isList {
			items = []any{axis}
		}
		for _, item := range items {
			r, ok := readRun(item)
			if !ok {
				return nil, fmt.Errorf("axis %d of chunk_shapes holds %s, not a size or a [size, count] pair", i, show(item))
			}
			if !isList {
				r.Count = grid.MaxProduct
			}
			runs[i] = append(runs[i], r)
		}
	}
	return runs, nil
}

func readRun(v any) (grid.Run, bool) {
	pair, isPair := v.([]any)
	if !isPair || len(pair) != 2 {
		size, ok := integer(v)
		return grid.Run{Size: size, Count: 1}, ok
	}
	size, sizeOK := integer(pair[0])
	count, countOK := integer(pair[1])
	return grid.Run{Size: size, Count: count}, sizeOK && countOK
}
