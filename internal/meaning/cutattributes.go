package meaning

import (
	"encoding/json"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/metadata"
)

// Views and copies also pass attributes on as they are. Those that place an array
// must then place the selection.

// Window is a region of a stored array.
type Window struct {
	*Array
	grid.Region
}

// Finder returns the first array that matches, at a path or in the group there, if a
// selection cuts it.
type Finder func(path string, matches func(*Array) bool) (Window, bool)

// CutAttributes returns a stored node's attributes as a selection has them, and whether
// any has changed. It calls find only if they place something.
func CutAttributes(n *catalog.Node, find Finder) (_ metadata.Attributes, changed bool) {
	e := editor{node: n, find: func(path string, matches func(*Array) bool) (Window, bool) {
		w, ok := find(path, matches)
		changed = changed || ok
		return w, ok
	}}
	attributes := e.geoTransform(e.spatial(n.Attributes, n.Path))
	if !n.IsArray {
		attributes = edit(e.images(attributes), "ome", e.images)
		attributes = edit(attributes, "multiscales", func(pyramid metadata.Attributes) metadata.Attributes {
			return editEach(pyramid, "layout", func(level metadata.Attributes) metadata.Attributes { return e.spatial(level, e.pathOf(level)) })
		})
	}
	return attributes, changed
}

// WithAxes returns the attributes of an array that keeps only some of its axes.
func WithAxes(attributes metadata.Attributes, rank int, axes []int) metadata.Attributes {
	names := list(attributes, arrayDimensions)
	if len(names) != rank || len(axes) == rank {
		return attributes
	}
	kept := make([]any, len(axes))
	for i, axis := range axes {
		kept[i] = names[axis]
	}
	return replace(attributes, arrayDimensions, kept)
}

type editor struct {
	node *catalog.Node
	find Finder
}

func (e editor) pathOf(level any) string {
	return strings.TrimPrefix(path.Join("/", e.node.Path, levelPath(level)), "/")
}

// cut returns the transform of the window's columns and rows. With a step, a cell grows
// around the centre that it had.
func (w Window) cut(t Transform) Transform {
	column, row := w.Index(X), w.Index(Y)
	width, height := float64(w.Region.Step[column]), float64(w.Region.Step[row])
	x, y := t.at(float64(w.Origin[column])+(1-width)/2, float64(w.Origin[row])+(1-height)/2)
	return Transform{t[0] * width, t[1] * height, x, t[3] * width, t[4] * height, y}
}

func (t Transform) at(column, row float64) (x, y float64) {
	return t[0]*column + t[1]*row + t[2], t[3]*column + t[4]*row + t[5]
}

// geoTransform edits a grid mapping.
func (e editor) geoTransform(attributes metadata.Attributes) metadata.Attributes {
	stored := field(attributes, "GeoTransform")
	g := finite(numberItems(stored), 6)
	if g == nil || !e.node.IsArray {
		return attributes
	}
	w, ok := e.find(metadata.Parent(e.node.Path), func(a *Array) bool {
		return a.Raster != nil && a.Raster.Mapping != nil && a.Raster.Mapping.Path == e.node.Path
	})
	if !ok {
		return attributes
	}
	t := w.cut(Transform{g[1], g[2], g[0], g[4], g[5], g[3]})
	items := floats(t[2], t[0], t[1], t[5], t[3], t[4])
	if _, isText := stored.(string); isText {
		return replace(attributes, "GeoTransform", strings.ReplaceAll(strings.Trim(jsonText(items), "[]"), ",", " "))
	}
	return replace(attributes, "GeoTransform", items)
}

// spatial edits an object that may describe the rasters at a path.
func (e editor) spatial(object metadata.Attributes, at string) metadata.Attributes {
	if field(object, "spatial:transform") == nil && field(object, "spatial:bbox") == nil && field(object, "spatial:shape") == nil {
		return object
	}
	if levels := list(field(object, "multiscales"), "layout"); len(levels) > 0 {
		at = e.pathOf(levels[0])
	}
	w, ok := e.find(at, func(a *Array) bool { return a.Raster != nil })
	if !ok {
		return object
	}
	columns, rows := w.Shape[w.Index(X)], w.Shape[w.Index(Y)]
	object = replace(object, "spatial:shape", []any{json.Number(strconv.FormatInt(rows, 10)), json.Number(strconv.FormatInt(columns, 10))})
	if w.spatial == nil {
		return object
	}
	t := w.cut(*w.spatial)
	if w.atNodes {
		t[2], t[5] = t.at(0.5, 0.5)
		columns, rows = columns-1, rows-1
	}
	var xs, ys [4]float64
	for i := range int64(4) {
		xs[i], ys[i] = t.at(float64(i%2*columns), float64(i/2*rows))
	}
	object = replace(object, "spatial:bbox", floats(slices.Min(xs[:]), slices.Min(ys[:]), slices.Max(xs[:]), slices.Max(ys[:])))
	numbers := slices.Concat(t[:], []float64{0, 0, 1})
	return replace(object, "spatial:transform", floats(numbers[:min(max(6, len(list(object, "spatial:transform"))), 9)]...))
}

