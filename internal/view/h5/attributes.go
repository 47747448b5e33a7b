package h5

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/meaning"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/hdf5"
)

// MaxAttributes is the most attributes of one group or dataset. It leaves room for
// one that the file adds.
const MaxAttributes = hdf5.MaxAttributes - 1

// dimensionLabels is where HDF5 keeps the names of a dataset's dimensions.
const dimensionLabels = "DIMENSION_LABELS"

// reserved names belong to this file, or have a type that libhdf5 does not check.
var reserved = []string{view.OmittedAttribute, dimensionLabels, "DIMENSION_LIST", "REFERENCE_LIST"}

func (p *planner) attributes(n *catalog.Node, attributes metadata.Attributes) (converted []hdf5.Attribute) {
	for _, a := range attributes {
		if len(converted) == MaxAttributes {
			p.omitted.Node(n, fmt.Errorf("all attributes after the first %d", MaxAttributes))
			break
		}
		if value, err := convert(a); err != nil {
			p.omitted.Attribute(n, a.Name, err)
		} else {
			converted = append(converted, hdf5.Attribute{Name: a.Name, Value: value})
		}
	}
	return converted
}

// convert gives an attribute the type and shape that h5py would. What has none, such
// as an object or a mixed list, becomes JSON text.
func convert(a metadata.Attribute) (hdf5.Value, error) {
	if err := checkName(a.Name); err != nil {
		return hdf5.Value{}, err
	}
	if slices.Contains(reserved, a.Name) {
		return hdf5.Value{}, errors.New("the name is reserved")
	}
	if a.Value == nil {
		return hdf5.Null(hdf5.Float(4)), nil
	}
	if text, ok := a.Value.(string); ok {
		return stringsOf(nil, []string{text})
	}
	shape, items := flatten(a.Value)
	switch flat := meaning.Plain(items); {
	case len(items) == 0:
		return hdf5.Shaped(hdf5.Float(8), shape, nil), nil // as in numpy
	case flat.Numbers != nil:
		t, err := typeOf(flat.Type)
		return hdf5.Shaped(t, shape, flat.Numbers), err
	case flat.Strings != nil:
		return stringsOf(shape, flat.Strings)
	}
	return scalarString(meaning.Plain(a.Value).String()), nil
}

func scalarString(s string) hdf5.Value { return hdf5.Strings(nil, [][]byte{[]byte(s)}) }

func stringsOf(shape []int64, texts []string) (hdf5.Value, error) {
	items := make([][]byte, len(texts))
	for i, s := range texts {
		if strings.Contains(s, "\x00") {
			return hdf5.Value{}, errNUL
		}
		items[i] = []byte(s)
	}
	return hdf5.Strings(shape, items), nil
}

// flatten takes nested lists apart for as long as they are of one length.
func flatten(value any) (shape []int64, items []any) {
	for items = []any{value}; len(items) > 0 && len(shape) < hdf5.MaxRank; {
		first, _ := items[0].([]any)
		var inner []any
		for _, item := range items {
			list, ok := item.([]any)
			if !ok || len(list) != len(first) {
				return shape, items
			}
			inner = append(inner, list...)
		}
		shape, items = append(shape, int64(len(first))), inner
	}
	return shape, items
}
