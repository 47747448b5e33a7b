package netcdf

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/hdf5"
)

// MaxAttributes is the most attributes of one group or variable. It leaves room
// for those that the format adds.
const MaxAttributes = hdf5.MaxAttributes - 8

// reserved names belong to HDF5, to netCDF-C or to this file.
var reserved = []string{
	"CLASS", "NAME", "DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST",
	"_Netcdf4Dimid", "_Netcdf4Coordinates", "_IsNetcdf4", "_SuperblockVersion", "_Format", "_Codecs",
	view.OmittedAttribute,
}

// withoutBookkeeping drops the attributes in which xarray and NCZarr describe
// the store's structure. xarray hides them too.
func withoutBookkeeping(attributes metadata.Attributes) metadata.Attributes {
	return slices.DeleteFunc(slices.Clone(attributes), func(a metadata.Attribute) bool {
		return a.Name == arrayDimensions || strings.HasPrefix(strings.ToLower(a.Name), "_nc")
	})
}

// convertAttributes keeps the last attribute of each name, as JSON readers do.
func (p *planner) convertAttributes(n *catalog.Node, attributes metadata.Attributes,
	convert func(metadata.Attribute) (hdf5.Value, error),
) (converted []hdf5.Attribute) {
	last := make(map[string]int, len(attributes))
	for i, a := range attributes {
		last[a.Name] = i
	}
	for i, a := range attributes {
		if last[a.Name] != i {
			continue
		}
		if len(converted) == MaxAttributes {
			p.omitted.Node(n, fmt.Errorf("all attributes after the first %d", MaxAttributes))
			break
		}
		value, err := convert(a)
		if slices.Contains(reserved, a.Name) {
			err = errors.New("the name is reserved in netCDF")
		}
		if err = cmp.Or(checkName(a.Name), err); err != nil {
			p.omitted.Attribute(n, a.Name, err)
			continue
		}
		converted = append(converted, hdf5.Attribute{Name: a.Name, Value: value})
	}
	return converted
}

// convertPlain gives an attribute the type that xarray would save it in. What
// has none, such as an object or a mixed list, becomes JSON text.
func convertPlain(a metadata.Attribute) (hdf5.Value, error) {
	if s, ok := a.Value.(string); ok {
		return hdf5.Text(s), checkText(s)
	}
	items := asList(a.Value)
	if value, ok := numbers(items); ok {
		return value, nil
	}
	texts := make([][]byte, len(items))
	for i, item := range items {
		s, ok := item.(string)
		if !ok || checkText(s) != nil {
			text, err := view.JSONText(a.Value)
			return hdf5.Text(text), err
		}
		texts[i] = []byte(s)
	}
	return hdf5.Strings([]int64{int64(len(texts))}, texts), nil
}

func checkText(s string) error {
	if strings.Contains(s, "\x00") {
		return errNUL
	}
	return nil
}

// asList makes a list of a single value: netCDF does not tell them apart.
func asList(value any) []any {
	if items, ok := value.([]any); ok {
		return items
	}
	return []any{value}
}

// numberForms are tried in order. bits reports whether a form holds an item.
var numberForms = []struct {
	hdf5.Type
	size int
	bits func(item any) (uint64, bool)
}{
	{hdf5.Integer(8, true), 8, func(item any) (uint64, bool) {
		text, _ := item.(json.Number)
		n, err := text.Int64()
		return uint64(n), err == nil
	}},
	{hdf5.Integer(8, false), 8, func(item any) (uint64, bool) {
		text, _ := item.(json.Number)
		n, err := strconv.ParseUint(text.String(), 10, 64)
		return n, err == nil
	}},
	{hdf5.Float(8), 8, func(item any) (uint64, bool) {
		f, ok := asFloat(item)
		return math.Float64bits(f), ok
	}},
	{hdf5.Integer(1, true), 1, func(item any) (uint64, bool) {
		if item == true {
			return 1, true
		}
		return 0, item == false
	}},
}

// asFloat refuses an integer that it would round.
func asFloat(item any) (float64, bool) {
	text, isText := item.(json.Number)
	if !isText {
		f, ok := item.(float64)
		return f, ok
	}
	f, err := text.Float64()
	exact := strings.ContainsAny(text.String(), ".eE") || strconv.FormatFloat(f, 'f', 0, 64) == text.String()
	return f, err == nil && exact
}

func numbers(items []any) (hdf5.Value, bool) {
forms:
	for _, form := range numberForms {
		var data []byte
		for _, item := range items {
			bits, ok := form.bits(item)
			if !ok {
				continue forms
			}
			data = binary.LittleEndian.AppendUint64(data, bits)[:len(data)+form.size]
		}
		return hdf5.Vector(form.Type, data), true
	}
	return hdf5.Value{}, false
}
