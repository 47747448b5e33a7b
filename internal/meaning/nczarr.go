package meaning

import (
	"context"
	"encoding/json"
	"path"
	"slices"
	"strings"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/metadata"
)

// nczarr is what netCDF-C records about a node. Release 4.8.0 kept it in objects
// of its own, 4.8.1 to 4.9.2 in .zarray and .zattrs, at first in upper case, and
// later ones in attributes alone.
type nczarr struct {
	array any
	types map[string]string // of the attributes, as numpy spells them
}

// isNCZarrName reports whether an attribute is bookkeeping. xarray hides the same.
func isNCZarrName(name string) bool { return strings.HasPrefix(strings.ToLower(name), "_nc") }

func anyCase(object metadata.Attributes, name string) any {
	if value := field(object, name); value != nil {
		return value
	}
	return field(object, strings.ToUpper(name))
}

func recordedArray(n *catalog.Node) any {
	if array := anyCase(n.Attributes, "_nczarr_array"); array != nil || n.Array == nil {
		return array
	}
	return anyCase(n.Array.NetCDF, "_nczarr_array")
}

// WithoutNCZarr returns stored attributes less those in which netCDF-C describes the store.
func WithoutNCZarr(stored metadata.Attributes) metadata.Attributes {
	return slices.DeleteFunc(slices.Clone(stored), func(a metadata.Attribute) bool {
		return strings.HasPrefix(strings.ToLower(a.Name), "_nczarr")
	})
}

// Summary returns an array's, with the names that NCZarr gives its dimensions in
// place of that bookkeeping. It uses no other node.
func Summary(n *catalog.Node) metadata.Summary {
	summary := n.Summary
	summary.Attributes = WithoutNCZarr(summary.Attributes)
	if recorded := (nczarr{array: recordedArray(n)}); n.Array != nil && recorded.array != nil {
		var d describer
		d.Array = &Array{Node: d.stored(n)}
		d.nameDimensions(recorded)
		d.cut()
		summary.DimensionNames = make([]*string, len(d.Dimensions))
		for i, dim := range d.Dimensions {
			if dim.Name != "" {
				summary.DimensionNames[i] = &dim.Name
			}
		}
	}
	return summary
}

func readNCZarr(ctx context.Context, s Store, n *catalog.Node) (r nczarr, err error) {
	r.array = recordedArray(n)
	attributes := anyCase(n.Attributes, "_nczarr_attr")
	mayBeOldest := text(n.Attributes, "_NCProperties") != ""
	if n.Array != nil {
		mayBeOldest = n.Array.NetCDF != nil && r.array == nil && n.Array.DimensionNames == nil
	}
	if mayBeOldest && attributes == nil {
		if attributes, err = s.Sidecar(ctx, n, ".nczattr"); err != nil {
			return r, err
		}
		for _, name := range []string{".nczarray", ".nczvar"} {
			if n.IsArray && r.array == nil {
				array, err := s.Sidecar(ctx, n, name)
				if err != nil {
					return r, err
				} else if array != nil {
					r.array = array
				}
			}
		}
	}
	types, _ := field(attributes, "types").(metadata.Attributes)
	r.types = make(map[string]string, len(types))
	for _, t := range types {
		r.types[t.Name], _ = t.Value.(string)
	}
	return r, nil
}

// apply gives an array its dimensions, which are referred to by their full paths.
func (r nczarr) apply(a *Array) {
	t := a.Node.Array.Type
	a.IsText = r.array != nil && t.Kind == dtype.Bytes && t.Size > 1
	references := slices.Concat(list(r.array, "dimension_references"), list(r.array, "dimrefs"))
	if slices.Equal(a.Node.Array.Shape, []int64{1}) && (a.Dimensions[0].Name == "_scalar_" ||
		text(r.array, "storage") == "scalar" || field(r.array, "scalar") == json.Number("1")) {
		a.IsScalar, a.Dimensions[0].Name = true, ""
		return
	}
	if len(references) != len(a.Dimensions) {
		return
	}
	for i, item := range references {
		reference, _ := item.(string)
		group, name := path.Split(reference)
		if name == "" {
			continue
		}
		// The store may have been opened below its root, so only the end must agree.
		a.Dimensions[i].Name, a.Dimensions[i].Home = name, OuterGroup
		if strings.HasSuffix(path.Join("/", group), strings.TrimSuffix("/"+metadata.Parent(a.Node.Path), "/")) {
			a.Dimensions[i].Home = OwnGroup
		}
	}
}

// asRecorded gives a value its recorded type. netCDF-C stores text that looks
// like JSON as that JSON, and a number that is not finite as text.
func asRecorded(value any, spelling string) (Attribute, bool) {
	const shortest = len("<i1")
	if len(spelling) < shortest {
		return Attribute{}, false
	}
	if letter := spelling[1]; letter == 'S' || letter == 'U' || letter == 'J' {
		if a := infer(value); a.Type.Kind == 0 && (a.Strings == nil || spelling[0] == '|' && letter == 'S') {
			return a, true
		}
		return Attribute{Text: jsonText(value)}, true
	}
	t, err := dtype.Parse("<" + spelling[1:])
	if err != nil || !isInteger(t) && t.Kind != dtype.Float {
		return Attribute{}, false
	}
	return cast(t, asList(value), parseElement)
}
