package metadata

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/zarrfs/zarrfs/internal/dtype"
)

// resolveShuffle settles, in a parsed .zarray, what a shuffle filter with an
// element size of zero means. netCDF-C writes that and shuffles by the item size;
// numcodecs does not shuffle. Taking one for the other scrambles every value with
// no error, so an array that either could have written is refused. numcodecs
// cannot read a zero in quotes, so that one is netCDF-C's.
func resolveShuffle(doc, attributes Attributes) error {
	for _, item := range codecObjectsV2(doc) {
		filter, _ := item.(Attributes)
		size := filter.value("elementsize")
		if filter.value("id") != "shuffle" || size != json.Number("0") && size != "0" {
			continue
		}
		t, err := dtype.ParseV2(strict(doc.value("dtype")))
		_, hasDimensions := attributes.Get(dimensionsV2)
		switch {
		case err != nil:
		case size == "0", isFromNetCDF(doc, attributes):
			filter.replace("elementsize", t.Size)
		case hasDimensions && t.Size > 1:
			return fmt.Errorf("the shuffle filter's elementsize of 0 is ambiguous: "+
				"set it to %d if netCDF-C wrote this array, and otherwise to 1", t.Size)
		}
	}
	return nil
}

// isFromNetCDF looks for NCZarr's mark. In mode=zarr netCDF-C leaves none, but its
// order of fields is not that of zarr-python or TensorStore.
func isFromNetCDF(doc, attributes Attributes) bool {
	order := []string{"zarr_format", "shape", "dtype", "chunks", "fill_value", "order"}
	return slices.ContainsFunc(doc, isNCZarrMark) || slices.ContainsFunc(attributes, isNCZarrMark) ||
		slices.EqualFunc(doc[:min(len(doc), len(order))], order, func(a Attribute, name string) bool { return a.Name == name })
}

func isNCZarrMark(a Attribute) bool { return strings.EqualFold(a.Name, "_nczarr_array") }
