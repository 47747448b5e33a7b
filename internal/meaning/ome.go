package meaning

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
)

// OME-Zarr lists an image's levels in a group above them. Up to 0.2 the axes are
// always TCZYX, 0.3 names them, 0.4 adds types, units and transformations, 0.5
// moves it all under "ome", and 0.6 moves the axes into coordinate systems.

// anatomical has the directions of an axis's "orientation" that mean the same in any body.
var anatomical = map[string][3]float64{
	"left-to-right": {1, 0, 0}, "right-to-left": {-1, 0, 0},
	"posterior-to-anterior": {0, 1, 0}, "anterior-to-posterior": {0, -1, 0},
	"inferior-to-superior": {0, 0, 1}, "superior-to-inferior": {0, 0, -1},
}

func (d *describer) readOME() {
	for _, group := range d.ancestors {
		var root any = group.Attributes
		if nested := field(root, "ome"); nested != nil {
			root = nested
		}
		relative := path.Join("/", d.Node.Path[len(group.Path):])
		for _, image := range list(root, "multiscales") {
			for _, level := range list(image, "datasets") {
				if path.Join("/", text(level, "path")) != relative {
					continue
				}
				d.isImage, d.Title = true, cmp.Or(text(image, "name"), d.Title)
				d.readLevel(image, level)
				for _, c := range list(field(root, "omero"), "channels") {
					d.Channels = append(d.Channels, Channel{text(c, "label"), text(c, "color")})
				}
				return
			}
		}
	}
}

func (d *describer) readLevel(image, level any) {
	rank := len(d.Dimensions)
	steps, further := list(level, "coordinateTransformations"), list(image, "coordinateTransformations")
	axes := list(image, "axes")
	if systems := list(image, "coordinateSystems"); len(systems) > 0 {
		axes, further = d.chooseSystem(systems, steps, further)
	} else if axes == nil && rank == 5 && d.Dimensions[0].Name == "" {
		axes = []any{"t", "c", "z", "y", "x"}
	}
	if len(axes) == rank {
		d.readAxes(axes)
	} else if axes != nil {
		d.ignore(fmt.Errorf("OME-Zarr names %d axes, but the array has %d", len(axes), rank))
	}
	if len(steps)+len(further) == 0 {
		return
	}
	place, err := identity(rank).through(slices.Concat(steps, further))
	if err != nil {
		d.ignore(fmt.Errorf("OME-Zarr's scale and translation: %w", err))
		return
	}
	for i, row := range place {
		d.Dimensions[i].Steps, d.Dimensions[i].Start = row[:rank], row[rank]
	}
}

// chooseSystem returns the axes of the coordinate system that a level maps to.
// If the image maps that on to just one other that is like it, as a scale for all
// levels does, it returns that one's axes and the mapping.
func (d *describer) chooseSystem(systems, steps, further []any) (axes, mapping []any) {
	end := func(transformation any, name string) string {
		return cmp.Or(text(transformation, name), text(field(transformation, name), "name"))
	}
	axesOf := func(name string) []any {
		if i := slices.IndexFunc(systems, func(s any) bool { return text(s, "name") == name }); i >= 0 {
			return list(systems[i], "axes")
		}
		return nil
	}
	own := text(systems[0], "name")
	if len(steps) > 0 {
		own = cmp.Or(end(steps[len(steps)-1], "output"), own)
	}
	axes = axesOf(own)
	mapping = slices.DeleteFunc(slices.Clone(further), func(t any) bool { return cmp.Or(end(t, "input"), own) != own })
	if len(mapping) == 0 {
		return axes, nil
	}
	target := axesOf(cmp.Or(end(mapping[0], "output"), own))
	_, err := identity(len(d.Dimensions)).through(mapping)
	if len(mapping) > 1 || err != nil || !slices.EqualFunc(axes, target, func(a, b any) bool { return text(a, "name") == text(b, "name") }) {
		d.ignore(fmt.Errorf("positions are in OME-Zarr's coordinate system %.100q, and not in those that it maps to", own))
		return axes, nil
	}
	return target, mapping
}

