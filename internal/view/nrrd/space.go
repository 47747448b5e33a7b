package nrrd

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/zarrfs/zarrfs/internal/meaning"
	"github.com/zarrfs/zarrfs/internal/view"
)

// geometry returns the fields that place an image. NRRD has two ways, which
// exclude each other: a spacing for each axis, or a space with an origin and a
// vector for each axis. The first serves wherever it says everything.
func geometry(im *view.Image) []field {
	var world []int // the dimensions that are not channels, in the order of a vector's parts
	for _, role := range []meaning.Role{meaning.X, meaning.Y, meaning.Z, 0, meaning.T} {
		for i, d := range slices.Backward(im.Dimensions) {
			if d.Role == role {
				world = append(world, i)
			}
		}
	}
	isPlain, isKnown := true, false
	var space []int
	for _, i := range world {
		d := im.Dimensions[i]
		isKnown = isKnown || d.Steps != nil
		isPlain = isPlain && d.Start == 0 && d.Toward == [3]float64{} && (d.Steps == nil || im.Step(i) > 0)
		if d.Role.IsSpace() {
			space = append(space, -i)
		}
	}
	const maxSpace = 8
	switch {
	case !isPlain || isKnown && !slices.IsSorted(space):
		if len(world) <= maxSpace {
			return inSpace(im, world)
		}
		im.Omit(errors.New("its origin and directions, since a NRRD space has at most 8 dimensions"))
	case !isKnown:
		return nil
	}
	fields := []field{perAxis(im, "spacings", func(i int) string { return number(cmp.Or(im.Spacing(i), 1)) })}
	if slices.ContainsFunc(im.Dimensions, func(d meaning.Dimension) bool { return d.Unit.Name != "" }) {
		fields = append(fields, perAxis(im, "units", func(i int) string { return quote(im.Dimensions[i].Unit.Name) }))
	}
	return fields
}

func inSpace(im *view.Image, world []int) []field {
	space := field{"space dimension", strconv.Itoa(len(world))}
	sign := slices.Repeat([]float64{1}, len(world))
	// ITK's own space, which it then need not convert.
	if axes, signs, ok := im.Anatomy(); ok && (len(world) == 3 || len(world) == 4 && im.Index(meaning.T) >= 0) {
		space = field{"space", "left-posterior-superior" + strings.Repeat("-time", len(world)-3)}
		copy(world, axes[:])
		sign[0], sign[1], sign[2] = -signs[0], -signs[1], signs[2]
	} else if im.IsOriented() {
		im.Omit(errors.New("its anatomical orientation"))
	}
	vector := func(part func(i int) float64) string {
		parts := make([]string, len(world))
		for k, i := range world {
			parts[k] = number(sign[k] * part(i))
		}
		return "(" + strings.Join(parts, ",") + ")"
	}
	fields := []field{
		space,
		{"space origin", vector(func(i int) float64 { return im.Dimensions[i].Start })},
		perAxis(im, "space directions", func(j int) string {
			if !slices.Contains(world, j) {
				return "none"
			}
			return vector(func(i int) float64 { return im.Factor(i, j) })
		}),
	}
	var units []string
	for _, i := range world {
		units = append(units, quote(im.Dimensions[i].Unit.Name))
	}
	if slices.ContainsFunc(units, func(u string) bool { return u != `""` }) {
		fields = append(fields, field{"space units", strings.Join(units, " ")})
	}
	return fields
}

// number spells minus zero as zero.
func number(f float64) string { return strconv.FormatFloat(f+0, 'g', -1, 64) }
