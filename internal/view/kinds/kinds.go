// Package kinds lists every view. A new format needs only its own package and
// a line here.
package kinds

import (
	"slices"

	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/h5"
	"github.com/zarrfs/zarrfs/internal/view/jsonl"
	"github.com/zarrfs/zarrfs/internal/view/meta"
	"github.com/zarrfs/zarrfs/internal/view/netcdf"
	"github.com/zarrfs/zarrfs/internal/view/nifti"
	"github.com/zarrfs/zarrfs/internal/view/npy"
	"github.com/zarrfs/zarrfs/internal/view/nrrd"
	"github.com/zarrfs/zarrfs/internal/view/raw"
	"github.com/zarrfs/zarrfs/internal/view/safetensors"
	"github.com/zarrfs/zarrfs/internal/view/tiff"
)

// Default is the default of --views.
var Default = []string{"raw", "npy", "json", "nc"}

// All returns every kind. A name occurs twice where arrays and groups both have it.
func All() []view.Kind {
	ofTrees := []view.Kind{netcdf.Kind, h5.Kind, safetensors.Kind}
	return append([]view.Kind{
		raw.Kind,
		npy.Kind,
		meta.Array,
		jsonl.Kind,
		tiff.Planes,
		tiff.Tiled,
		tiff.Pyramid,
		tiff.OMEPyramid,
		nrrd.Kind,
		nifti.Kind,
		netcdf.Array,
		netcdf.TiledArray,
		meta.Group(ofTrees...),
		netcdf.Tiled,
	}, ofTrees...)
}

// Names returns the words that --views takes.
func Names() (names []string) {
	for _, kind := range All() {
		if !slices.Contains(names, kind.Name) {
			names = append(names, kind.Name)
		}
	}
	return append(names, netcdf.ArrayWord)
}

// Listed reports whether a listing shows a kind, given the names in --views.
// jsonl stands in for raw and npy, so it is shown whenever either is.
func Listed(views []string, kind string) bool {
	if kind == jsonl.Kind.Name && (Listed(views, raw.Kind.Name) || Listed(views, npy.Kind.Name)) {
		return true
	}
	return slices.Contains(views, kind)
}
