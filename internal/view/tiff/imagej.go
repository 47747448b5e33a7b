package tiff

import (
	"fmt"
	"slices"
	"strings"

	"github.com/zarrfs/zarrfs/internal/meaning"
)

// imageJ returns the description from which plain ImageJ takes the distance between
// planes, or "". It follows the OME-XML under the same tag: other readers take the
// first of the two, and ImageJ the last.
func (im *image) imageJ() string {
	z, zUnit := im.scale(meaning.Z)
	t, tUnit := im.scale(meaning.T)
	_, xUnit := im.scale(meaning.X)
	isColour := im.samples() == 3 && im.name == "uint8"
	if z == 0 && t*tUnit.Seconds == 0 || im.planes() == 1 || im.samples() > 1 && !isColour {
		return ""
	}
	text := fmt.Appendf(nil, "ImageJ=1.11a\nimages=%d\n", im.planes())
	// ImageJ takes any hyperstack to be TZC, so planes in another order stay a flat stack.
	var order []int
	for _, role := range im.outerRoles() {
		if im.length(role) > 1 {
			order = append(order, strings.IndexByte("TZC", byte(role)))
		}
	}
	if slices.IsSorted(order) {
		text = fmt.Appendf(text, "channels=%d\nslices=%d\nframes=%d\nhyperstack=true\n",
			im.length(meaning.C)/im.samples(), im.length(meaning.Z), im.length(meaning.T))
	}
	// ImageJ converts a resolution in centimetres to this unit, but to no other.
	if _, _, metric := im.perUnit(); metric {
		text, xUnit = append(text, "unit=um\n"...), meaning.UnitOf("um")
	} else if xUnit.Metres != 0 {
		text = fmt.Appendf(text, "unit=%s\n", xUnit.Name)
	} else {
		text = append(text, "unit=pixel\n"...)
	}
	if z != 0 {
		text = fmt.Appendf(text, "spacing=%.12g\n", z*zUnit.In(xUnit))
	}
	if t*tUnit.Seconds != 0 {
		text = fmt.Appendf(text, "finterval=%.12g\n", t*tUnit.Seconds)
	}
	return string(text)
}
