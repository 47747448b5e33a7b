package meaning

import "strings"

// Companions returns the names of the arrays in the same group that place this one's
// elements: its coordinates, bounds and grid mappings. Some may not exist.
func (a *Array) Companions() []string {
	var names []string
	for _, d := range a.Dimensions {
		if d.Coordinate != nil {
			names = append(names, d.Coordinate.Name())
		}
	}
	if a.Raster != nil && a.Raster.Mapping != nil {
		names = append(names, a.Raster.Mapping.Name())
	}
	if bounds := a.Bounds(); bounds != "" {
		names = append(names, bounds)
	}
	names = append(names, strings.Fields(a.Attributes.text("coordinates"))...)
	for word := range strings.FieldsSeq(a.Attributes.text("grid_mapping")) {
		names = append(names, strings.TrimSuffix(word, ":")) // as in "crs: x y"
	}
	return names
}

// SaysTime reports whether a coordinate's type or attributes mark it as points in time.
func (a *Array) SaysTime() bool {
	c, _ := a.clock()
	return c.since != "" || a.Attributes.text("axis") == "T" || a.Attributes.text("standard_name") == "time"
}
