package meaning

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/zarrfs/zarrfs/internal/catalog"
)

// A selection is described by describing what is stored, and then cutting that. No
// convention needs to know, and none sees a shape that its numbers were not meant for.

// stored returns the node that one of the Store's is a selection of, and remembers which.
func (d *describer) stored(n *catalog.Node) *catalog.Node {
	if n.Part != nil {
		if d.selected == nil {
			d.selected = map[*catalog.Node]*catalog.Node{}
		}
		d.selected[n.Part.Whole] = n
	}
	return n.Whole()
}

// cut makes the description that of the nodes which the caller and the Store gave.
func (d *describer) cut() {
	if d.selected == nil {
		return
	}
	selected := func(n *catalog.Node) *catalog.Node { return cmp.Or(d.selected[n], n) }
	for i := range d.Dimensions {
		d.Dimensions[i].Coordinate = selected(d.Dimensions[i].Coordinate)
	}
	for i, n := range d.Inputs {
		d.Inputs[i] = selected(n)
	}
	if d.Raster != nil {
		d.Raster.Mapping = selected(d.Raster.Mapping)
	}
	if d.Node = selected(d.Node); d.Node.Part != nil {
		d.cutDimensions(d.Node.Part)
	}
}

func (d *describer) cutDimensions(part *catalog.Part) {
	r, whole := part.Region, d.Dimensions
	if c := d.Index(C); c >= 0 {
		d.Channels = every(d.Channels, r.Origin[c], r.Shape[c], r.Step[c])
	}
	d.Dimensions = make([]Dimension, len(part.Axes))
	for i, axis := range part.Axes {
		dim := whole[axis]
		if dim.Length = r.Shape[axis]; dim.Steps != nil {
			for j, step := range dim.Steps {
				dim.Start += step * float64(r.Origin[j])
			}
			dim.Steps = make([]float64, len(part.Axes))
			for k, j := range part.Axes {
				dim.Steps[k] = whole[axis].Steps[j] * float64(r.Step[j])
			}
		}
		// Two axes of one dimension that are cut differently are no longer one.
		first := slices.IndexFunc(whole, func(other Dimension) bool { return other.Name == dim.Name })
		if dim.Name != "" && (r.Origin[first] != r.Origin[axis] || r.Shape[first] != r.Shape[axis] || r.Step[first] != r.Step[axis]) {
			dim.Name, dim.Coordinate = "", nil
		}
		d.Dimensions[i] = dim
	}
	if d.Index(X) < 0 || d.Index(Y) < 0 {
		d.Raster = nil
	}
}

// every returns count items that lie step apart, or as many as there are.
func every[T any](items []T, start, count, step int64) (some []T) {
	for i := start; i < int64(len(items)) && int64(len(some)) < count; i += step {
		some = append(some, items[i])
	}
	return some
}

// findFinest looks for the array among the levels that its groups list. A level is an
// array, or a group of arrays that have the same names in each.
func (d *describer) findFinest() {
	for _, group := range d.ancestors {
		relative := path.Join("/", d.Node.Path[len(group.Path):])
		for _, levels := range levelLists(group.Attributes) {
			for i, level := range levels {
				at := levelPath(level)
				if at != relative && at != path.Dir(relative) {
					continue
				}
				if i > 0 {
					d.Finest = strings.TrimPrefix(path.Join("/", group.Path, levelPath(levels[0]), relative[len(at):]), "/")
				}
				return
			}
		}
	}
}

// levelLists returns the levels of each pyramid in a group's attributes, the finest first.
func levelLists(attributes any) [][]any {
	lists := [][]any{list(field(attributes, "multiscales"), "layout")}
	for _, image := range slices.Concat(list(attributes, "multiscales"), list(field(attributes, "ome"), "multiscales")) {
		lists = append(lists, list(image, "datasets"))
	}
	return lists
}

// levelPath is relative to the group that lists the level, and begins with a slash.
func levelPath(level any) string {
	return path.Join("/", cmp.Or(text(level, "asset"), text(level, "path"), text(level, "group")))
}
