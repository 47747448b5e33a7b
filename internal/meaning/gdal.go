package meaning

import (
	"slices"
	"strings"

	"github.com/zarrfs/zarrfs/internal/metadata"
)

const gdalCRS = "_CRS"

// readGDAL reads what GDAL's Zarr driver writes: a CRS in one attribute, and the
// cells' centres in arrays X and Y that have no attributes. Those alone mark a
// raster that has no CRS.
func (d *describer) readGDAL() (p placement) {
	crs := field(d.Node.Attributes, gdalCRS)
	p.CRS = CRS{WKT: text(crs, "wkt")}.withJSON(field(crs, "projjson"))
	// As in http://www.opengis.net/def/crs/EPSG/0/4326.
	if _, rest, ok := strings.Cut(text(crs, "url"), "/def/crs/"); ok {
		if parts := strings.SplitN(rest, "/", 4); len(parts) == 3 {
			p.CRS = p.CRS.withCode(parts[0] + ":" + parts[2])
		}
	}
	isBare := func(dim Dimension, name string) bool {
		return dim.Name == name && dim.Coordinate != nil &&
			!slices.ContainsFunc(dim.Coordinate.Attributes, func(a metadata.Attribute) bool { return a.Name != arrayDimensions })
	}
	if last := len(d.Dimensions) - 1; isBare(d.Dimensions[last], "X") && isBare(d.Dimensions[last-1], "Y") {
		p.x, p.y = "X", "Y"
	}
	return p
}
