// Package ome reads what OME-Zarr says about an array: the meaning and scale of
// its axes, and its channels. That metadata is advice, so whatever is malformed
// is ignored and the array is shown all the same.
package ome

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math"
	"path"
	"strings"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/meaning"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
)

// maxAncestors is how far above an array its image's group is looked for. It is
// nearly always the parent, but a level's path may have several parts.
const maxAncestors = 3

// Image describes an array.
type Image struct {
	Name     string
	Axes     []Axis    // one for each of the array's
	Channels []Channel // perhaps more or fewer than the array has
}

// Axis is one dimension. What is not known is zero.
type Axis struct {
	Name  string
	Type  string // "space", "time" or "channel"
	Unit  string // such as "micrometer"
	Scale float64
}

// Channel is how one channel is meant to be shown.
type Channel struct {
	Label string
	Color string // RRGGBB
}

// Describe returns what is known of a readable array, which without OME-Zarr
// metadata is only its name and those of its dimensions.
func Describe(ctx context.Context, c *catalog.Catalog, array *catalog.Node) (Image, error) {
	image := Image{Name: array.Name(), Axes: make([]Axis, len(array.Array.Shape))}
	for i, name := range array.Array.DimensionNames {
		image.Axes[i].Name = name
	}
	groups, err := Ancestors(ctx, c, array)
	for _, group := range groups {
		attributes, err := meaning.StoredAttributes(group)
		if err != nil {
			return image, err // they may give the axes another order or scale
		}
		if image.read(attributes, array.Path[len(group.Path):]) {
			break
		}
	}
	return image, err
}

// Ancestors returns the groups that may describe an array, nearest first.
func Ancestors(ctx context.Context, c *catalog.Catalog, array *catalog.Node) (groups []*catalog.Node, err error) {
	for up, dir := 0, array.Path; up < maxAncestors && dir != ""; up++ {
		dir = dir[:max(strings.LastIndex(dir, "/"), 0)]
		if group, err := c.Lookup(ctx, dir); err == nil {
			groups = append(groups, group)
		} else if !errors.Is(err, store.ErrNotFound) {
			return nil, err
		}
	}
	return groups, nil
}

// read reports whether a group's attributes list the array at a relative path.
func (image *Image) read(attributes metadata.Attributes, relative string) bool {
	var root any = attributes
	if nested := field(root, "ome"); nested != nil { // since 0.5
		root = nested
	}
	for _, multiscale := range list(root, "multiscales") {
		for _, level := range list(multiscale, "datasets") {
			if path.Join("/", text(level, "path")) != path.Join("/", relative) {
				continue
			}
			image.Name = cmp.Or(text(multiscale, "name"), image.Name)
			image.readAxes(list(multiscale, "axes"))
			image.applyScales(level)
			image.applyScales(multiscale)
			for _, c := range list(field(root, "omero"), "channels") {
				image.Channels = append(image.Channels, Channel{text(c, "label"), text(c, "color")})
			}
			return true
		}
	}
	return false
}

func (image *Image) readAxes(axes []any) {
	if len(axes) != len(image.Axes) {
		return
	}
	for i, a := range axes {
		bare, _ := a.(string) // before 0.4
		image.Axes[i] = Axis{Name: cmp.Or(text(a, "name"), bare), Type: text(a, "type"), Unit: text(a, "unit")}
	}
}

// applyScales multiplies in the scales of a level or of a whole image.
func (image *Image) applyScales(owner any) {
	for _, transformation := range list(owner, "coordinateTransformations") {
		factors := list(transformation, "scale")
		if len(factors) != len(image.Axes) {
			continue
		}
		for i, factor := range factors {
			number, _ := factor.(json.Number)
			f, _ := number.Float64()
			if f = math.Abs(f) * cmp.Or(image.Axes[i].Scale, 1); f > 0 && !math.IsInf(f, 0) {
				image.Axes[i].Scale = f
			}
		}
	}
}

func field(object any, name string) any {
	attributes, _ := object.(metadata.Attributes)
	value, _ := attributes.Get(name)
	return value
}

func list(object any, name string) []any {
	items, _ := field(object, name).([]any)
	return items
}

func text(object any, name string) string {
	s, _ := field(object, name).(string)
	return s
}
