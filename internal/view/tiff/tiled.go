package tiff

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/meaning"
	"github.com/zarrfs/zarrfs/internal/view"
)

// MaxBands is the most samples that TIFF lets a pixel have.
const MaxBands = math.MaxUint16

// stack is the levels of a tiled file, the largest first. Each has the same pages.
type stack struct {
	levels []*level
	*level // the largest
	tiles  []*tiles
	// A page has perPage planes. If that is several, they are its bands.
	perPage, pageCount int64
}

func buildTiled(ctx context.Context, env view.Env, n *catalog.Node) (view.File, error) {
	a, err := meaning.Describe(ctx, env.Catalog, n)
	if err != nil {
		return nil, err
	}
	l, err := newLevel(ctx, env, a, true)
	if err != nil {
		return nil, err
	}
	// GIS tools look for the planes of a map in its bands. Others know only pages.
	return writePlain([]*level{l}, l.place.IsMap && l.planes()*l.samples() <= MaxBands)
}

// buildPyramid makes one page, because GDAL and OpenSlide take every reduced directory
// for a level of the first.
func buildPyramid(ctx context.Context, env view.Env, n *catalog.Node) (view.File, error) {
	levels, err := readLevels(ctx, env, n, true)
	if err != nil {
		return nil, err
	}
	if count := levels[0].planes() * levels[0].samples(); count > MaxBands {
		return nil, fmt.Errorf("the image has %d planes, and TIFF at most %d bands; open group.ome.tif", count, MaxBands)
	}
	file, err := writePlain(levels, true)
	levels[0].Omitted.Report(env, n, "tif")
	return file, err
}

func buildOMEPyramid(ctx context.Context, env view.Env, n *catalog.Node) (view.File, error) {
	levels, err := readLevels(ctx, env, n, false)
	if err != nil {
		return nil, err
	}
	s, err := newStack(levels, false)
	if err != nil {
		return nil, err
	}
	s.OmitGeography()
	xml, err := s.xml()
	if err != nil {
		return nil, err
	}
	s.Omitted.Report(env, n, "ome.tif")
	return write(s.pixels(), func(w *writer, starts []int64) {
		entries := func(i int) []entry {
			return append(s.entries(w, i, starts[i], s.samples() >= 3), levels[i].resolution()...)
		}
		var reduced []func(page int64) int64
		for i := 1; i < len(levels); i++ {
			reduced = append(reduced, w.addSeries(series{w.spill(entries(i)), 0, s.pageCount}, func(int64) bool { return false }))
		}
		ofAll := entries(0)
		if len(reduced) > 0 {
			ofAll = append(ofAll, w.offsets(tagSubIFDs, s.pageCount, int64(len(reduced)), func(page, i int64) int64 { return reduced[i](page) }))
		}
		w.link(w.pages(s.pageCount, []entry{ascii(tagDescription, xml)}, ofAll)...)
	})
}

// writePlain writes a file that has no OME-XML.
func writePlain(levels []*level, inBands bool) (view.File, error) {
	base := levels[0]
	interleave := base.suitsInterleaving(inBands)
	for _, l := range levels {
		l.arrange(interleave)
	}
	s, err := newStack(levels, inBands)
	if err != nil {
		return nil, err
	}
	geo, noData := base.geoEntries(), base.noData()
	metadata, err := s.gdalMetadata()
	if err != nil {
		return nil, err
	}
	isColour := base.samples() >= 3 && (!base.place.IsMap || base.name == "uint8")
	return write(s.pixels(), func(w *writer, starts []int64) {
		var chain []series
		for i, l := range levels {
			entries := append(s.entries(w, i, starts[i], isColour), noData...)
			if i == 0 {
				entries = slices.Concat(entries, geo, metadata)
			}
			if base.place.Transform == nil {
				entries = append(entries, l.resolution()...)
			}
			chain = append(chain, w.pages(s.pageCount, []entry{s.description(l)}, entries)...)
		}
		w.link(chain...)
	})
}

// suitsInterleaving reports whether a few channels should lie together in each pixel.
// libvips reads no other tiles of several samples, but GDAL then decodes all bands for one.
func (l *level) suitsInterleaving(inBands bool) bool {
	c, channels := l.Index(meaning.C), l.length(meaning.C)
	isColour := channels == 3 && l.name == "uint8"
	if !inBands || c < 0 {
		return isColour || l.samples() > 1
	}
	isFree := l.Node.Array.Chunks.Counts()[c] == 1
	return l.planes()*l.samples() == channels && (isColour || isFree || !l.place.IsMap)
}

func newStack(levels []*level, inBands bool) (*stack, error) {
	s := &stack{levels: levels, level: levels[0], perPage: 1, pageCount: levels[0].planes()}
	if inBands {
		s.perPage, s.pageCount = s.pageCount, 1
	}
	for _, l := range levels {
		t, err := l.newTiles(s.perPage)
		if err != nil {
			return nil, err
		}
		s.tiles = append(s.tiles, t)
	}
	return s, nil
}

func (s *stack) pixels() (files []view.File) {
	for _, t := range s.tiles {
		files = append(files, t)
	}
	return files
}

// entries describes the pixels in the pages of level i, whose tiles lie from start on.
func (s *stack) entries(w *writer, i int, start int64, isColour bool) []entry {
	const reducedImage = 1
	t, planeFor := s.tiles[i], s.levels[i].planeFor(s.level)
	count := s.perPage * t.perPlane
	entries := append(s.levels[i].pixelEntries(s.perPage*s.samples(), isColour),
		long(tagTileLength, t.shape[0]),
		long(tagTileWidth, t.shape[1]),
		w.offsets(tagTileByteCounts, 1, count, func(_, _ int64) int64 { return t.TileSize }),
		w.offsets(tagTileOffsets, s.pageCount, count, func(page, k int64) int64 {
			return start + (planeFor(page*s.perPage+k/t.perPlane)*t.perPlane+k%t.perPlane)*t.stride
		}))
	if i > 0 {
		entries = append(entries, long(tagSubfileType, reducedImage))
	}
	return entries
}

// axes is a shape with a letter for each length.
type axes struct {
	Shape []int64 `json:"shape"`
	Axes  string  `json:"axes"`
}

func (a *axes) add(role meaning.Role, length int64) {
	a.Shape, a.Axes = append(a.Shape, length), a.Axes+string(role)
}

// description is the JSON from which tifffile takes the shape and axes of a level.
func (s *stack) description(l *level) entry {
	const samples = 'S'
	var d struct {
		axes
		Bands   *axes  `json:"bands,omitempty"`
		Omitted string `json:"zarrfs_omitted,omitempty"`
	}
	for _, role := range s.outerRoles() {
		d.add(role, s.length(role))
	}
	// tifffile cannot divide the bands of a page among several axes.
	if outer := d.axes; s.perPage > 1 && !slices.Contains(d.Shape, s.perPage) {
		d.axes, d.Bands = axes{}, &outer
		d.add(samples, s.perPage)
	}
	for _, role := range s.roles[len(s.outerRoles()):] {
		if role == meaning.C {
			d.add(samples, l.length(role))
		} else {
			d.add(role, l.length(role))
		}
	}
	if l == s.level {
		d.Omitted = l.Omitted.String()
	}
	text, _ := json.Marshal(d) // of numbers and strings
	return ascii(tagDescription, string(text))
}
