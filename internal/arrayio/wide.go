package arrayio

import (
	"context"
	"slices"

	"github.com/zarrfs/zarrfs/internal/arrayio/fetch"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/mem"
)

// The cache lists only so many entries, however small. A scan whose rows come back to
// more chunks than it can list reads the array's wide form instead, in which each chunk
// is a bundle of neighbours.
const (
	maxNeighbours  = mem.MaxEntries / 4
	bundlesPerSlab = maxNeighbours / 4
	maxBundle      = 16 << 20
	// wideID keeps the bundles' keys apart from the chunks'.
	wideID = 1 << 63
)

// widen returns the array's wide form, or nil if it needs none.
func (a *Array) widen() *Array {
	g, s := a.Meta.Chunks, &a.slabs
	factor := min(grid.CeilDiv(s.Chunks, bundlesPerSlab), maxBundle/s.ChunkBytes)
	if s.Chunks <= maxNeighbours || factor < 2 || s.Size == 0 {
		return nil
	}
	runs := make([][]grid.Run, len(a.Meta.Shape))
	for i := len(runs) - 1; i >= 0; i-- {
		size, length := g.Largest()[i], a.Meta.Shape[i]
		if i > s.Axis {
			n := min(factor, g.Counts()[i])
			size, factor = size*n, grid.CeilDiv(factor, n)
		}
		// Bundles do not overhang, so that each is a box of the array.
		size = min(size, length)
		runs[i] = []grid.Run{{Size: size, Count: length / size}, {Size: length % size, Count: 1}}
	}
	bundles, err := grid.Rectilinear(a.Meta.Shape, runs)
	if err != nil {
		return nil
	}
	meta := *a.Meta
	meta.Chunks, meta.Objects, meta.Sharding = bundles, bundles, nil
	source := *a.Source
	source.Meta = &meta
	return &Array{Source: &source, engine: a.engine, queue: a.queue, slabs: grid.NewSlabs(bundles, meta.Type.Size), narrow: a}
}

// assemble fills a load's buffer with the chunks of its bundle. The result has no
// version, so it is never confirmed.
func (a *Array) assemble(ctx context.Context, l *load) error {
	e, of := a.engine, a.narrow
	l.buf, l.Stamp = e.cache.Alloc(l.size), fetch.Stamp{Checked: a.Now()}
	decoded := e.cache.Alloc(of.slabs.ChunkBytes)
	defer e.cache.Free(decoded)
	pieces := slices.Collect(of.Meta.Chunks.Pieces(a.Meta.Type.Size, a.Meta.Chunks.Bounds(l.Chunk)))
	for _, set := range fetch.Groups(of.Source, pieces, func(p grid.Piece) int64 { return p.Chunk }) {
		fetches := make([]*fetch.Fetch, len(set))
		for i, p := range set {
			fetches[i] = &fetch.Fetch{Chunk: p.Chunk}
		}
		of.Fetch(ctx, l.need, fetches...)
		for i, f := range fetches {
			l.Checked, l.Arrived = min(l.Checked, f.Checked), max(l.Arrived, f.Arrived)
			if f.Err != nil {
				return f.Err
			}
			if f.Missing {
				set[i].Fill(l.buf.Bytes, a.Meta.Fill)
				continue
			}
			shape, size := of.geometry(f.Chunk)
			l.by.Add(size)
			if err := of.decode(decoded.Bytes[:size:size], f.Data, shape); err != nil {
				return err
			}
			set[i].Gather(l.buf.Bytes, decoded.Bytes)
		}
	}
	return nil
}
