package metadata

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/dtype"
)

// dimensionsV2 is the attribute in which xarray and netCDF-C name the dimensions.
const dimensionsV2 = "_ARRAY_DIMENSIONS"

// ParseGroupV2 reads a .zgroup, and a .zattrs unless that is nil.
func ParseGroupV2(zgroup, zattrs []byte) Metadata {
	m := Metadata{Format: 2, IsGroup: true}
	m.readAttributesV2(zattrs)
	doc, err := newParser(zgroup).document("")
	if err == nil {
		err = checkFormat(doc, 2)
	}
	m.finish(GroupV2, err)
	return m
}

// ParseArrayV2 reads a .zarray, and a .zattrs unless that is nil. Broken
// attributes fail the array: they may hold its scale or its missing value.
func ParseArrayV2(zarray, zattrs []byte) Metadata {
	m := Metadata{Format: 2, IsArray: true}
	m.readAttributesV2(zattrs)
	doc, err := newParser(zarray).document("")
	if err == nil {
		err = m.readArrayV2(doc)
	}
	if m.Array != nil && isFromNetCDF(doc, m.Attributes) {
		m.Array.NetCDF = slices.DeleteFunc(slices.Clone(doc), func(a Attribute) bool { return !isNCZarrMark(a) })
	}
	m.finish(ArrayV2, err)
	return m
}

func (m *Metadata) readAttributesV2(zattrs []byte) {
	if zattrs != nil {
		attributes, err := newParser(zattrs).document("")
		if err == nil {
			m.Attributes = attributes
		}
		m.finish(AttributesV2, err)
	}
}

func (m *Metadata) readArrayV2(doc Attributes) error {
	if err := checkFieldSizes(doc, "dtype", "fill_value", "filters", "compressor"); err != nil {
		return err
	}
	habitErr := respellV2(doc, m.Attributes)
	shape, shapeErr := sizes(doc, "shape")
	chunks, chunksErr := sizes(doc, "chunks")
	fortran, orderErr := orderV2(doc.value("order"), len(shape))
	keys, keysErr := keysV2(doc.value("dimension_separator"))
	filters, compressor, codecsErr := codecsV2(doc)
	all := slices.Clone(filters)
	if compressor != nil {
		all = append(all, *compressor)
	}
	typ, typeErr := typeV2(doc.value("dtype"), all)
	m.Summary.Chunks, m.Summary.Codecs = chunks, specNames(all)
	return m.bind(declaration{
		shape: shape, runs: regularRuns(chunks), typ: typ, fill: doc.value("fill_value"), keys: keys,
		names:  m.Attributes.value(dimensionsV2),
		codecs: []any{fortran, field[[]any](doc, "filters"), doc.value("compressor")},
		chain:  func(e chain.Element) (*chain.Chain, error) { return chain.NewV2(e, fortran, filters, compressor) },
	}, cmp.Or(checkFormat(doc, 2), doc.require("shape", "chunks", "dtype"),
		shapeErr, chunksErr, orderErr, keysErr, codecsErr, typeErr, habitErr))
}

func specNames(specs []chain.Spec) []string {
	names := make([]string, len(specs))
	for i, spec := range specs {
		names[i] = spec.Name
	}
	return names
}

func orderV2(order any, rank int) (fortran bool, err error) {
	if order == "C" || order == "F" || order == nil && rank < 2 {
		return order == "F", nil
	}
	return false, fmt.Errorf(`order is %s, not "C" or "F"`, show(order))
}

func keysV2(separator any) (keyEncoding, error) {
	keys, err := keyEncoding{separator: "."}.withSeparator(separator)
	keys.assumed = separator == nil
	return keys, err
}

// withSeparator applies a stored override, if there is one.
func (k keyEncoding) withSeparator(separator any) (keyEncoding, error) {
	switch separator {
	case nil:
	case ".":
		k.separator = "."
	case "/":
		k.separator = "/"
	default:
		return k, fmt.Errorf(`the key separator is %s, not "." or "/"`, show(separator))
	}
	return k, nil
}

func codecsV2(doc Attributes) (filters []chain.Spec, compressor *chain.Spec, err error) {
	items, isList := doc.value("filters").([]any)
	if !isList && doc.value("filters") != nil {
		return nil, nil, errors.New("filters is not a list")
	}
	for _, item := range items {
		filter, err := specV2(item)
		if err != nil {
			return nil, nil, fmt.Errorf("a filter %w", err)
		}
		filters = append(filters, *filter)
	}
	if v := doc.value("compressor"); v != nil {
		if compressor, err = specV2(v); err != nil {
			return nil, nil, fmt.Errorf("the compressor %w", err)
		}
	}
	return filters, compressor, nil
}

func specV2(v any) (*chain.Spec, error) {
	object, _ := v.(Attributes)
	id, ok := object.value("id").(string)
	if !ok {
		return nil, errors.New("has no id")
	}
	config := slices.DeleteFunc(slices.Clone(object), func(a Attribute) bool { return a.Name == "id" })
	return &chain.Spec{Name: id, Config: strict(config)}, nil
}

// typeV2 lets the first codec say what a variable-length type holds. It does so
// whatever the dtype, because zarr-python 3.0 gave such arrays "<U0" or "|S0".
func typeV2(spelling any, codecs []chain.Spec) (dtype.Type, error) {
	var first string
	if len(codecs) > 0 {
		first = codecs[0].Name
	}
	switch first {
	case "vlen-utf8":
		return dtype.Type{Kind: dtype.Text}, nil
	case "vlen-bytes":
		return dtype.Type{Kind: dtype.Blob}, nil
	}
	t, err := dtype.ParseV2(strict(spelling))
	if t.IsVariable() && first != "categorize" {
		t.Kind = dtype.JSON
	}
	if err != nil {
		return dtype.Type{}, err
	}
	return t, nil
}
