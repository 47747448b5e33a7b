package netcdf

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"math"
	"strings"

	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/hdf5"
)

const fillValue = "_FillValue"

var errNotNumber = errors.New("it is not a number")

// element is a _FillValue that is already in the array's type.
type element []byte

// describe sets a variable's attributes.
func (p *planner) describe(v *variable) {
	attributes := withoutBookkeeping(v.node.Attributes)
	for _, ours := range v.implied {
		if theirs, ok := attributes.Get(ours.Name); ok && theirs != ours.Value {
			p.omitted.Attribute(v.node, ours.Name, errors.New("it is replaced by one that describes the array's type"))
		}
	}
	attributes = append(attributes, v.implied...)

	// To xarray a v2 fill_value marks missing data, and a v3 one does not. It is
	// only a default where netCDF cannot mask, and so not worth a complaint.
	a := v.node.Array
	isDefault := !canMask(a.Type) && len(bytes.Trim(a.Fill, "\x00")) == 0
	if a.Format == 2 && !a.FillIsNull && !isDefault {
		attributes = append(attributes, metadata.Attribute{Name: fillValue, Value: element(a.Fill)})
	}
	v.Attributes = p.convertAttributes(v.node, attributes, v.convertAttribute)
}

// canMask reports whether xarray would apply a _FillValue rightly to this type
// as it is shown. A masked boolean would come back as true.
func canMask(t dtype.Type) bool { return t.Kind != dtype.Bool && t.Kind != dtype.Unicode }

// convertAttribute takes care of the attributes that readers act on.
func (v *variable) convertAttribute(a metadata.Attribute) (hdf5.Value, error) {
	t := v.node.Array.Type
	switch {
	case a.Name == fillValue:
		return v.convertFill(a.Value)
	case a.Name == "missing_value":
		return v.convertMissing(a)
	case a.Name == "scale_factor", a.Name == "add_offset", strings.HasPrefix(a.Name, "_Quantize"):
		if value, ok := oneNumber(a.Value); ok {
			return value, nil
		}
		return hdf5.Value{}, errNotNumber
	case a.Name == "_Encoding" && t.Kind == dtype.Text && a.Value != "utf-8":
		return hdf5.Value{}, errors.New("the strings are UTF-8")
	}
	return convertPlain(a)
}

func oneNumber(v any) (hdf5.Value, bool) {
	value, ok := numbers(asList(v))
	return value, ok && value.Shape[0] == 1
}

func (v *variable) convertFill(value any) (hdf5.Value, error) {
	t := v.node.Array.Type
	if !canMask(t) {
		return hdf5.Value{}, errors.New("netCDF cannot mask this type")
	}
	fill, ok := value.(element)
	if !ok {
		var err error
		if fill, err = parseElement(t, value); err != nil {
			return hdf5.Value{}, err
		}
	}
	switch t.Kind {
	case dtype.Text:
		var s string
		if err := json.Unmarshal(fill, &s); err != nil {
			return hdf5.Value{}, err
		}
		return hdf5.Strings([]int64{1}, [][]byte{[]byte(s)}), checkText(s)
	case dtype.Bytes:
		return hdf5.Text(string(fill[:max(len(bytes.TrimRight(fill, "\x00")), 1)])), nil
	default:
		v.Fill = view.Widen(t, fill)
		return hdf5.Vector(v.Type, v.Fill), nil
	}
}

// convertMissing casts missing_value to the variable's type if it can, because
// readers compare without rounding: 1e20 equals no float32.
func (v *variable) convertMissing(a metadata.Attribute) (hdf5.Value, error) {
	t, items := v.node.Array.Type, asList(a.Value)
	if _, isNumber := numberType(t); !isNumber || t.Kind == dtype.Bool {
		return convertPlain(a)
	}
	var cast []byte
	for _, item := range items {
		e, err := parseElement(t, item)
		if err != nil {
			if value, ok := numbers(items); ok {
				return value, nil
			}
			return hdf5.Value{}, errNotNumber
		}
		cast = append(cast, e...)
	}
	return hdf5.Vector(v.Type, view.Widen(t, cast)), nil
}

// parseElement reads an attribute as one element of type t.
func parseElement(t dtype.Type, value any) (element, error) {
	items := asList(value)
	if len(items) != 1 || items[0] == nil {
		return nil, errors.New("it is not a single value")
	}
	value = items[0]
	// In v3, xarray spells a float of any size as the base64 of a float64.
	if s, ok := value.(string); ok && view.WideType(t).Kind == dtype.Float {
		if b, err := base64.StdEncoding.DecodeString(s); err == nil && len(b) == 8 {
			value = math.Float64frombits(binary.LittleEndian.Uint64(b))
		}
	}
	text, err := view.JSONText(value)
	if err != nil {
		return nil, err
	}
	return t.ParseFill(json.RawMessage(text))
}
