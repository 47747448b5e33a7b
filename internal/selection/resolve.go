package selection

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/meaning"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
)

// spansOf returns what the selection keeps of each axis of a readable array.
func (c *Cut) spansOf(ctx context.Context, n *catalog.Node) (spans []span, err error) {
	if spans, known := c.spans[n.Path]; known {
		return spans, nil
	}
	n = c.first(n)
	spans = make([]span, len(n.Array.Shape))
	for i, length := range n.Array.Shape {
		spans[i] = wholeSpan(length)
	}
	switch {
	case n == c.subject:
		err = c.cutSubject(ctx, spans)
	case c.subject.IsArray:
		err = c.cutAlike(ctx, n, c.subject, spans, func(s span, theirs, length int64) (span, bool) { return s, theirs == length })
	default:
		if err = c.cutMember(ctx, n, spans); err != nil {
			err = fmt.Errorf("array %q: %w", n.Path, err)
		}
	}
	if err != nil {
		return nil, err
	}
	c.spans[n.Path] = spans
	return spans, nil
}

func (c *Cut) cutSubject(ctx context.Context, spans []span) (err error) {
	s, rank := c.selection, len(spans)
	if given := len(s.leading) + len(s.trailing); given > rank {
		return invalid("it has %d indices, but the array has %d dimensions", given, rank)
	}
	keys := make([]key, rank)
	copy(keys, s.leading)
	copy(keys[rank-len(s.trailing):], s.trailing)
	for _, k := range s.named {
		a, err := c.describe(ctx, c.subject)
		if err != nil {
			return err
		}
		var names []string
		for i, d := range a.Dimensions {
			if names = append(names, d.Name); d.Name != k.dimension {
				continue
			}
			if keys[i].text != "" {
				return invalid("dimension %q is selected twice", d.Name)
			}
			keys[i], c.used[d.Name] = k, true
		}
		if !c.used[k.dimension] {
			return invalid("the array has no dimension %q, only %.100q", k.dimension, names)
		}
	}
	for i, k := range keys {
		if k.text != "" && err == nil {
			spans[i], err = c.resolve(ctx, c.subject, i, k)
		}
	}
	return err
}

// cutAlike gives each of an array's dimensions the span, as adapted, of another's of that name.
func (c *Cut) cutAlike(ctx context.Context, n, other *catalog.Node, spans []span, adapt func(s span, theirs, length int64) (span, bool)) error {
	a, err := c.describe(ctx, n)
	if err != nil {
		return err
	}
	model, err := c.describe(ctx, other)
	if err != nil {
		return err
	}
	theirs, err := c.spansOf(ctx, other)
	if err != nil {
		return err
	}
	for i, d := range a.Dimensions {
		if j := indexOf(model, d.Name); j >= 0 {
			if s, ok := adapt(theirs[j], model.Dimensions[j].Length, d.Length); ok {
				spans[i] = s
			}
		}
	}
	return nil
}

func indexOf(a *meaning.Array, name string) int {
	return slices.IndexFunc(a.Dimensions, func(d meaning.Dimension) bool { return d.Name == name && name != "" })
}

func (c *Cut) cutMember(ctx context.Context, n *catalog.Node, spans []span) error {
	a, err := c.describe(ctx, n)
	if err != nil {
		return err
	}
	finest, err := c.finestOf(ctx, a)
	if err != nil {
		return err
	}
	if finest != nil {
		// The same indices would be another place in each level.
		return c.cutAlike(ctx, n, finest, spans, func(s span, theirs, length int64) (span, bool) {
			return s.coarsened(theirs, length), length > 0 && (s.count < theirs || s.isPoint)
		})
	}
	for _, k := range c.selection.named {
		for i, d := range a.Dimensions {
			if d.Name == k.dimension && err == nil {
				c.used[d.Name] = true
				spans[i], err = c.resolve(ctx, n, i, k)
			}
		}
	}
	return err
}

// finestOf returns the finest level of an array's pyramid, if that is another array of the selection.
func (c *Cut) finestOf(ctx context.Context, a *meaning.Array) (*catalog.Node, error) {
	if a.Finest == "" || !c.covers(a.Finest) {
		return nil, nil
	}
	n, err := c.catalog.Lookup(ctx, a.Finest)
	if errors.Is(err, store.ErrNotFound) || err == nil && n.Array == nil {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	// Two pyramids that begin with each other's levels would never end.
	finest, err := c.describe(ctx, n)
	if err != nil || finest.Finest != "" {
		return nil, err
	}
	return finest.Node, nil
}

// resolve applies a key to one axis of an array.
func (c *Cut) resolve(ctx context.Context, n *catalog.Node, axis int, k key) (span, error) {
	if !k.isByValue() {
		return k.indices(n.Array.Shape[axis])
	}
	a, err := c.describe(ctx, n)
	if err != nil {
		return span{}, err
	}
	if a, axis, err = c.findPositions(ctx, a, axis); err != nil {
		return span{}, err
	} else if a == nil {
		return span{}, invalid("%q: the dimension has no coordinate; an index has no decimal point", k.text)
	}
	if coordinate := a.Dimensions[axis].Coordinate; coordinate != nil {
		if a, err = c.describe(ctx, coordinate); err != nil {
			return span{}, err
		}
		axis = 0
	}
	this := searchKey{a, axis, k.text}
	if s, known := c.searched[this]; known {
		return s, nil
	}
	if err := a.CheckPositions(axis); err != nil {
		return span{}, invalid("%q: %w", k.text, err)
	}
	positions, err := a.Positions(ctx, c.reader, axis)
	if err != nil {
		return span{}, err
	}
	s, err := k.search(positions)
	if err == nil {
		c.searched[this] = s
	}
	return s, err
}

// searchKey lets all the arrays of a dimension share one search, and so one answer
// however the coordinate changes meanwhile.
type searchKey struct {
	positions *meaning.Array
	axis      int
	key       string
}

// findPositions returns an array, or nil, that says where a dimension's elements lie: the
// given one, a coordinate in a group above, or another array of its group.
func (c *Cut) findPositions(ctx context.Context, a *meaning.Array, axis int) (*meaning.Array, int, error) {
	dim := a.Dimensions[axis]
	if dim.IsPlaced() {
		return a, axis, nil
	}
	among := func(nodes []*catalog.Node, err error) (*meaning.Array, int, error) {
		for _, n := range nodes {
			other, err := c.describe(ctx, n)
			if err != nil {
				return nil, 0, err
			}
			if i := indexOf(other, dim.Name); i >= 0 && other.Dimensions[i].Length == dim.Length && other.Dimensions[i].IsPlaced() {
				return other, i, nil
			}
		}
		return nil, 0, err
	}
	dir := metadata.Parent(a.Node.Path)
	for above := dir; above != "" && dim.Name != "" && dim.Home != meaning.OwnGroup; {
		above = metadata.Parent(above)
		if other, i, err := among(c.arraysAt(ctx, store.Join(above, dim.Name))); other != nil && other.IsCoordinate() || err != nil {
			return other, i, err
		}
	}
	if c.subject.IsArray {
		return nil, 0, nil
	}
	return among(c.arraysAt(ctx, dir))
}
