package meaning

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/zarrfs/zarrfs/internal/dtype"
)

// The CF conventions give some attributes a type, and their readers rely on it:
// netCDF4-python unpacks into the type of scale_factor, and compares limits and
// missing values without rounding. JSON has lost those types.

const (
	fillValue   = "_FillValue"
	scaleFactor = "scale_factor"
	addOffset   = "add_offset"
	unsigned    = "_Unsigned"
)

// likeElements are the attributes that have the array's own type.
var likeElements = []string{"missing_value", "valid_min", "valid_max", "valid_range", "flag_values", "flag_masks"}

func (d *describer) readCF(recorded map[string]string) {
	if a, ok := d.Attributes.Get(unsigned); ok {
		// xarray knows only the lower case, and netCDF4-python only text.
		if word := strings.ToLower(a.String()); word == "true" || word == "false" {
			d.Attributes = d.Attributes.With(Text(unsigned, word))
		}
	}
	d.readPacking(recorded)
	if !isNumber(d.Node.Array.Type) {
		return
	}
	for _, name := range likeElements {
		a, ok := d.Attributes.Get(name)
		// A limit of another recorded type may be one of unpacked values.
		if !ok || a.Type.Kind != 0 && recorded[name] != "" && name != "missing_value" {
			continue
		}
		items := numberItems(a.stored)
		typed, ok := cast(d.Node.Array.Type, items, d.element)
		if !ok {
			typed, ok = inferNumbers(items)
		}
		if ok && len(items) > 0 {
			typed.Name, typed.stored = name, a.stored
			d.Attributes = d.Attributes.With(typed)
		} else if !strings.HasPrefix(name, "flag_") { // no reader computes with flags
			d.drop(name, errNotNumber)
		}
	}
}

// numberItems returns the items of an attribute that should be numbers.
func numberItems(value any) []any {
	if s, ok := value.(string); ok && !strings.HasSuffix(s, "=") {
		return words(s)
	}
	return asList(value)
}

func (d *describer) drop(name string, why error) {
	d.Attributes = d.Attributes.Without(name)
	d.ignore(attributeError(name, why))
}

// element is parseElement, except that under _Unsigned a number may be spelled as
// readers will see it: 255 for the int8 -1.
func (d *describer) element(t dtype.Type, value any) ([]byte, error) {
	element, err := parseElement(t, value)
	if err != nil {
		return parseElement(d.ValueType(), value)
	}
	return element, nil
}

// readPacking makes both numbers float64, as xarray takes them to be. On float32
// elements CF wants float32, which they get unless that would round them.
func (d *describer) readPacking(recorded map[string]string) {
	packing, t := Packing{Scale: 1}, float64Type
	if d.Node.Array.Type.Equal(float32Type) {
		t = float32Type
	}
	var untyped Attributes
	for _, part := range []struct {
		name  string
		value *float64
	}{{scaleFactor, &packing.Scale}, {addOffset, &packing.Offset}} {
		a, ok := d.Attributes.Get(part.name)
		if !ok {
			continue
		}
		if a.stored == nil {
			d.drop(a.Name, errNotNumber)
			continue
		}
		number, ok := cast(float64Type, numberItems(a.stored), parseElement)
		if !ok || len(number.Numbers) != 8 {
			d.Err = fmt.Errorf("its %s is not a number", a.Name)
			return
		}
		*part.value = math.Float64frombits(binary.LittleEndian.Uint64(number.Numbers))
		if float64(float32(*part.value)) != *part.value {
			t = float64Type
		}
		if recorded[a.Name] == "" || a.Type.Kind != dtype.Float {
			untyped = append(untyped, a)
		}
	}
	for _, a := range untyped {
		typed, _ := cast(t, numberItems(a.stored), parseElement)
		typed.Name, typed.stored = a.Name, a.stored
		d.Attributes = d.Attributes.With(typed)
	}
	if packing != (Packing{Scale: 1}) {
		d.Packing = &packing
	}
}

// findMissing weighs the _FillValue attribute against Zarr's fill value. Where
// both mark missing data, xarray takes the latter.
func (d *describer) findMissing() {
	a := d.Node.Array
	if attribute, ok := d.Attributes.Get(fillValue); ok {
		err := errors.New("it is not a single value")
		if items := asList(attribute.stored); len(items) == 1 {
			d.Missing, err = d.element(a.Type, items[0])
		}
		if d.Attributes = d.Attributes.Without(fillValue); err != nil {
			d.ignore(attributeError(fillValue, err))
		}
	}
	if !d.fillIsMissing() {
		return
	}
	if d.Missing != nil && !bytes.Equal(d.Missing, a.Fill) {
		d.ignore(attributeError(fillValue, errors.New("the array's fill value takes its place")))
	}
	d.Missing = a.Fill
}

// fillIsMissing reports whether Zarr's fill value marks missing data, and is not
// merely what unwritten chunks hold. In v2 xarray and GDAL say that it does. In
// v3 only GDAL does. But zero is what libraries put when nobody chose anything.
func (d *describer) fillIsMissing() bool {
	a := d.Node.Array
	isZero := len(bytes.Trim(a.Fill, "\x00")) == 0 || a.Type.IsVariable() && string(a.Fill) == `""`
	switch {
	case a.FillIsNull:
		return false
	case a.Format == 3:
		return d.Missing == nil && d.Raster != nil && (!isZero || field(d.Node.Attributes, gdalCRS) != nil)
	case !isZero:
		return true
	}
	_, countsTime := d.clock()
	return d.Missing == nil && isNumber(a.Type) && !countsTime && !d.IsCoordinate() && !d.isImage
}

// HasMask reports whether any element is marked as missing other than by being NaN.
func (a *Array) HasMask() bool {
	nan, _ := parseElement(a.Node.Array.Type, "NaN")
	return a.Missing != nil && !bytes.Equal(a.Missing, nan) || a.Attributes.index("missing_value") >= 0
}

// ValueType returns the array's type with the sign that _Unsigned gives it.
func (a *Array) ValueType() dtype.Type {
	t := a.Node.Array.Type
	if kind := map[string]dtype.Kind{"true": dtype.Uint, "false": dtype.Int}[a.Attributes.text(unsigned)]; kind != 0 && isInteger(t) {
		t.Kind = kind
	}
	return t
}

// Bounds returns the name of the array that holds the edges of this one's cells, or "".
func (a *Array) Bounds() string {
	if name := a.Attributes.text("bounds"); name != "" {
		return name
	}
	return a.Attributes.text("climatology")
}

// cfRole returns X or Y for a coordinate that says it is one.
func cfRole(attributes any) Role {
	switch name, units := text(attributes, "standard_name"), text(attributes, "units"); {
	case text(attributes, "axis") == "X", name == "longitude", name == "projection_x_coordinate",
		strings.HasPrefix(units, "degree") && (strings.HasSuffix(units, "east") || strings.HasSuffix(units, "E")):
		return X
	case text(attributes, "axis") == "Y", name == "latitude", name == "projection_y_coordinate",
		strings.HasPrefix(units, "degree") && (strings.HasSuffix(units, "north") || strings.HasSuffix(units, "N")):
		return Y
	}
	return 0
}

// SaysRole reports whether a coordinate's attributes mark it as X or Y.
func (a *Array) SaysRole() bool { return cfRole(a.Node.Attributes) != 0 }
