package tiff

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/meaning"
	"github.com/zarrfs/zarrfs/internal/view"
)

// level is an image that is shown in tiles: the only one, or one of a pyramid.
type level struct {
	*image
	place meaning.Place
}

// newLevel reads coordinates only for a file that can say where its image lies.
func newLevel(ctx context.Context, env view.Env, a *meaning.Array, placed bool) (*level, error) {
	described, err := view.NewImage(a)
	if err != nil {
		return nil, err
	}
	l := new(level)
	if l.image, err = newImage(described); err != nil || !placed {
		return l, err
	}
	if l.place, err = a.Place(ctx, env.Catalog, env.Source, l.dimension(meaning.X), l.dimension(meaning.Y)); errors.As(err, new(view.DamageError)) {
		l.place.Lacks, err = fmt.Errorf("its transform: %w", err), nil
	}
	return l, err
}

func pyramidInputs(ctx context.Context, c *catalog.Catalog, n *catalog.Node) ([]*catalog.Node, error) {
	p, err := meaning.DescribePyramid(ctx, c, n)
	if err != nil {
		return nil, err
	}
	return p.Inputs, nil
}

// readLevels returns a pyramid from its largest level on, which names those left out.
func readLevels(ctx context.Context, env view.Env, n *catalog.Node, placed bool) ([]*level, error) {
	p, err := meaning.DescribePyramid(ctx, env.Catalog, n)
	if err != nil {
		return nil, err
	}
	var all []*level
	for i, a := range p.Levels {
		if !isImage(a.Node) {
			err := fmt.Errorf("level %q is no image of numbers in 2 to 5 dimensions", a.Node.Path)
			if p.Ignored = append(p.Ignored, err); i == 0 {
				return nil, err
			}
			continue
		}
		l, err := newLevel(ctx, env, a, placed)
		if err != nil {
			return nil, err
		}
		all = append(all, l)
	}
	area := func(l *level) int64 { return l.length(meaning.X) * l.length(meaning.Y) }
	slices.SortStableFunc(all, func(a, b *level) int { return cmp.Compare(area(b), area(a)) })
	base, levels := all[0], all[:1:1]
	base.Omitted.Node(n, p.Ignored...)
	for _, l := range all[1:] {
		if err := l.reduces(base, levels[len(levels)-1]); err != nil {
			base.Omitted.Node(l.Node, fmt.Errorf("the level is left out: %w", err))
		} else {
			levels = append(levels, l)
		}
	}
	return levels, nil
}

// reduces returns an error unless a reader may show the level in place of the base.
func (l *level) reduces(base, previous *level) error {
	x, y := previous.length(meaning.X)-l.length(meaning.X), previous.length(meaning.Y)-l.length(meaning.Y)
	noData, _ := l.NoData()
	baseNoData, _ := base.NoData()
	switch {
	case l.pixelType != base.pixelType || (l.Packing == nil) != (base.Packing == nil) || l.Packing != nil && *l.Packing != *base.Packing:
		return errors.New("its elements are not like those of the largest")
	case noData != baseNoData:
		return errors.New("it marks missing data in another way than the largest")
	case !slices.Equal(l.roles, base.roles) || l.length(meaning.C) != base.length(meaning.C):
		return errors.New("its axes are not like those of the largest")
	case min(x, y) < 0 || max(x, y) == 0:
		return errors.New("its planes are no smaller than those of the level before it")
	}
	for _, role := range l.roles {
		// Writers round lengths either way, and differ on whether to move the origin.
		const slack = 2
		from, step, isKnown := l.ruler(base, role)
		baseFrom, baseStep := base.edges(role)
		to, baseTo := from+step*float64(l.length(role)), baseFrom+baseStep*float64(base.length(role))
		if isKnown && max(math.Abs(from-baseFrom), math.Abs(to-baseTo)) > slack*math.Abs(step) {
			return fmt.Errorf("along %c it covers another range than the largest", role)
		}
	}
	return nil
}

// edges returns where the first cell starts along an axis, and a cell's size or zero.
func (l *level) edges(role meaning.Role) (from, step float64) {
	if t := l.place.Transform; t != nil && t[1] == 0 && t[3] == 0 && role == meaning.X {
		return t[2], t[0]
	} else if t != nil && t[1] == 0 && t[3] == 0 && role == meaning.Y {
		return t[5], t[4]
	}
	i := l.dimension(role)
	return l.Dimensions[i].Start - l.Step(i)/2, l.Step(i)
}

// ruler is edges, and whether they can be compared with the base's. Some writers give
// every level the same scale.
func (l *level) ruler(base *level, role meaning.Role) (from, step float64, isKnown bool) {
	from, step = l.edges(role)
	_, baseStep := base.edges(role)
	return from, step, step != 0 && baseStep != 0 && step != baseStep
}

// planeFor returns the function from a plane of the base to the one that stands for it
// in this level. Their numbers differ if the level has fewer, as that of a volume may.
func (l *level) planeFor(base *level) func(plane int64) int64 {
	type axis struct {
		baseLength, length int64
		ratio              float64
	}
	var axes []axis
	for _, role := range slices.Backward(l.outerRoles()) {
		a := axis{base.length(role), l.length(role), float64(l.length(role)) / float64(base.length(role))}
		if _, step, isKnown := l.ruler(base, role); isKnown && a.length != a.baseLength {
			_, baseStep := base.edges(role)
			a.ratio = min(math.Abs(baseStep/step), float64(a.length))
		}
		axes = append(axes, a)
	}
	return func(plane int64) (own int64) {
		stride := int64(1)
		for _, a := range axes {
			own += stride * min(int64((float64(plane%a.baseLength)+0.5)*a.ratio), a.length-1)
			plane, stride = plane/a.baseLength, stride*a.length
		}
		return own
	}
}
