package copier

import (
	"slices"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/grid"
)

// window is the part of a stored array that is copied. Boxes are in the copy's
// coordinates, and regions in the original's.
type window struct {
	catalog.Part
	shape []int64
}

func windowOf(n *catalog.Node) window {
	if n.Part != nil {
		return window{*n.Part, n.Array.Shape}
	}
	w := window{catalog.Part{Whole: n, Region: n.Array.Chunks.Whole()}, n.Array.Shape}
	for axis := range w.shape {
		w.Axes, w.Region.Step = append(w.Axes, axis), append(w.Region.Step, 1)
	}
	return w
}

// along returns the coordinates in a grid of the first and the last chunk that a region
// touches along an axis.
func along(g grid.Grid, r grid.Region, axis int) (first, last int64) {
	return g.Find(axis, r.Origin[axis]), g.Find(axis, r.Origin[axis]+(r.Shape[axis]-1)*r.Step[axis])
}

// reaching returns the first of a region's elements along an axis that lies in or after the
// chunks with coordinate n. It may be past the region's end.
func reaching(g grid.Grid, r grid.Region, axis int, n int64) int64 {
	start, _ := g.Extent(axis, n)
	return grid.CeilDiv(max(0, start-r.Origin[axis]), r.Step[axis])
}

// countAlong is exact for a regular grid, and otherwise may be too high.
func countAlong(g grid.Grid, r grid.Region, axis int) int64 {
	first, last := along(g, r, axis)
	return min(r.Shape[axis], last-first+1)
}

// count returns how many chunks of a grid the window touches.
func (w window) count(g grid.Grid) int64 {
	if grid.Volume(w.shape) == 0 {
		return 0
	}
	n := int64(1)
	for axis := range w.Region.Shape {
		n *= countAlong(g, w.Region, axis)
	}
	return n
}

// boxOf returns what the copy has of a chunk of a grid, if anything.
func (w window) boxOf(g grid.Grid, chunk int64) (box grid.Box, ok bool) {
	for axis, n := range g.Coords(chunk) {
		lo, hi := reaching(g, w.Region, axis, n), min(w.Region.Shape[axis], reaching(g, w.Region, axis, n+1))
		if lo >= hi {
			return box, false
		}
		if slices.Contains(w.Axes, axis) {
			box.Origin, box.Shape = append(box.Origin, lo), append(box.Shape, hi-lo)
		}
	}
	return box, true
}

// exactly returns the chunk of a grid whose elements inside the array are a box, if any.
func (w window) exactly(g grid.Grid, box grid.Box) (chunk int64, ok bool) {
	r := w.Locate(box)
	coords := make([]int64, len(r.Origin))
	for axis, at := range r.Origin {
		coords[axis] = g.Find(axis, at)
	}
	chunk = g.Index(coords)
	return chunk, r.Equal(g.Clipped(chunk).Region())
}

// fit reports whether the window begins where a chunk does and skips nothing, and whether
// it then also ends where one does.
func (w window) fit() (begins, ends bool) {
	g := w.Whole.Array.Chunks
	if grid.Volume(w.shape) == 0 {
		return true, true
	}
	begins, ends = true, true
	for axis, at := range w.Region.Origin {
		first, last := along(g, w.Region, axis)
		start, _ := g.Extent(axis, first)
		end, _ := g.Extent(axis, last+1)
		begins = begins && start == at && (w.Region.Step[axis] == 1 || g.Largest()[axis] == 1)
		ends = ends && at+(w.Region.Shape[axis]-1)*w.Region.Step[axis]+1 == min(end, g.Shape()[axis])
	}
	return begins, begins && ends
}

// ruler cuts after so many of the original's chunks along each of the copy's axes.
func (w window) ruler(counts []int64) ruler {
	g := w.Whole.Array.Chunks
	return func(i int, at int64) int64 {
		axis := w.Axes[i]
		step := w.Region.Step[axis]
		// A long step skips chunks, which do not count.
		n := g.Find(axis, w.Region.Origin[axis]+at*step) + counts[i]
		return max(at+counts[i], reaching(g, w.Region, axis, min(n, g.Counts()[axis])))
	}
}

// chunksBetween returns how many of the original's chunks a range of one of the copy's axes touches.
func (w window) chunksBetween(i int, lo, hi int64) int64 {
	g, axis := w.Whole.Array.Chunks, w.Axes[i]
	origin, step := w.Region.Origin[axis], w.Region.Step[axis]
	return min(hi-lo, g.Find(axis, origin+(hi-1)*step)-g.Find(axis, origin+lo*step)+1)
}

// chunkShape returns the most that the copy has of one of the original's chunks.
func (w window) chunkShape() []int64 {
	shape := make([]int64, len(w.Axes))
	for i, axis := range w.Axes {
		shape[i] = grid.CeilDiv(w.Whole.Array.Chunks.Largest()[axis], w.Region.Step[axis])
	}
	return shape
}
