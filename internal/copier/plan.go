package copier

import (
	"math"
	"slices"

	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/resize"
)

const (
	// Blocks grow until the original is decoded no more than fewPasses times. If memory
	// leaves more than mostPasses, the scratch directory is used. That is short of two,
	// because chunks at an array's edge are decoded with their padding.
	fewPasses, mostPasses = 1.05, 1.6
	// Small reads are joined up to these, so that a server gets merged requests.
	joinedBytes, joinedChunks = 4 << 20, 256
	// maxSlab makes pieces that are long enough for any disk.
	maxSlab = 256 << 20
	// samples is how many blocks along an axis stand for all of them.
	samples = 2048
)

// plan is the shapes in which one array is copied:
//
//	span    a whole number of tiles; what is in the scratch directory at once
//	tile    a whole number of the copy's objects, which are stored when it is done
//	block   a whole number of the copy's chunks, within a tile; what is in memory at once
//	slab    a whole number of the original's chunks, on its way to the scratch directory
//	part    a whole number of the original's chunks, within a block or a slab; one read
//
// Each of the original's chunks is decoded once for each block that it touches or, if the
// plan spills, once for each span.
type plan struct {
	spans      grid.Grid
	tile       []int64 // in objects
	block      []int64 // in chunks
	slab, part []int64 // in the original's chunks; slab is nil unless the plan spills
	passes     float64 // how often the original is decoded
	wanted     int64   // the scratch room that would lessen that, if it is too often
}

// room is what a plan may use, in bytes.
type room struct{ block, scratch int64 }

// problem is what a plan is for.
type problem struct {
	window
	to       *metadata.Array
	itemSize int64
	asStored bool // the copy's chunks are the original's
	sparse   bool
}

// choice is a size along an axis, and how often that has each chunk decoded.
type choice struct {
	size   int64
	passes float64
}

// plan is a pure function. The array is not empty.
func (p problem) plan(r room) plan {
	ones := slices.Repeat([]int64{1}, len(p.shape))
	pl := plan{spans: p.to.Objects, tile: ones, block: ones, part: ones, passes: 1}
	if p.asStored || !p.to.Chunks.IsRegular() || !p.to.Objects.IsRegular() {
		return pl
	}
	chunk, object, original := p.to.Chunks.Largest(), p.to.Objects.Largest(), p.chunkShape()
	block, passes := p.grow(chunk, object, r.block)
	if !p.sparse {
		block = p.join(block, min(r.block, joinedBytes, p.bytes(chunk)*joinedChunks))
		pl.part = p.multiply(ones, original, p.shape, min(r.block, joinedBytes))
	}
	tile := make([]int64, len(block))
	for i := range tile {
		tile[i] = roundUp(block[i], object[i])
	}
	span := tile
	if pl.passes = passes; passes > mostPasses {
		if wider, fewer := p.grow(tile, tile, r.scratch); fewer < passes && p.bytes(wider) <= r.scratch {
			limit := min(r.block/3, maxSlab)
			span, pl.passes = wider, fewer
			// A slab that spans a block makes fewer and longer pieces than one that crosses several.
			pl.slab = p.multiply(p.multiply(ones, original, block, limit), original, span, limit)
		}
	}
	if pl.passes > mostPasses {
		enough, _ := p.grow(tile, tile, math.MaxInt64)
		pl.wanted = p.bytes(enough)
	}
	pl.tile, pl.block = divide(tile, object), divide(block, chunk)
	// Sizes that are too large to multiply leave a span of one object, which is as right.
	if spans, err := grid.Regular(p.shape, span); err == nil {
		pl.spans = spans
	}
	return pl
}

func roundUp(n, unit int64) int64 { return grid.CeilDiv(n, unit) * unit }

func divide(sizes, units []int64) []int64 {
	counts := make([]int64, len(sizes))
	for i := range counts {
		counts[i] = grid.CeilDiv(sizes[i], units[i])
	}
	return counts
}

// bytes returns the size of the largest box of a shape that lies inside the copy.
func (p problem) bytes(shape []int64) int64 {
	return min(grid.Volume(resize.Smaller(shape, p.shape)), grid.MaxProduct/p.itemSize) * p.itemSize
}

