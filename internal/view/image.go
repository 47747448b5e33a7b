package view

import (
	"context"
	"errors"
	"slices"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/meaning"
)

// Image is an array that a view shows by itself, and what the view leaves out.
type Image struct {
	*meaning.Array
	Omitted Omissions
}

// NewImage fails rather than show an array whose axes may have another order or scale.
func NewImage(a *meaning.Array) (*Image, error) {
	im := &Image{Array: a}
	im.Omit(a.Ignored...)
	if a.Err != nil {
		im.Omit(a.Err)
	}
	return im, a.Doubt
}

// DescribeImage is NewImage and OmitGeography, for a node.
func DescribeImage(ctx context.Context, env Env, n *catalog.Node) (*Image, error) {
	a, err := meaning.Describe(ctx, env.Catalog, n)
	if err != nil {
		return nil, err
	}
	im, err := NewImage(a)
	im.OmitGeography()
	return im, err
}

// OmitGeography is for a format that has no missing values, CRS or coordinates.
func (im *Image) OmitGeography() {
	if im.HasMask() {
		im.Omit(errors.New("missing values are not marked"))
	}
	if im.Raster != nil && im.Raster.CRS != (meaning.CRS{}) {
		im.Omit(errors.New("its CRS"))
	}
	if slices.ContainsFunc(im.Dimensions, func(d meaning.Dimension) bool { return d.Coordinate != nil && d.Coordinate != im.Node }) {
		im.Omit(errors.New("its coordinate arrays"))
	}
}

// ErrPacked is for Omit, in a format that cannot say how to unpack elements.
var ErrPacked = errors.New("its scale_factor and add_offset are not applied")

// Omit records parts of the array's meaning that the view lacks.
func (im *Image) Omit(reasons ...error) { im.Omitted.Node(im.Node, reasons...) }

// ImageInputs is the Inputs of a view that uses DescribeImage.
func ImageInputs(ctx context.Context, c *catalog.Catalog, n *catalog.Node) ([]*catalog.Node, error) {
	a, err := meaning.Describe(ctx, c, n)
	if err != nil {
		return nil, err
	}
	return a.Inputs, nil
}
