package selection

import (
	"slices"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/meaning"
	"github.com/zarrfs/zarrfs/internal/metadata"
)

// isWhole reports whether spans leave an array as it is.
func isWhole(n *catalog.Node, spans []span, drop bool) bool {
	return slices.EqualFunc(spans, n.Array.Shape, func(s span, length int64) bool { return s.count == length && (!drop || !s.isPoint) })
}

// derive returns the node of a part of an array or, with no spans, of a group.
func derive(whole *catalog.Node, spans []span, drop bool, attributes metadata.Attributes) (*catalog.Node, error) {
	n := *whole
	n.Part, n.Attributes = &catalog.Part{Whole: whole}, attributes
	if whole.Array == nil {
		return &n, nil
	}
	n.Part.Region = regionOf(spans)
	a := *whole.Array
	shape, chunk := []int64{}, []int64{}
	for i, s := range spans {
		if drop && s.isPoint {
			continue
		}
		// A chunk has what one of the store's holds of the part, though the two grids may be offset.
		n.Part.Axes = append(n.Part.Axes, i)
		shape, chunk = append(shape, s.count), append(chunk, max(1, min(s.count, (a.Chunks.Largest()[i]+s.step-1)/s.step)))
	}
	chunks, err := grid.Regular(shape, chunk)
	if err != nil {
		return nil, err
	}
	a.Shape, a.Chunks, a.Objects, a.Sharding = shape, chunks, chunks, nil
	a.DimensionNames = pick(a.DimensionNames, n.Part.Axes)
	n.Array, n.Attributes = &a, meaning.WithAxes(attributes, len(spans), n.Part.Axes)
	n.Summary.Shape, n.Summary.Chunks, n.Summary.Shards = shape, chunk, nil
	n.Summary.DimensionNames, n.Summary.Attributes = pick(n.Summary.DimensionNames, n.Part.Axes), n.Attributes
	return &n, nil
}

// pick keeps nil as it is.
func pick[T any](items []T, axes []int) []T {
	if items == nil {
		return nil
	}
	picked := make([]T, len(axes))
	for i, axis := range axes {
		picked[i] = items[axis]
	}
	return picked
}
