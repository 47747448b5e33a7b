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
// no error, so an array that either could have written is refused.
func resolveShuffle(doc, attributes Attributes) error {
	for _, item := range field[[]any](doc, "filters") {
		filter, _ := item.(Attributes)
		if filter.value("id") != "shuffle" || filter.value("elementsize") != json.Number("0") {
			continue
		}
		t, err := dtype.ParseV2(strict(doc.value("dtype")))
		_, hasDimensions := attributes.Get(dimensionsV2)
		switch {
		case err != nil || t.Size < 2:
		case isFromNetCDF(doc, attributes):
			filter.replace("elementsize", t.Size)
		case hasDimensions:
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
