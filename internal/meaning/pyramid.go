package meaning

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/store"
)

// MaxLevels is more than halving any length can give.
const MaxLevels = 64

// Hierarchy is a Store that also lists its groups.
type Hierarchy interface {
	Store
	Children(ctx context.Context, path string) ([]*catalog.Node, error)
}

// Pyramid is one image at several resolutions.
type Pyramid struct {
	// Levels are in the order in which their group lists them. There is at least one.
	Levels  []*Array
	Ignored []error
	// Inputs are the other nodes that were consulted.
	Inputs []*catalog.Node
}

// pyramids returns the levels of each that a directory lists.
func pyramids(dir *catalog.Node) [][]any {
	if dir.IsArray {
		return nil
	}
	return slices.DeleteFunc(levelLists(dir.Attributes), func(levels []any) bool { return len(levels) == 0 })
}

// IsPyramid reports whether a directory lists the levels of an image or a map.
func IsPyramid(dir *catalog.Node) bool { return len(pyramids(dir)) > 0 }

// IsOMEImage reports whether a directory IsPyramid by OME-Zarr, and not by one of the
// conventions that borrow its words.
func IsOMEImage(dir *catalog.Node) bool {
	isOME := func(image any) bool { return field(image, "version") != nil || field(image, "axes") != nil }
	return IsPyramid(dir) && (field(dir.Attributes, "ome") != nil || slices.ContainsFunc(list(dir.Attributes, "multiscales"), isOME))
}

// levelError is why a level cannot be had, if the store is not to blame.
type levelError struct{ error }

// DescribePyramid returns the first pyramid of a directory that IsPyramid. It can do
// without any level but the first, which a coarser one must not stand in for.
func DescribePyramid(ctx context.Context, s Hierarchy, dir *catalog.Node) (*Pyramid, error) {
	p, all := new(Pyramid), pyramids(dir)
	if len(all) > 1 {
		p.Ignored = append(p.Ignored, errors.New("all of its multiscale images but the first"))
	}
	if len(all[0]) > MaxLevels {
		p.Ignored = append(p.Ignored, fmt.Errorf("all but its first %d levels", MaxLevels))
	}
	for i, level := range all[0][:min(len(all[0]), MaxLevels)] {
		at := path.Join("/", dir.Path, levelPath(level))[1:]
		a, err := p.readLevel(ctx, s, at)
		if err == nil {
			p.Levels = append(p.Levels, a)
		} else if err = fmt.Errorf("level %.300q: %w", at, err); i > 0 && errors.As(err, new(levelError)) {
			p.Ignored = append(p.Ignored, err)
		} else {
			return nil, err
		}
	}
	return p, nil
}

// readLevel describes the array at a path, or the one raster in the group there.
func (p *Pyramid) readLevel(ctx context.Context, s Hierarchy, at string) (*Array, error) {
	n, err := s.Lookup(ctx, at)
	if errors.Is(err, store.ErrNotFound) {
		return nil, levelError{errors.New("it is not in the store")}
	} else if err != nil {
		return nil, err
	}
	if p.Inputs = append(p.Inputs, n); n.IsArray && n.Array == nil {
		return nil, levelError{n.Err}
	} else if n.IsArray {
		return p.describe(ctx, s, n)
	}
	members, err := s.Children(ctx, at)
	if err != nil {
		return nil, err
	}
	p.Inputs = append(p.Inputs, members...)
	var planar []*Array
	var companions []string
	for _, member := range members {
		if member.Array == nil || len(member.Array.Shape) < 2 {
			continue
		}
		a, err := p.describe(ctx, s, member)
		if err != nil {
			return nil, err
		}
		if a.Index(X) >= 0 && a.Index(Y) >= 0 {
			planar, companions = append(planar, a), append(companions, a.Companions()...)
		}
	}
	slices.Sort(companions)
	planar = slices.DeleteFunc(planar, func(a *Array) bool {
		_, isCompanion := slices.BinarySearch(companions, a.Node.Name())
		return isCompanion
	})
	if len(planar) != 1 {
		return nil, levelError{fmt.Errorf("it holds %d rasters, and not one; open each by itself", len(planar))}
	}
	if len(p.Levels) > 0 && planar[0].Node.Name() != p.Levels[0].Node.Name() {
		return nil, levelError{fmt.Errorf("it holds another variable, %q", planar[0].Node.Name())}
	}
	return planar[0], nil
}

func (p *Pyramid) describe(ctx context.Context, s Store, n *catalog.Node) (*Array, error) {
	a, err := Describe(ctx, s, n)
	if err == nil {
		p.Inputs = append(p.Inputs, a.Inputs...)
	}
	return a, err
}
