package arrayio

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/zarrfs/zarrfs/internal/arrayio/fetch"
	"github.com/zarrfs/zarrfs/internal/encode"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/separator"
	"github.com/zarrfs/zarrfs/internal/store"
)

// Array is one array under one version of its metadata. It needs no closing.
// Callers keep one for each array, because cached chunks belong to it.
type Array struct {
	*fetch.Source
	Encoder *encode.Array

	engine *Engine
	slabs  grid.Slabs
	queue  *queue

	grain        atomic.Int64 // see findGrain
	grainTried   atomic.Bool
	wide, narrow *Array // see widen; at most one is set

	ranges  ranges
	spills  spills
	advised sync.Once
}

// Open returns a new Array. It reads nothing.
func (e *Engine) Open(s store.Store, path string, meta *metadata.Array) *Array {
	return e.open(separator.Resolve(s, path, meta, e.cfg.Log), path, meta)
}

func (e *Engine) open(s store.Store, path string, meta *metadata.Array) *Array {
	a := &Array{Source: e.fetcher.Open(s, path, meta), engine: e, queue: e.local, slabs: grid.NewSlabs(meta.Chunks, meta.Type.Size)}
	if a.Remote {
		a.queue = e.remote
	}
	a.Encoder = &encode.Array{Encoder: e.encoder, Path: path, Codec: meta.Codec, ChunkBytes: a.slabs.ChunkBytes}
	a.grain.Store(a.findGrain())
	a.wide = a.widen()
	return a
}

// Reshaped returns the array under another shape. If only the first axis differs,
// as after an append, chunks keep their numbers and so stay cached.
func (a *Array) Reshaped(meta *metadata.Array) *Array {
	next := a.engine.open(a.Store, a.Path, meta)
	// Bundles end where the array does.
	if len(meta.Shape) > 0 && slices.Equal(meta.Shape[1:], a.Meta.Shape[1:]) && next.slabs.Axis == a.slabs.Axis && next.wide == nil {
		next.History = a.History
	}
	return next
}

// needed returns how recently a chunk, or each of a bundle's, must have been current.
func (a *Array) needed(chunk, since int64) int64 {
	if a.narrow != nil {
		return max(since, a.LastChange())
	}
	return a.Needed(chunk, since)
}

// geometry returns a chunk's stored shape and decoded size.
func (a *Array) geometry(chunk int64) (shape []int64, size int64) {
	shape = a.Meta.Chunks.Bounds(chunk).Shape
	return shape, grid.Volume(shape) * a.Meta.Type.Size
}