// images edits OME-Zarr's object.
func (e editor) images(root metadata.Attributes) metadata.Attributes {
	var channels []any
	root = editEach(root, "multiscales", func(image metadata.Attributes) metadata.Attributes {
		return editEach(image, "datasets", func(level metadata.Attributes) metadata.Attributes {
			w, ok := e.find(e.pathOf(level), func(a *Array) bool { return a.Node.Path == e.pathOf(level) })
			if !ok {
				return level
			}
			if c := w.Index(C); c >= 0 && channels == nil {
				channels = append([]any{}, every(list(field(root, "omero"), "channels"), w.Origin[c], w.Shape[c], w.Region.Step[c])...)
			}
			return w.level(level)
		})
	})
	if channels == nil {
		return root
	}
	return edit(root, "omero", func(omero metadata.Attributes) metadata.Attributes { return replace(omero, "channels", channels) })
}

// level gives one of OME-Zarr's datasets the transformations of the window.
func (w Window) level(level metadata.Attributes) metadata.Attributes {
	rank, steps := len(w.Origin), list(level, "coordinateTransformations")
	m := identity(rank)
	for i, row := range m {
		row[i], row[rank] = float64(w.Region.Step[i]), float64(w.Origin[i])
	}
	stored, err := identity(rank).through(steps)
	if err != nil || len(steps) == 0 {
		return level
	}
	var scale, translation []float64
	var rows []any
	isDiagonal := true
	for i, row := range m.then(stored) {
		scale, translation, rows = append(scale, row[i]), append(translation, row[rank]), append(rows, floats(row...))
		isDiagonal = isDiagonal && !slices.ContainsFunc(slices.Concat(row[:i], row[i+1:rank]), func(f float64) bool { return f != 0 })
	}
	transformation := func(kind string, value any) metadata.Attributes {
		return metadata.Attributes{{Name: "type", Value: kind}, {Name: kind, Value: value}}
	}
	cut := []any{transformation("scale", floats(scale...)), transformation("translation", floats(translation...))}
	if !isDiagonal {
		cut = []any{transformation("affine", rows)}
	}
	// From 0.6 on there is just one, which says what it leads from and to.
	if input, output := field(steps[0], "input"), field(steps[len(steps)-1], "output"); output != nil {
		cut = []any{metadata.Attributes{
			{Name: "type", Value: "sequence"}, {Name: "input", Value: input}, {Name: "output", Value: output}, {Name: "transformations", Value: cut},
		}}
	}
	return replace(level, "coordinateTransformations", cut)
}

// replace returns a copy of an object in which a member, if it is there, has another value.
func replace(object metadata.Attributes, name string, value any) metadata.Attributes {
	object = slices.Clone(object)
	for i := range object {
		if object[i].Name == name {
			object[i].Value = value
		}
	}
	return object
}

// edit changes a member that is an object.
func edit(object metadata.Attributes, name string, change func(metadata.Attributes) metadata.Attributes) metadata.Attributes {
	if member, ok := field(object, name).(metadata.Attributes); ok {
		return replace(object, name, change(member))
	}
	return object
}

// editEach changes the objects in a member that is a list.
func editEach(object metadata.Attributes, name string, change func(metadata.Attributes) metadata.Attributes) metadata.Attributes {
	items := slices.Clone(list(object, name))
	if items == nil {
		return object
	}
	for i, item := range items {
		if member, ok := item.(metadata.Attributes); ok {
			items[i] = change(member)
		}
	}
	return replace(object, name, items)
}

// floats spells numbers so that none is taken for an integer.
func floats(numbers ...float64) []any {
	items := make([]any, len(numbers))
	for i, f := range numbers {
		text := strconv.FormatFloat(f+0, 'f', -1, 64)
		if !strings.Contains(text, ".") {
			text += ".0"
		}
		if items[i] = json.Number(text); !isFinite(f) {
			items[i] = f
		}
	}
	return items
}
