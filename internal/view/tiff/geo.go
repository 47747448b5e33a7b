package tiff

import (
	"encoding/xml"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/zarrfs/zarrfs/internal/meaning"
)

const (
	keyModelType     = 1024
	keyRasterType    = 1025
	keyGeographicCRS = 2048
	keyProjectedCRS  = 3072
	keyCitation      = 3073

	// userDefined is also the first code that GeoTIFF cannot name.
	userDefined = 32767
	// wktPrefix marks the citation from which GDAL and ArcGIS take a CRS that has no code.
	wktPrefix = "ESRI PE String = "
	// maxCitation is how much of it GDAL reads.
	maxCitation = 2399
)

// geoEntries returns what makes a GeoTIFF, and omits what that cannot say.
func (l *level) geoEntries() []entry {
	t := l.place.Transform
	for i, d := range l.Dimensions {
		if d.Coordinate != nil && (t == nil || i != l.dimension(meaning.X) && i != l.dimension(meaning.Y)) {
			l.Omit(fmt.Errorf("the coordinates of %.100q", d.Name))
		}
	}
	if l.place.Lacks != nil {
		l.Omit(l.place.Lacks)
	}
	entries := l.geoKeys()
	switch {
	case t == nil:
		return entries
	case t[1] == 0 && t[3] == 0 && t[0] > 0 && t[4] < 0:
		return append(entries, doubles(tagPixelScale, t[0], -t[4], 0), doubles(tagTiepoint, 0, 0, 0, t[2], t[5], 0))
	}
	return append(entries, doubles(tagTransformation, t[0], t[1], 0, t[2], t[3], t[4], 0, t[5], 0, 0, 0, 0, 0, 0, 0, 1))
}

func (l *level) geoKeys() []entry {
	const projected, geographic, pixelIsArea = 1, 2, 1
	crs := l.place.CRS
	if crs == (meaning.CRS{}) && (l.Raster == nil || l.Raster.Mapping == nil) {
		return nil
	}
	// The version is 1.1, or GDAL would drop the vertical part of a CRS. Each key is its
	// number, the tag that holds its value or zero, a count, and the value or its offset.
	directory := func(model int64, key ...int64) entry {
		e := entry{tag: tagGeoKeys, kind: typeShort, count: 16}
		for _, n := range append([]int64{1, 1, 1, 3, keyModelType, 0, 1, model, keyRasterType, 0, 1, pixelIsArea}, key...) {
			e.value = appendUint(e.value, 2, n)
		}
		return e
	}
	// A bare code does not say which it is. GDAL looks up any code that is given as projected.
	if code := crs.EPSG(); code > 0 && code < userDefined && crs.IsGeographic() {
		return []entry{directory(geographic, keyGeographicCRS, 0, 1, code)}
	} else if code > 0 && code < userDefined {
		return []entry{directory(projected, keyProjectedCRS, 0, 1, code)}
	}
	wkt := crs.CompactWKT()
	citation := wktPrefix + wkt + "|"
	if wkt == "" || len(citation) > maxCitation {
		l.Omit(errors.New("its CRS, which has neither an EPSG code nor a definition that fits GeoTIFF"))
		return nil
	}
	return []entry{directory(userDefined, keyCitation, tagGeoText, int64(len(citation)), 0), ascii(tagGeoText, citation)}
}

// noData returns the entry that marks missing data, if any.
func (l *level) noData() []entry {
	number, isAll := l.NoData()
	if !isAll {
		l.Omit(errors.New("some missing values are not marked"))
	}
	if number == "" {
		return nil
	}
	return []entry{ascii(tagGDALNoData, number)}
}

// gdalMetadata returns the entry that gives each band its name, unit and packing, if any.
func (s *stack) gdalMetadata() ([]entry, error) {
	root := newElement("GDALMetadata")
	add := func(band int64, role string, value any) {
		item := newElement("Item").set("name", strings.ToUpper(role)).set("sample", band).set("role", role)
		item.Text, root.Children = fmt.Sprint(value), append(root.Children, item)
	}
	const maxUnit = 100
	bands, unit := s.perPage*s.samples(), s.Units()
	named := s.pageCount == 1 && bands == s.length(meaning.C) &&
		!slices.ContainsFunc(s.Channels, func(c meaning.Channel) bool { return len(c.Label) > maxUnit })
	for band := range bands {
		if s.Packing != nil {
			add(band, "scale", s.Packing.Scale)
			add(band, "offset", s.Packing.Offset)
		}
		if unit != "" && len(unit) <= maxUnit {
			add(band, "unittype", unit)
		}
		if named && band < int64(len(s.Channels)) && s.Channels[band].Label != "" {
			add(band, "description", s.Channels[band].Label)
		}
	}
	if len(root.Children) == 0 {
		return nil, nil
	}
	text, err := xml.Marshal(root)
	return []entry{ascii(tagGDALMetadata, string(text))}, err
}
