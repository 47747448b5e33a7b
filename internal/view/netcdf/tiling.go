package netcdf

import (
	"context"
	"errors"
	"slices"

	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/meaning"
	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/hdf5"
)

// A tile is an HDF5 chunk. Readers take tiles whole, so each lies within one of the
// store's chunks, and a read decodes only the chunks that it touches.

const (
	// readerCache is the chunk cache of libhdf5 1.14. A larger tile is read row by
	// row: 103,833 requests for 100 MB, and not 119.
	readerCache = 1 << 20
	// smallTile is a guess at the size below which requests cost more than their bytes.
	smallTile = 4 << 10
	// A tile that does not divide a chunk is at most this part of it, so that few straddle two.
	straddlingPart = 16
)

var errTooManyTiles = errors.New("it is not tiled, or the file would be larger than 2^62 bytes")

// tile makes time unlimited, and cuts into tiles the variables whose elements stay in the store.
func (p *planner) tile(root *group) {
	variables := root.allVariables()
	markUnlimited(variables)
	for _, v := range variables {
		if slices.ContainsFunc(v.dimensions, (*dimension).isUnlimited) {
			for _, d := range v.dimensions {
				v.Unlimited = append(v.Unlimited, d.isUnlimited())
			}
		}
		// The others are few bytes, or computed.
		if v.isStored && len(v.Shape) > 0 && v.elements.Size() > 0 {
			if err := p.cut(v); err != nil {
				p.omitted.Node(v.array.Node, errTooManyTiles)
				v.Unlimited = nil
			}
		}
	}
}

func (g *group) allVariables() []*variable {
	variables := slices.Clone(g.variables)
	for _, sub := range g.groups {
		variables = append(variables, sub.allVariables()...)
	}
	return variables
}

// timeClaim is how a dimension is known to be time. The greater is the surer.
type timeClaim int

const (
	byCoordinate timeClaim = iota + 1
	byRole
)

func (d *dimension) isUnlimited() bool { return d.time != 0 && !d.isSecondTime && d.ramp == (ramp{}) }

// markUnlimited leaves a variable at most one unlimited dimension, which is all that CDO and NCO step along.
func markUnlimited(variables []*variable) {
	for _, v := range variables {
		if v.array == nil || v.array.IsScalar {
			continue
		}
		if i := v.array.Index(meaning.T); i >= 0 {
			v.dimensions[i].time = byRole
		} else if v.isCoordinate() && v.array.SaysTime() {
			v.dimensions[0].time = max(v.dimensions[0].time, byCoordinate)
		}
	}
	for _, v := range variables {
		first := 0
		for i, d := range v.dimensions {
			if d.time > v.dimensions[first].time {
				first = i
			}
		}
		for i, d := range v.dimensions {
			d.isSecondTime = d.isSecondTime || i != first && d.time != 0
		}
	}
}

// cut replaces a variable's elements with tiles, and gives it their index.
func (p *planner) cut(v *variable) error {
	a := v.array.Node.Array
	chunk := a.Chunks.Largest()
	if v.isCoordinate() {
		chunk = a.Shape // Readers load it whole, and appending leaves it in tiny chunks.
	}
	shape := tileShape(a.Shape, chunk, view.WideType(a.Type).Size, slices.Index(v.Unlimited, true))
	tiles, err := view.NewTiles(v.array.Node, view.Tiling{Shape: shape, Recode: v.recode})
	if err != nil {
		return err
	}
	shape = slices.Concat(shape, v.Shape[len(shape):]) // a string's characters
	index := hdf5.NewIndex(v.Value, shape)
	indexSize, err := grid.Product(index.Nodes(), index.NodeSize())
	growth := tiles.Size() + indexSize - v.elements.Size()
	if err != nil || growth > view.MaxFileSize-p.size {
		return view.ErrFileTooLarge
	}
	p.size, v.Chunk, v.elements = p.size+growth, shape, tiles
	v.index = view.Records{
		Count: index.Nodes(), Width: index.NodeSize(),
		Fill: func(_ context.Context, _ view.Source, p []byte, number int64) error {
			for node := range slices.Chunk(p, int(index.NodeSize())) {
				index.EncodeNode(node, number, v.Index, v.Data)
				number++
			}
			return nil
		},
	}
	return nil
}

// tileShape divides a chunk until it fits a reader's cache, slowest axis first.
//
// Tools that go step by step along the axis time, which may be -1, read every tile of a step.
// Unless their cache holds all of those, they read each again for each of its steps: ncra
// read 60 GB of a 249 MB file. So tiles are only as deep as the cache allows.
func tileShape(shape, chunk []int64, itemSize int64, time int) []int64 {
	tile := make([]int64, len(shape))
	for i := range tile {
		tile[i] = min(chunk[i], shape[i])
	}
	// fit shortens an axis so that it fits the cache, given the bytes for each of its indices.
	fit := func(i int, inCache int64) {
		inTile := grid.Volume(tile) / tile[i] * itemSize
		tile[i] = partOf(chunk[i], shape[i], max(readerCache/inCache, 1), grid.CeilDiv(smallTile, inTile))
	}
	if time >= 0 {
		tile[time] = 1
	}
	for i := range tile {
		if i != time {
			fit(i, grid.Volume(tile)/tile[i]*itemSize)
		}
	}
	if time >= 0 {
		step := itemSize
		for i, length := range shape {
			if i != time {
				step = min(step, readerCache) * min(view.RoundUp(length, tile[i]), readerCache)
			}
		}
		fit(time, step)
	}
	return tile
}

// partOf returns the length of tiles along an axis. It is at most limit, and divides
// the chunks' length unless that would leave it under small.
func partOf(chunk, length, limit, small int64) int64 {
	if chunk >= length {
		return grid.CeilDiv(length, grid.CeilDiv(length, limit))
	}
	divisor := int64(1)
	for d := int64(1); d <= limit && d*d <= chunk; d++ {
		if chunk%d != 0 {
			continue
		} else if chunk/d <= limit {
			divisor = chunk / d
			break
		}
		divisor = d
	}
	if divisor >= small {
		return divisor
	}
	return max(divisor, min(chunk/straddlingPart, limit))
}
