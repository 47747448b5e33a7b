package tiff

import (
	"errors"
	"math"
	"slices"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/meaning"
	"github.com/zarrfs/zarrfs/internal/view"
)

const (
	// MaxLength is OME's limit on an axis, and here also on the number of planes.
	MaxLength = math.MaxInt32
	// maxSamples is the most channels that a last axis interleaves, as in RGBA.
	maxSamples = 4
)

// pixelType is a type's name in OME and its SampleFormat in TIFF.
type pixelType struct {
	name   string
	format int64
}

var pixelTypes = map[string]pixelType{
	"|b1": {"uint8", 1}, "|u1": {"uint8", 1}, "<u2": {"uint16", 1}, "<u4": {"uint32", 1},
	"|i1": {"int8", 2}, "<i2": {"int16", 2}, "<i4": {"int32", 2},
	"<f4": {"float", 3}, "<f8": {"double", 3},
	"<c8": {"complex", 6}, "<c16": {"double-complex", 6},
	// OME lacks these, but label images use them and tifffile reads them.
	"<u8": {"uint64", 1}, "<i8": {"int64", 2},
}

func isImage(n *catalog.Node) bool {
	if !view.HasElements(n) {
		return false
	}
	a := n.Array
	_, known := pixelTypes[view.WideType(a.Type).String()]
	return known && len(a.Shape) >= 2 && len(a.Shape) <= 5 && a.Size() > 0 &&
		slices.Max(a.Shape) <= MaxLength && grid.Volume(a.Shape[:len(a.Shape)-2]) <= MaxLength
}

// image is an array with its axes in the file's order.
type image struct {
	*view.Image
	pixelType
	order      []int          // the array's dimension for each of the file's
	roles      []meaning.Role // likewise
	sampleSize int64
}

// newImage keeps a few channels interleaved if they end the array.
func newImage(described *view.Image) (*image, error) {
	t := view.WideType(described.ValueType())
	im := &image{Image: described, pixelType: pixelTypes[t.String()], sampleSize: t.Size}
	last := len(im.Dimensions) - 1
	if im.arrange(im.Index(meaning.C) == last); im.planes() > MaxLength {
		return nil, errors.New("the image has more planes than TIFF allows")
	}
	return im, nil
}

// arrange puts Y and X last, or ahead of the channels if those are few and to be
// interleaved. Dimensions without a role are what OME-Zarr's order TCZYX makes them.
func (im *image) arrange(interleave bool) {
	roles, tail := im.ImageRoles(meaning.Z, meaning.C, meaning.T), []meaning.Role{meaning.Y, meaning.X}
	if c := im.Index(meaning.C); interleave && c >= 0 && len(roles) > 2 {
		if n := im.Dimensions[c].Length; n > 1 && n <= maxSamples {
			tail = append(tail, meaning.C)
		}
	}
	im.roles, im.order = slices.Clone(roles), nil
	slices.SortStableFunc(im.roles, func(a, b meaning.Role) int { return slices.Index(tail, a) - slices.Index(tail, b) })
	for _, role := range im.roles {
		im.order = append(im.order, slices.Index(roles, role))
	}
}

// dimension returns the array's that has a role in the file, or -1.
func (im *image) dimension(role meaning.Role) int {
	if i := slices.Index(im.roles, role); i >= 0 {
		return im.order[i]
	}
	return -1
}

// length is one for a role that the array lacks.
func (im *image) length(role meaning.Role) int64 {
	if i := im.dimension(role); i >= 0 {
		return im.Dimensions[i].Length
	}
	return 1
}

// scale returns the distance between neighbours, or zero.
func (im *image) scale(role meaning.Role) (float64, meaning.Unit) {
	if i := im.dimension(role); i >= 0 {
		return im.Spacing(i), im.Dimensions[i].Unit
	}
	return 0, meaning.Unit{}
}

// samples returns the number of channels in each pixel.
func (im *image) samples() int64 {
	if im.roles[len(im.roles)-1] == meaning.C {
		return im.length(meaning.C)
	}
	return 1
}

// outerRoles returns the roles of the axes that count planes.
func (im *image) outerRoles() []meaning.Role {
	return im.roles[:slices.IndexFunc(im.roles, func(r meaning.Role) bool { return r == meaning.Y || r == meaning.X })]
}

func (im *image) planes() int64 {
	planes := int64(1)
	for _, role := range im.outerRoles() {
		planes *= im.length(role)
	}
	return planes
}
