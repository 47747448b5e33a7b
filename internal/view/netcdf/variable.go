package netcdf

import (
	"context"
	"fmt"
	"slices"

	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/meaning"
	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/hdf5"
)

type variable struct {
	hdf5.Dataset
	name       string
	array      *meaning.Array // nil for one that the store lacks
	axes       []axis
	dimensions []*dimension
	elements   view.File // nil if the Dataset holds them
	index      view.File // of its tiles, or nil

	// isStored says that elements are the array's, widened and passed through any recode.
	isStored bool
	recode   func(elements []byte) error
}

func (v *variable) isCoordinate() bool {
	return len(v.dimensions) == 1 && v.dimensions[0].coordinate == v
}

// newVariable shows an array. counts, unless nil, take the place of its elements.
func (p *planner) newVariable(ctx context.Context, a *meaning.Array, counts []byte) (v *variable, err error) {
	n := a.Node
	if a.IsText && !p.strings.admits(n) {
		asBytes := *a
		asBytes.IsText = false
		a = &asBytes
	}
	v = &variable{name: n.Name(), array: a}
	if !a.IsScalar {
		v.axes, v.Shape = axesOf(a), slices.Clone(n.Array.Shape)
	}
	switch kind := n.Array.Type.Kind; {
	case kind == dtype.Text, a.IsText:
		shape := v.Shape
		v.Value, err = p.strings.load(ctx, p.env.Source, n)
		v.Shape = shape
	case kind == dtype.Bytes, kind == dtype.Unicode:
		err = v.asCharacters()
	default:
		err = v.asNumbers(counts)
	}
	if err != nil {
		return nil, err
	}
	if len(v.Shape) > hdf5.MaxRank {
		return nil, fmt.Errorf("HDF5 allows at most %d dimensions", hdf5.MaxRank)
	}
	if err := p.mapElements(v); err != nil {
		return nil, err
	}
	p.omitted.Node(n, v.array.Ignored...)
	v.Attributes = p.convertAttributes(n, v.array.Attributes)
	if err := v.setMissing(); err != nil {
		p.omitted.Attribute(n, fillValue, err)
	}
	return v, nil
}

// mapElements makes room in the file for a variable's elements.
func (p *planner) mapElements(v *variable) error {
	if v.elements != nil && v.elements.Size() > 0 {
		if v.elements.Size() > view.MaxFileSize-p.size {
			return view.ErrFileTooLarge
		}
		p.mapped, p.size = append(p.mapped, v), p.size+v.elements.Size()
	}
	return nil
}

// remove reports whether the variable had an attribute.
func (v *variable) remove(name string) bool {
	before := len(v.Attributes)
	v.Attributes = slices.DeleteFunc(v.Attributes, func(a hdf5.Attribute) bool { return a.Name == name })
	return len(v.Attributes) < before
}

// setText adds or replaces an attribute.
func (v *variable) setText(name, text string) {
	v.remove(name)
	v.Attributes = append(v.Attributes, hdf5.Attribute{Name: name, Value: hdf5.Text(text)})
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

func (v *variable) asNumbers(counts []byte) error {
	t := v.array.Node.Array.Type
	var ok bool
	if v.Type, ok = numberType(t); !ok {
		return fmt.Errorf("netCDF has no type for %.100q", t.String())
	}
	if v.elements, v.isStored = view.WideElements(v.array.Node), counts == nil; !v.isStored {
		v.elements = view.Bytes(counts)
	}
	if t.Kind == dtype.Bool {
		v.array = v.array.Implying(meaning.Text("dtype", "bool"))
	}
	return nil
}
