package meaning

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/zarrfs/zarrfs/internal/catalog"
)

// Raster is what makes an array a map. Its dimensions X and Y have their
// positions in a Coordinate or, failing that, in Steps.
type Raster struct {
	CRS CRS
	// Mapping is the CF grid mapping that defines the CRS, or nil.
	Mapping *catalog.Node
}

// CRS is a coordinate reference system, in as many spellings as the store has.
type CRS struct {
	Code     string // such as "EPSG:32633"
	WKT      string
	PROJJSON string
}

// IsGeographic reports whether positions are known to be longitudes and latitudes.
func (c CRS) IsGeographic() bool {
	return strings.HasPrefix(c.WKT, "GEOG") || c.Code == "EPSG:4326" || c.Code == "OGC:CRS84"
}

// Transform maps a column and a row to x = t[0]*column + t[1]*row + t[2] and
// y = t[3]*column + t[4]*row + t[5]. Whole numbers are the corners of cells.
type Transform [6]float64

// Transform returns the one that the metadata gives a raster, if any.
func (a *Array) Transform() (Transform, bool) {
	column, row := a.Index(X), a.Index(Y)
	if a.Raster == nil || a.Dimensions[column].Steps == nil || a.Dimensions[row].Steps == nil {
		return Transform{}, false
	}
	x, y := a.Dimensions[column], a.Dimensions[row]
	return Transform{
		x.Steps[column], x.Steps[row], x.Start - (x.Steps[column]+x.Steps[row])/2,
		y.Steps[column], y.Steps[row], y.Start - (y.Steps[column]+y.Steps[row])/2,
	}, true
}

// placement is what one convention says about a raster.
type placement struct {
	Raster
	transform *Transform
	x, y      string // the names of its dimensions
}

// readRaster takes each part from the first convention that has it.
func (d *describer) readRaster(ctx context.Context) {
	if len(d.Dimensions) < 2 || d.isImage {
		return
	}
	var p placement
	for _, q := range []placement{d.readGridMapping(ctx), d.readGeoZarr(), d.readGDAL()} {
		p.Mapping, p.CRS = cmp.Or(p.Mapping, q.Mapping), cmp.Or(p.CRS, q.CRS)
		p.transform, p.x, p.y = cmp.Or(p.transform, q.transform), cmp.Or(p.x, q.x), cmp.Or(p.y, q.y)
	}
	if p == (placement{}) {
		return
	}
	column, row := d.findPlane(p)
	if column < 0 || row < 0 || column == row {
		return
	}
	d.Raster = &p.Raster
	x, y := &d.Dimensions[column], &d.Dimensions[row]
	x.Role, y.Role = X, Y
	t := p.transform
	// Tools that cut an array cut its coordinates, and leave its transform stale.
	if t == nil || x.Coordinate != nil && y.Coordinate != nil && t[1] == 0 && t[3] == 0 {
		return
	}
	x.Start, y.Start = t[2]+(t[0]+t[1])/2, t[5]+(t[3]+t[4])/2
	if area := t[0]*t[4] - t[1]*t[3]; area == 0 || !isFinite(area+x.Start+y.Start) {
		x.Start, y.Start = 0, 0
		d.ignore(errors.New("its transform gives cells no area"))
		return
	}
	x.Steps, y.Steps = make([]float64, len(d.Dimensions)), make([]float64, len(d.Dimensions))
	x.Steps[column], x.Steps[row], y.Steps[column], y.Steps[row] = t[0], t[1], t[3], t[4]
}

// findPlane returns a raster's dimensions X and Y, or -1. A group's CRS also
// covers arrays that are no maps, such as the bounds of a coordinate.
func (d *describer) findPlane(p placement) (column, row int) {
	column, row = -1, -1
	unnamed, lastRole := true, -1
	for i, dim := range d.Dimensions {
		role := rolesByName[strings.ToLower(dim.Name)]
		if dim.Coordinate != nil {
			role = cmp.Or(cfRole(dim.Coordinate.Attributes), role)
		}
		if p.x != "" && dim.Name == p.x || p.x == "" && role == X {
			column = i
		} else if p.y != "" && dim.Name == p.y || p.y == "" && role == Y {
			row = i
		}
		if unnamed = unnamed && dim.Name == ""; role != 0 {
			lastRole = i
		}
	}
	if last := len(d.Dimensions) - 1; column < 0 && row < 0 && lastRole < last-1 && (unnamed || p.x == "" && d.claimsPlace()) {
		return last, last - 1
	}
	return column, row
}

// claimsPlace reports whether the array itself, and not just its group, says that it is a map.
func (d *describer) claimsPlace() bool {
	own := d.Node.Attributes
	return field(own, gdalCRS) != nil || projCRS(own) != CRS{} || field(own, "spatial:transform") != nil
}

// readGridMapping follows CF's grid_mapping, with the WKT and the GeoTransform
// that GDAL and rioxarray add to it.
func (d *describer) readGridMapping(ctx context.Context) (p placement) {
	const rioxarrayDefault = "spatial_ref"
	name, _, _ := strings.Cut(d.Attributes.text("grid_mapping"), ":") // as in "crs: x y"
	if name == "" && strings.Contains(" "+d.Attributes.text("coordinates")+" ", " "+rioxarrayDefault+" ") {
		name = rioxarrayDefault
	}
	if p.Mapping = d.sibling(ctx, strings.TrimSpace(name)); p.Mapping == nil {
		return p
	}
	attributes := p.Mapping.Attributes
	p.CRS.WKT = cmp.Or(text(attributes, "crs_wkt"), text(attributes, "spatial_ref"))
	if g := finite(numberItems(field(attributes, "GeoTransform")), 6); g != nil {
		p.transform = &Transform{g[1], g[2], g[0], g[4], g[5], g[3]}
	}
	return p
}