func (d *describer) readAxes(axes []any) {
	roles := make([]Role, len(axes))
	for i, axis := range axes {
		bare, _ := axis.(string)
		dim := &d.Dimensions[i]
		dim.Name, dim.Unit = cmp.Or(text(axis, "name"), bare, dim.Name), UnitOf(cmp.Or(text(axis, "unit"), text(axis, "units")))
		role := rolesByName[strings.ToLower(dim.Name)]
		switch kind := text(axis, "type"); {
		case kind == "time":
			role = T
		case kind == "channel":
			role = C
		case kind == "space" && !role.IsSpace():
			role = 0
		}
		if !slices.Contains(roles, role) {
			roles[i] = role
		}
		if word := cmp.Or(text(field(axis, "orientation"), "value"), text(axis, "orientation")); word != "" {
			var known bool
			if dim.Toward, known = anatomical[word]; !known {
				d.ignore(fmt.Errorf("the orientation %.100q of axis %.100q", word, dim.Name))
			}
		}
	}
	giveOut(roles, []Role{X, Y, Z}, func(i int) bool { return text(axes[i], "type") == "space" })
	for i, role := range roles {
		d.Dimensions[i].Role = role
	}
}

// affine has a row for each axis: a factor for each index, and then an offset.
type affine [][]float64

func identity(rank int) affine {
	m := make(affine, rank)
	for i := range m {
		m[i] = make([]float64, rank+1)
		m[i][i] = 1
	}
	return m
}

// through returns the mapping followed by some of OME-Zarr's transformations.
func (m affine) through(transformations []any) (affine, error) {
	const maxCount = 64
	pending := transformations
	for count := 0; len(pending) > 0; count++ {
		if count+len(pending) > maxCount {
			return nil, fmt.Errorf("there are more than %d transformations", maxCount)
		}
		t := pending[0]
		if pending = pending[1:]; text(t, "type") == "sequence" {
			pending = slices.Concat(list(t, "transformations"), pending)
			continue
		}
		next, ok := parseTransformation(t, len(m))
		if !ok {
			return nil, fmt.Errorf("a transformation of type %.40q is malformed or not understood", text(t, "type"))
		}
		m = m.then(next)
	}
	for i, row := range m {
		if slices.ContainsFunc(row, func(f float64) bool { return !isFinite(f) }) {
			return nil, errors.New("they are out of range")
		}
		if !slices.ContainsFunc(row[:len(m)], func(f float64) bool { return f != 0 }) {
			row[i] = 1 // Writers put a scale of zero where they know none.
		}
	}
	return m, nil
}

func parseTransformation(t any, rank int) (m affine, ok bool) {
	m, kind := identity(rank), cmp.Or(text(t, "type"), "scale")
	switch kind {
	case "identity":
		return m, true
	case "scale", "translation":
		numbers := finite(field(t, kind), rank)
		for i, f := range numbers {
			if kind == "scale" {
				m[i][i] = f
			} else {
				m[i][rank] = f
			}
		}
		return m, numbers != nil
	case "affine", "rotation":
		rows, width := list(t, kind), rank
		if kind == "affine" {
			width++
		}
		if len(rows) != rank {
			return nil, false
		}
		for i, row := range rows {
			if copy(m[i], finite(row, width)) != width {
				return nil, false
			}
		}
		return m, true
	}
	return nil, false
}

func (m affine) then(next affine) affine {
	rank := len(m)
	product := make(affine, rank)
	for i, row := range next {
		product[i] = make([]float64, rank+1)
		product[i][rank] = row[rank]
		for k, factor := range row[:rank] {
			for j, f := range m[k] {
				product[i][j] += factor * f
			}
		}
	}
	return product
}
