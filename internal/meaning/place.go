package meaning

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/zarrfs/zarrfs/internal/catalog"
)

// Place is where a plane lies on Earth, for a format that has no coordinate arrays.
type Place struct {
	IsMap bool
	CRS   CRS
	// Transform is nil unless the plane is a map with evenly spaced cells.
	Transform *Transform
	// Lacks says why a map has no Transform although it has coordinates.
	Lacks error
}

// Place returns that of the plane of two dimensions. It may read their coordinates, and
// fails only if the store or the Reader does.
func (a *Array) Place(ctx context.Context, s Store, r Reader, column, row int) (p Place, err error) {
	x, y := a.Dimensions[column], a.Dimensions[row]
	if a.Raster != nil {
		p.IsMap, p.CRS = true, a.Raster.CRS
	} else if p.IsMap = x.isOnEarth(X) && y.isOnEarth(Y); !p.IsMap {
		return p, nil
	}
	if t, ok := a.Transform(); ok {
		p.Transform = &t
		return p, nil
	}
	if x.Coordinate == nil || y.Coordinate == nil {
		return p, nil
	}
	var lines [2]line
	for i, d := range []Dimension{x, y} {
		if lines[i], err = fitLine(ctx, s, r, d.Coordinate); err != nil {
			return p, err
		} else if lines[i].step == 0 {
			p.Lacks = fmt.Errorf("its transform, because %.100q is not two or more evenly spaced numbers", d.Name)
			return p, nil
		}
	}
	p.Transform = &Transform{lines[0].step, 0, lines[0].start - lines[0].step/2, 0, lines[1].step, lines[1].start - lines[1].step/2}
	return p, nil
}

// isOnEarth reports whether the dimension has a coordinate that, unlike a mere "x", is a map's.
func (d Dimension) isOnEarth(role Role) bool {
	name := strings.ToLower(d.Name)
	return d.Coordinate != nil && (cfRole(d.Coordinate.Attributes) == role || len(name) > 1 && rolesByName[name] == role)
}

// line says that position i is start + i*step. A step of zero says that no line fits.
type line struct{ start, step float64 }

func fitLine(ctx context.Context, s Store, r Reader, coordinate *catalog.Node) (line, error) {
	// One position has no step, but the coordinate that it was selected from may.
	if part := coordinate.Part; part != nil && coordinate.Array.Shape[0] == 1 {
		l, err := fitLine(ctx, s, r, part.Whole)
		return line{l.start + float64(part.Region.Origin[0])*l.step, float64(part.Region.Step[0]) * l.step}, err
	}
	c, err := Describe(ctx, s, coordinate)
	if err != nil {
		return line{}, err
	}
	if usable := c.IsCoordinate() && c.CheckPositions(0) == nil && c.Dimensions[0].Length > 1; !usable {
		return line{}, nil
	}
	p, err := c.Positions(ctx, r, 0)
	if err != nil {
		return line{}, err
	}
	// A coordinate that is too long to be read whole is judged by a sample.
	const samples = 32
	values, last := p.All, p.Length-1
	index := func(k int) int64 { return int64(k) }
	if values == nil {
		index = func(k int) int64 { return last/samples*int64(k) + last%samples*int64(k)/samples }
		values = make([]float64, samples+1)
		for k := range values {
			if values[k], err = p.At(index(k)); err != nil {
				return line{}, err
			}
		}
	}
	l := line{values[0], (values[len(values)-1] - values[0]) / float64(last)}
	// Positions are often rounded: to float32, or to a few decimals.
	slack := math.Abs(l.step) / 100
	if p.isSingle {
		slack += max(math.Abs(slices.Min(values)), math.Abs(slices.Max(values))) / (1 << 23)
	}
	for k, v := range values {
		if off := math.Abs(l.start + float64(index(k))*l.step - v); !isFinite(off) || off > slack {
			return line{}, nil
		}
	}
	return l, nil
}