// grow returns the shape within a limit, or else of one unit, that has the original decoded
// seldom. Each step takes the most gain for the memory.
func (p problem) grow(unit, object []int64, limit int64) (shape []int64, passes float64) {
	choices, now := make([][]choice, len(unit)), make([]float64, len(unit))
	shape, passes = slices.Clone(unit), 1
	for i := range unit {
		choices[i] = p.choices(i, unit[i], object[i])
		now[i] = choices[i][0].passes
		passes *= now[i]
	}
	for passes > fewPasses {
		axis, best, bestGain, before := -1, choice{}, 0.0, p.bytes(shape)
		for i, size := range slices.Backward(shape) {
			for _, c := range choices[i] {
				shape[i] = c.size
				after := p.bytes(shape)
				gain := math.Log(now[i]/c.passes) / math.Log(float64(after)/float64(before))
				if c.size > size && c.passes < now[i] && after <= limit && gain > bestGain*1.01 {
					axis, best, bestGain = i, c, gain
				}
			}
			shape[i] = size
		}
		if axis < 0 {
			break
		}
		shape[axis], now[axis], passes = best.size, best.passes, passes/now[axis]*best.passes
	}
	return shape, passes
}

// choices returns ascending sizes along an axis, the first of which is one unit.
func (p problem) choices(axis int, unit, object int64) (all []choice) {
	length, original := p.shape[axis], p.chunkShape()[axis]
	sizes := []int64{1, length, object}
	for _, base := range []int64{unit, object, original} {
		for size := base; size < length; size *= 2 {
			sizes = append(sizes, size, size/unit*unit, 3*size)
		}
		if n := original / gcd(base, original); n <= length/base {
			sizes = append(sizes, n*base)
		}
	}
	for i, size := range sizes {
		sizes[i] = p.snap(axis, size, unit, object)
	}
	slices.Sort(sizes)
	for _, size := range slices.Compact(sizes) {
		all = append(all, choice{size, p.passes(axis, size, object)})
	}
	return all
}

func gcd(a, b int64) int64 {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// snap returns the nearest size that is whole units within one object, or whole objects.
func (p problem) snap(axis int, size, unit, object int64) int64 {
	if size = roundUp(max(size, 1), unit); size > object {
		size = roundUp(size, object)
	}
	return min(size, roundUp(p.shape[axis], unit))
}

// passes returns how many blocks of a size touch one of the original's chunks, on average.
func (p problem) passes(axis int, size, object int64) float64 {
	tile, touched, at := roundUp(size, object), int64(0), int64(0)
	for n := 0; n < samples && at < p.shape[axis]; n++ {
		end := min(at+size, (at/tile+1)*tile, p.shape[axis])
		touched, at = touched+p.chunksBetween(axis, at, end), end
	}
	return float64(touched) / float64(p.chunksBetween(axis, 0, at))
}

// join doubles a small block, last axis first, where that decodes no more.
func (p problem) join(block []int64, limit int64) []int64 {
	chunk, object := p.to.Chunks.Largest(), p.to.Objects.Largest()
	for i := len(block) - 1; i >= 0; i-- {
		for {
			longer := slices.Clone(block)
			longer[i] = p.snap(i, 2*block[i], chunk[i], object[i])
			if longer[i] <= block[i] || p.bytes(longer) > limit || p.passes(i, longer[i], object[i]) > p.passes(i, block[i], object[i]) {
				break
			}
			block = longer
		}
	}
	return block
}

// multiply raises counts of a unit, last axis first, until they cover a shape or reach a limit.
func (p problem) multiply(counts, unit, cover []int64, limit int64) []int64 {
	counts, shape := slices.Clone(counts), make([]int64, len(counts))
	for i := range shape {
		shape[i] = counts[i] * unit[i]
	}
	for i := len(shape) - 1; i >= 0; i-- {
		shape[i] = unit[i]
		counts[i] = max(counts[i], min(grid.CeilDiv(min(cover[i], p.shape[i]), unit[i]), limit/p.bytes(shape)))
		shape[i] = counts[i] * unit[i]
	}
	return counts
}
