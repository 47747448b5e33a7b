// Package ometiff is NAME.ome.tif: an image of two to five dimensions as
// OME-TIFF, with one page for each plane in the array's own order.
//
// The file is a header, a gap, the pixels, the OME-XML and the directories.
// Opening it reads both ends and, because read-ahead only runs forward, no
// pixels. Directories are computed as they are read.
package ometiff

import (
	"context"
	"math"
	"slices"
	"strings"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/ome"
)

const (
	// MaxLength is OME's limit on an axis, and here also on the number of planes.
	MaxLength = math.MaxInt32
	// maxSamples is the most channels that a last axis interleaves, as in RGBA.
	maxSamples = 4
	// gap keeps the pixels apart from a reader's buffered reads of either end.
	gap = 1 << 20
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

// Kind is NAME.ome.tif.
var Kind = view.Kind{Name: "ome.tif", Applies: applies, Build: build, Inputs: ome.Ancestors}

func applies(n *catalog.Node) bool {
	if !view.HasElements(n) {
		return false
	}
	a := n.Array
	_, known := pixelTypes[view.WideType(a.Type).String()]
	return known && len(a.Shape) >= 2 && len(a.Shape) <= 5 && a.Size() > 0 &&
		slices.Max(a.Shape) <= MaxLength && grid.Volume(a.Shape[:len(a.Shape)-2]) <= MaxLength
}

// image is an array with a role for each axis.
type image struct {
	ome.Image
	pixelType
	shape      []int64
	roles      string // a letter of TCZYX for each axis
	sampleSize int64
}

func build(ctx context.Context, env view.Env, n *catalog.Node) (view.File, error) {
	described, err := ome.Describe(ctx, env.Catalog, n)
	if err != nil {
		return nil, err
	}
	t, shape := view.WideType(n.Array.Type), n.Array.Shape
	im := &image{described, pixelTypes[t.String()], shape, assignRoles(described.Axes, shape), t.Size}
	description, err := im.xml()
	if err != nil {
		return nil, err
	}
	pixels := view.WideElements(n)
	if file := classic.layout(im, pixels, description); file.Size() <= math.MaxUint32 {
		return file, nil
	}
	return big.layout(im, pixels, description), nil
}

// assignRoles makes the last two axes the plane whatever their names, since the
// bytes lie that way, unless a few channels follow them. The other axes are what
// they say they are, or else what OME-Zarr's order TCZYX makes them.
func assignRoles(axes []ome.Axis, shape []int64) string {
	tail, free := "YX", "ZCT"
	if last := len(axes) - 1; last >= 2 && role(axes[last]) == "C" && shape[last] > 1 && shape[last] <= maxSamples {
		tail, free = "YXC", "ZT"
	}
	roles := make([]string, len(axes)-len(tail))
	for i := range roles {
		if r := role(axes[i]); strings.Contains(free, r) {
			roles[i], free = r, strings.Replace(free, r, "", 1)
		}
	}
	for i, r := range slices.Backward(roles) {
		if r == "" {
			roles[i], free = free[:1], free[1:]
		}
	}
	return strings.Join(roles, "") + tail
}

// role returns "T", "C", "Z" or "".
func role(a ome.Axis) string {
	switch name := strings.ToLower(a.Name); {
	case a.Type == "time", a.Type == "" && (name == "t" || name == "time"):
		return "T"
	case a.Type == "channel", a.Type == "" && (name == "c" || name == "channel" || name == "band"):
		return "C"
	case a.Type == "space", name == "z":
		return "Z"
	}
	return ""
}

// axis returns the length and meaning of the axis with a role, which has length
// one if the array lacks it.
func (im *image) axis(role rune) (int64, ome.Axis) {
	if i := strings.IndexRune(im.roles, role); i >= 0 {
		return im.shape[i], im.Axes[i]
	}
	return 1, ome.Axis{}
}

func (im *image) length(role rune) int64 {
	n, _ := im.axis(role)
	return n
}

// samples returns the number of channels in each pixel.
func (im *image) samples() int64 {
	if strings.HasSuffix(im.roles, "C") {
		return im.length('C')
	}
	return 1
}

// outerRoles returns the roles of the axes that count planes.
func (im *image) outerRoles() string {
	outer, _, _ := strings.Cut(im.roles, "Y")
	return outer
}

func (im *image) planes() int64 { return grid.Volume(im.shape[:len(im.outerRoles())]) }
