package netcdf

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/meaning"
	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/hdf5"
)

const fillValue = "_FillValue"

// MaxAttributes is the most attributes of one group or variable. It leaves room
// for those that the format adds.
const MaxAttributes = hdf5.MaxAttributes - 12

// reserved names belong to HDF5, to netCDF-C or to this file.
var reserved = []string{
	"CLASS", "NAME", "DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST",
	"_Netcdf4Dimid", "_Netcdf4Coordinates", "_IsNetcdf4", "_SuperblockVersion", "_Format", "_Codecs",
	view.OmittedAttribute,
}

func (p *planner) convertAttributes(n *catalog.Node, attributes meaning.Attributes) (converted []hdf5.Attribute) {
	for _, a := range attributes {
		if len(converted) == MaxAttributes {
			p.omitted.Node(n, fmt.Errorf("all attributes after the first %d", MaxAttributes))
			break
		}
		if err := cmp.Or(checkName(a.Name), checkAttribute(n, a)); err != nil {
			p.omitted.Attribute(n, a.Name, err)
		} else {
			converted = append(converted, convert(a))
		}
	}
	return converted
}

// checkAttribute refuses what would upset one of netCDF's readers.
func checkAttribute(n *catalog.Node, a meaning.Attribute) error {
	switch {
	case slices.Contains(reserved, a.Name):
		return errors.New("the name is reserved in netCDF")
	case n.Array == nil:
	case strings.HasPrefix(a.Name, "_Quantize") && (a.Type.Kind == 0 || int64(len(a.Numbers)) != a.Type.Size):
		return errors.New("it is not a number")
	case a.Name == "_Encoding" && n.Array.Type.Kind == dtype.Text && a.Text != "utf-8":
		return errors.New("the strings are UTF-8")
	}
	return checkText(a.Text)
}

func checkText(s string) error {
	if strings.Contains(s, "\x00") {
		return errNUL
	}
	return nil
}

func convert(a meaning.Attribute) hdf5.Attribute {
	value := hdf5.Text(a.Text)
	if t, isNumber := numberType(a.Type); isNumber {
		value = hdf5.Vector(t, view.Widen(a.Type, a.Numbers))
	} else if a.Strings != nil {
		texts := make([][]byte, len(a.Strings))
		for i, s := range a.Strings {
			texts[i] = []byte(s)
		}
		value = hdf5.Strings([]int64{int64(len(texts))}, texts)
	}
	return hdf5.Attribute{Name: a.Name, Value: value}
}

// setMissing gives a variable its _FillValue.
func (v *variable) setMissing() error {
	var value hdf5.Value
	switch t, missing := v.array.Node.Array.Type, v.array.Missing; {
	case missing == nil:
		return nil
	case t.Kind == dtype.Bool, t.Kind == dtype.Unicode:
		// A masked boolean would come back from xarray as true.
		return errors.New("netCDF cannot mask this type")
	case t.Kind == dtype.Text, v.array.IsText:
		s := strings.TrimRight(string(missing), "\x00")
		if t.Kind == dtype.Text {
			if err := json.Unmarshal(missing, &s); err != nil {
				return err
			}
		}
		if err := checkText(s); err != nil {
			return err
		}
		value = hdf5.Strings([]int64{1}, [][]byte{[]byte(s)})
	case t.Kind == dtype.Bytes:
		value = hdf5.Text(string(missing[:max(len(strings.TrimRight(string(missing), "\x00")), 1)]))
	default:
		v.Fill = view.Widen(t, missing)
		value = hdf5.Vector(v.Type, v.Fill)
	}
	v.Attributes = append(v.Attributes, hdf5.Attribute{Name: fillValue, Value: value})
	return nil
}
