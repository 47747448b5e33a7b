package verify

import (
	"context"
	"errors"
	"iter"
	"math"
	"slices"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/objects"
	"github.com/zarrfs/zarrfs/internal/store"
)

// maxUnlisted is the most chunks for which asking for each is no worse than a
// listing. It is a guess.
const maxUnlisted = 64

// plan says which objects of an array to ask for.
type plan struct {
	node   *catalog.Node
	all    bool
	listed []int64 // unless all
}

// newPlan lists the array if it can, because a sparse one may store a few of its
// billions of chunks.
func newPlan(ctx context.Context, s store.Store, node *catalog.Node) (plan, error) {
	p := plan{node: node, all: node.Array.Chunks.Len() <= maxUnlisted}
	if p.all {
		return p, nil
	}
	listed, err := objects.List(ctx, s, node.Path, node.Array, math.MaxInt64)
	if errors.Is(err, store.ErrNoListing) {
		return plan{node: node, all: true}, nil
	}
	return plan{node: node, listed: listed}, err
}

func (p *plan) objects() iter.Seq[int64] {
	if !p.all {
		return slices.Values(p.listed)
	}
	return func(yield func(int64) bool) {
		for object := range p.node.Array.Objects.Len() {
			if !yield(object) {
				return
			}
		}
	}
}

// chunks returns how many chunks the planned objects can hold.
func (p *plan) chunks() (n int64) {
	if p.all {
		return p.node.Array.Chunks.Len()
	}
	for _, object := range p.listed {
		_, counts := span(p.node.Array, object)
		n += grid.Volume(counts)
	}
	return n
}

// span returns the grid coordinates of an object's first chunk, and how many of
// its chunks lie inside the array along each axis.
func span(meta *metadata.Array, object int64) (first, counts []int64) {
	box := meta.Objects.Clipped(object)
	for axis, origin := range box.Origin {
		first = append(first, meta.Chunks.Find(axis, origin))
		counts = append(counts, meta.Chunks.Find(axis, origin+box.Shape[axis]-1)-first[axis]+1)
	}
	return first, counts
}

func chunksOf(meta *metadata.Array, object int64) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		first, counts := span(meta, object)
		coords := make([]int64, len(first))
		for n := range grid.Volume(counts) {
			for axis := len(coords) - 1; axis >= 0; axis-- {
				n, coords[axis] = n/counts[axis], first[axis]+n%counts[axis]
			}
			if !yield(meta.Chunks.Index(coords)) {
				return
			}
		}
	}
}
