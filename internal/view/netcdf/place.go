package netcdf

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/meaning"
	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/hdf5"
)

// CF places an array by coordinate variables and a grid mapping. Those that the
// store lacks are added. GDAL trusts a coordinate only if it says which axis it
// is, and otherwise takes the first row for the southernmost.

const transformAttribute = "GeoTransform"

// ramp is the coordinate of a dimension that the store places by a formula.
type ramp struct {
	start, step float64 // a step of zero: the grid is rotated, and no coordinate can place it
	role        meaning.Role
	units       string
}

func rampOf(a *meaning.Array, i int) ramp {
	d, step := a.Dimensions[i], a.Step(i)
	if d.Steps == nil || d.Coordinate != nil || !d.Role.IsSpace() {
		return ramp{}
	}
	r := ramp{d.Start, step, d.Role, ""}
	if d.Unit.Metres != 0 {
		r.units = d.Unit.Name
	} else if a.Raster != nil && a.Raster.CRS.IsGeographic() {
		r.units = map[meaning.Role]string{meaning.X: "degrees_east", meaning.Y: "degrees_north"}[d.Role]
	}
	return r
}

// gridMapping is a variable whose attributes give a CRS.
type gridMapping struct {
	meaning.CRS
	geoTransform string // only where coordinates cannot say it
}

func (p *planner) addPlaces(g *group) {
	stored := g.variables
	for _, d := range g.dimensions {
		if d.ramp.step != 0 && d.coordinate == nil && g.Member(d.name) == nil {
			p.addCoordinate(g, d)
		}
	}
	names := map[gridMapping]string{}
	needsTransform := map[*catalog.Node]bool{} // for each of the store's grid mappings
	for _, v := range stored {
		raster := v.array.Raster
		if raster == nil {
			continue
		}
		m := gridMapping{CRS: raster.CRS}
		hasCoordinates := v.markCoordinates()
		if t, ok := v.array.Transform(); ok && !hasCoordinates {
			m.geoTransform = geoTransform(t)
		}
		if raster.Mapping != nil {
			needsTransform[raster.Mapping] = needsTransform[raster.Mapping] || !hasCoordinates
			if _, named := v.array.Attributes.Get("grid_mapping"); !named {
				v.setText("grid_mapping", raster.Mapping.Name())
			}
		} else if m != (gridMapping{}) {
			if names[m] == "" {
				names[m] = g.addGridMapping(m, len(names))
			}
			if v.setText("grid_mapping", names[m]); m.geoTransform != "" && m.WKT == "" && m.CRS != (meaning.CRS{}) {
				p.omitted.Node(v.array.Node, errors.New("GDAL will not find its CRS, which beside a GeoTransform must be WKT"))
			}
		}
	}
	// Given both, some releases of GDAL prefer a stale transform, and some turn the raster over.
	for _, v := range stored {
		if needed, isMapping := needsTransform[v.array.Node]; isMapping && !needed && v.remove(transformAttribute) {
			p.omitted.Attribute(v.array.Node, transformAttribute, errors.New("the coordinates say the same, or more truly"))
		}
	}
}

// markCoordinates makes those of a raster say which axis they are, and reports
// whether they suffice to place it.
func (v *variable) markCoordinates() (suffice bool) {
	suffice = true
	for _, role := range []meaning.Role{meaning.X, meaning.Y} {
		i := v.array.Index(role)
		d := v.dimensions[i]
		if c := d.coordinate; c != nil && c.array != nil && !c.array.SaysRole() {
			c.setText("axis", string(role))
		}
		isRotated := v.array.Dimensions[i].Steps != nil && v.array.Step(i) == 0
		suffice = suffice && d.coordinate != nil && d.length > 1 && !isRotated
	}
	return suffice
}

func (p *planner) addCoordinate(g *group, d *dimension) {
	r := d.ramp
	v := &variable{name: d.name, dimensions: []*dimension{d}}
	v.Type, v.Shape = hdf5.Float(8), []int64{d.length}
	v.elements = view.Records{
		Count: min(d.length, math.MaxInt64/8), Width: 8,
		Fill: func(_ context.Context, _ view.Source, p []byte, i int64) error {
			for ; len(p) > 0; p, i = p[8:], i+1 {
				binary.LittleEndian.PutUint64(p, math.Float64bits(r.start+float64(i)*r.step))
			}
			return nil
		},
	}
	if err := p.mapElements(v); err != nil {
		p.omitted.Node(g.Node, fmt.Errorf("the coordinate of %q: %w", d.name, err))
		return
	}
	if v.setText("axis", string(r.role)); r.units != "" {
		v.setText("units", r.units)
	}
	d.coordinate, g.variables = v, append(g.variables, v)
}

// addGridMapping returns the new variable's name, given how many came before.
func (g *group) addGridMapping(m gridMapping, count int) string {
	v := &variable{name: "crs"}
	for i := count; i > 0 && v.name == "crs" || g.byName[v.name] != nil || g.Member(v.name) != nil || g.defines[v.name]; i++ {
		v.name = fmt.Sprint("crs_", i+1)
	}
	g.defines[v.name] = true
	v.Value = hdf5.Scalar(hdf5.Integer(4, true), make([]byte, 4))
	// GDAL reads GeoTransform only beside crs_wkt, and a code only from srid.
	if m.WKT != "" || m.geoTransform != "" {
		v.setText("crs_wkt", strings.ReplaceAll(m.WKT, "\x00", ""))
	}
	if srid := cmp.Or(m.Code, m.PROJJSON); m.WKT == "" && srid != "" {
		v.setText("srid", srid)
	}
	if m.geoTransform != "" {
		v.setText(transformAttribute, m.geoTransform)
	}
	g.variables = append(g.variables, v)
	return v.name
}

// geoTransform spells a transform in GDAL's order.
func geoTransform(t meaning.Transform) string {
	var numbers []string
	for _, i := range []int{2, 0, 1, 5, 3, 4} {
		numbers = append(numbers, strconv.FormatFloat(t[i], 'g', -1, 64))
	}
	return strings.Join(numbers, " ")
}
