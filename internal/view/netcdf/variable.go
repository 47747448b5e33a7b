package netcdf

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/hdf5"
)

type variable struct {
	hdf5.Dataset
	node       *catalog.Node
	axes       []axis
	dimensions []*dimension
	elements   view.File // nil if the Dataset holds them
	// implied says what the Zarr type said and the netCDF type cannot.
	implied metadata.Attributes
}

func (v *variable) isCoordinate() bool {
	return len(v.dimensions) == 1 && v.dimensions[0].coordinate == v
}

func (p *planner) newVariable(ctx context.Context, n *catalog.Node) (*variable, error) {
	a := n.Array
	if a == nil {
		return nil, n.Err
	}
	if err := checkMemberName(n.Name()); err != nil {
		return nil, err
	}
	for _, name := range []string{"scale_factor", "add_offset"} {
		// Without it, readers would take packed numbers for the values.
		if value, _ := n.Attributes.Get(name); value != nil {
			if _, ok := oneNumber(value); !ok {
				return nil, fmt.Errorf("its %s is not a number", name)
			}
		}
	}
	v := &variable{node: n, axes: axesOf(a.Shape, dimensionNames(n))}
	v.Shape = slices.Clone(a.Shape)
	var err error
	switch a.Type.Kind {
	case dtype.Text:
		v.Value, err = p.strings.load(ctx, p.env.Source, n)
	case dtype.Bytes, dtype.Unicode:
		err = v.asCharacters()
	default:
		err = v.asNumbers()
	}
	if err != nil {
		return nil, err
	}
	if len(v.Shape) > hdf5.MaxRank {
		return nil, fmt.Errorf("HDF5 allows at most %d dimensions", hdf5.MaxRank)
	}
	if v.elements != nil && v.elements.Size() > 0 {
		if v.elements.Size() > view.MaxFileSize-p.size {
			return nil, view.ErrFileTooLarge
		}
		p.mapped, p.size = append(p.mapped, v), p.size+v.elements.Size()
	}
	p.describe(v)
	return v, nil
}

// numberType returns the type in which elements of a numeric type are shown.
func numberType(t dtype.Type) (hdf5.Type, bool) {
	switch t = view.WideType(t); t.Kind {
	case dtype.Bool, dtype.Int, dtype.Datetime, dtype.Timedelta:
		return hdf5.Integer(int(t.Size), true), true
	case dtype.Uint:
		return hdf5.Integer(int(t.Size), false), true
	case dtype.Float:
		return hdf5.Float(int(t.Size)), true
	default:
		return hdf5.Type{}, false
	}
}

// timeUnits has CF's word for numpy's units, and the unit in which xarray holds them.
var timeUnits = map[string]struct{ cf, xarray string }{
	"D":  {"days", "s"},
	"h":  {"hours", "s"},
	"m":  {"minutes", "s"},
	"s":  {"seconds", "s"},
	"ms": {"milliseconds", "ms"},
	"us": {"microseconds", "us"},
	"ns": {"nanoseconds", "ns"},
}

func (v *variable) asNumbers() error {
	t := v.node.Array.Type
	var ok bool
	if v.Type, ok = numberType(t); !ok {
		return fmt.Errorf("netCDF has no type for %.100q", t.String())
	}
	v.elements = view.WideElements(v.node)

	unit, known := timeUnits[t.Unit]
	switch {
	case t.Kind == dtype.Bool:
		v.implied = metadata.Attributes{{Name: "dtype", Value: "bool"}}
	case t.Kind != dtype.Datetime && t.Kind != dtype.Timedelta:
	case !known:
		return errors.New("netCDF has no time unit for " + t.String())
	case t.Kind == dtype.Datetime:
		v.implied = metadata.Attributes{
			{Name: "units", Value: unit.cf + " since 1970-01-01 00:00:00"},
			{Name: "calendar", Value: "proleptic_gregorian"},
		}
	default:
		v.implied = metadata.Attributes{
			{Name: "units", Value: unit.cf},
			{Name: "dtype", Value: "timedelta64[" + unit.xarray + "]"},
		}
	}
	return nil
}
