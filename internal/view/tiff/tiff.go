// Package tiff shows images of two to five dimensions as uncompressed TIFF: an array as
// NAME.ome.tif and NAME.tif, and a multiscale group as group.tif and group.ome.tif.
//
// Each file is a header, a gap, the pixels, and then all that describes them. Opening
// it reads both ends and, because read-ahead only runs forward, no pixels. Directories
// and the offsets of tiles are computed as they are read.
package tiff

import (
	"context"
	"slices"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/meaning"
	"github.com/zarrfs/zarrfs/internal/view"
)

var (
	// Planes is NAME.ome.tif: a page for each plane, which is one strip.
	Planes = view.Kind{Name: "ome.tif", Applies: isImage, Build: buildPlanes, Inputs: view.ImageInputs}
	// Tiled is NAME.tif.
	Tiled = view.Kind{Name: "tif", Yields: true, Applies: isImage, Build: buildTiled, Inputs: view.ImageInputs}
	// Pyramid is group.tif, whose levels follow one another.
	Pyramid = view.Kind{
		Name: "tif", OfGroup: true, Yields: true,
		Applies: meaning.IsPyramid, Build: buildPyramid, Inputs: pyramidInputs,
	}
	// OMEPyramid is group.ome.tif, in which each plane has its levels as SubIFDs.
	OMEPyramid = view.Kind{
		Name: "ome.tif", OfGroup: true, Yields: true, Listed: listsOMEPyramid,
		Applies: meaning.IsPyramid, Build: buildOMEPyramid, Inputs: pyramidInputs,
	}
)

// listsOMEPyramid lets the file go with group.nc, as the view of a whole OME image.
func listsOMEPyramid(views []string, n *catalog.Node) bool {
	return slices.Contains(views, "ome.tif") || slices.Contains(views, "nc") && meaning.IsOMEImage(n)
}

func buildPlanes(ctx context.Context, env view.Env, n *catalog.Node) (view.File, error) {
	described, err := view.DescribeImage(ctx, env, n)
	if err != nil {
		return nil, err
	}
	im, err := newImage(described)
	if err != nil {
		return nil, err
	}
	xml, err := im.xml()
	if err != nil {
		return nil, err
	}
	descriptions := []entry{ascii(tagDescription, xml)}
	if text := im.imageJ(); text != "" {
		descriptions = append(descriptions, ascii(tagDescription, text))
	}
	pixels := view.Transposed(n, im.order)
	size := pixels.Size() / im.planes()
	return write([]view.File{pixels}, func(w *writer, starts []int64) {
		strip := w.offset(tagStripOffsets, 0)
		strip.of = func(plane int64) int64 { return starts[0] + plane*size }
		entries := append(im.pixelEntries(im.samples(), im.samples() >= 3),
			long(tagRowsPerStrip, im.length(meaning.Y)), strip, w.offset(tagStripByteCounts, size))
		w.link(w.pages(im.planes(), descriptions, append(entries, im.resolution()...))...)
	})
}
