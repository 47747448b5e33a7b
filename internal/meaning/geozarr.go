package meaning

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/zarrfs/zarrfs/internal/metadata"
)

// The proj: convention gives a CRS, and spatial: a transform. An array takes what
// it lacks from its group, and a level of a pyramid from the group that lists it.

// codePattern keeps out file names and addresses, which GDAL would open.
var codePattern = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_]{1,30}:[A-Za-z0-9+]{1,30}$`)

func (c CRS) withCode(code string) CRS {
	if codePattern.MatchString(code) {
		c.Code = strings.ToUpper(code)
	}
	return c
}

func (c CRS) withJSON(value any) CRS {
	if _, ok := value.(metadata.Attributes); !ok {
		return c
	}
	c.PROJJSON = jsonText(value)
	id := field(value, "id")
	return c.withCode(text(id, "authority") + ":" + strings.Trim(jsonText(field(id, "code")), `"`))
}

func projCRS(attributes any) CRS {
	crs := CRS{WKT: text(attributes, "proj:wkt2")}.withJSON(field(attributes, "proj:projjson"))
	if epsg := field(attributes, "proj:epsg"); epsg != nil { // from STAC, before proj:code
		crs = crs.withCode("EPSG:" + strings.Trim(jsonText(epsg), `"`))
	}
	return crs.withCode(text(attributes, "proj:code"))
}

// geoZarrSources returns the objects that may describe the array, nearest first.
// A pyramid's own transform is that of just one level, so it does not count:
// ownGrid is how many of the sources may give one.
func (d *describer) geoZarrSources() (sources []any, ownGrid int) {
	sources = []any{d.Node.Attributes}
	for up, group := range d.ancestors {
		relative := path.Join("/", d.Node.Path[len(group.Path):])
		layout := list(field(group.Attributes, "multiscales"), "layout")
		for i, level := range layout {
			asset := levelPath(level)
			if asset != relative && asset != path.Dir(relative) {
				continue
			}
			sources = append(sources, level, group.Attributes)
			if i == 0 && field(level, "derived_from") == nil {
				return sources, len(sources)
			}
			return sources, len(sources) - 1
		}
		if up == 0 {
			sources = append(sources, group.Attributes)
		}
	}
	return sources, len(sources)
}

func (d *describer) readGeoZarr() (p placement) {
	sources, ownGrid := d.geoZarrSources()
	find := func(sources []any, name string) (value any) {
		for _, source := range slices.Backward(sources) {
			if v := field(source, name); v != nil {
				value = v
			}
		}
		return value
	}
	for _, source := range sources {
		p.CRS = cmp.Or(p.CRS, projCRS(source))
	}
	if names, _ := find(sources, "spatial:dimensions").([]any); len(names) >= 2 {
		p.y, _ = names[len(names)-2].(string)
		p.x, _ = names[len(names)-1].(string)
		// The order is Y, X by the convention, but some writers follow the array's.
		if rolesByName[strings.ToLower(p.x)] == Y && rolesByName[strings.ToLower(p.y)] == X {
			p.x, p.y = p.y, p.x
		}
	}
	transform, box := find(sources[:ownGrid], "spatial:transform"), find(sources, "spatial:bbox")
	column, row := d.findPlane(p)
	if transform == nil && box == nil || column < 0 || row < 0 {
		return p
	}
	size := []float64{float64(d.Dimensions[row].Length), float64(d.Dimensions[column].Length)}
	var err error
	if kind := find(sources, "spatial:transform_type"); kind != nil && kind != "affine" {
		err = fmt.Errorf("its type is %.40s", jsonText(kind))
	} else if shape := finite(find(sources[:ownGrid], "spatial:shape"), 2); shape != nil && !slices.Equal(shape, size) {
		err = errors.New("it is that of an array of another shape")
	} else {
		d.atNodes = find(sources, "spatial:registration") == "node"
		d.spatial, err = spatialTransform(transform, box, size, d.atNodes)
		p.transform = d.spatial
	}
	if err != nil {
		d.ignore(fmt.Errorf("the spatial: transform: %w", err))
	}
	return p
}

// spatialTransform falls back on a bounding box, with north up. In node
// registration both refer to the centres of cells.
func spatialTransform(transform, box any, size []float64, atNodes bool) (*Transform, error) {
	var t Transform
	rows, columns := size[0], size[1]
	if atNodes {
		rows, columns = rows-1, columns-1
	}
	if six := finite(transform, 6); six != nil {
		t = Transform(six)
	} else if nine := finite(transform, 9); nine != nil && slices.Equal(nine[6:], []float64{0, 0, 1}) {
		t = Transform(nine)
	} else if b := finite(box, 4); b != nil && transform == nil {
		t = Transform{(b[2] - b[0]) / columns, 0, b[0], 0, (b[1] - b[3]) / rows, b[3]}
	} else {
		return nil, errors.New("it is not six numbers")
	}
	if atNodes {
		t[2], t[5] = t[2]-(t[0]+t[1])/2, t[5]-(t[3]+t[4])/2
	}
	return &t, nil
}
