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
	for _, v := range variables {
		v.markDimensions()
	}
	for _, v := range variables {
		v.IsUnlimited = len(v.dimensions) > 0 && v.dimensions[0].isUnlimited()
		// The others are few bytes, or computed.
		if v.isStored && len(v.Shape) > 0 && v.elements.Size() > 0 {
			if err := p.cut(v); err != nil {
				p.omitted.Node(v.array.Node, errTooManyTiles)
				v.IsUnlimited = false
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

// isUnlimited keeps to the rule of classic netCDF, that such a dimension comes first in
// every variable. Of any other, ncra writes wrong means and reports no error.
func (d *dimension) isUnlimited() bool { return d.isTime && !d.isInner && d.ramp == (ramp{}) }

// markDimensions notes what the variable says about each.
func (v *variable) markDimensions() {
	for i, d := range v.dimensions {
		d.isInner = d.isInner || i > 0
		if a := v.array; a != nil && !a.IsScalar {
			d.isTime = d.isTime || i == a.Index(meaning.T) || v.isCoordinate() && a.SaysTime()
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
	shape := tileShape(a.Shape, chunk, view.WideType(a.Type).Size, v.dimensions[0].isTime)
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
// Tools that go step by step through time read every tile of a step. Unless their cache
// holds all of those, they read each again for each of its steps: ncra read 60 GB of a
// 249 MB file. So where time comes first, tiles are only as deep as the cache allows.
// Narrow ones still get two steps, since CDO 2.5 reads tiles of one step row by row:
// 26,000 requests for 25 MB, and not 300. At worst each tile is then read twice.
func tileShape(shape, chunk []int64, itemSize int64, timeIsFirst bool) []int64 {
	tile := make([]int64, len(shape))
	for i := range tile {
		tile[i] = min(chunk[i], shape[i])
	}
	for i := range tile {
		inTile := grid.Volume(tile) / tile[i] * itemSize // for each index of this axis
		inCache := inTile
		for j := 1; i == 0 && timeIsFirst && j < len(tile) && inCache <= readerCache; j++ {
			inCache *= min(grid.CeilDiv(shape[j], tile[j]), readerCache)
		}
		limit := max(readerCache/inCache, 1)
		if last := len(tile) - 1; i == 0 && tile[last] < shape[last] {
			limit = max(limit, min(readerCache/inTile, 2))
		}
		tile[i] = partOf(chunk[i], shape[i], limit, grid.CeilDiv(smallTile, inTile))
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
