package arrayio

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/separator"
	"github.com/zarrfs/zarrfs/internal/store"
)

// Array is one array under one version of its metadata. It needs no closing.
// Callers keep one for each array, because cached chunks belong to it.
//
// Cached data is kept true by a logical clock, which ticks when a Reader is made
// and when an object is replaced. Each cached chunk carries the store's version
// of it, and the time at which that was known to be current. A read that needs
// a later time asks the store for the version, and decodes again only if it
// differs.
type Array struct {
	Store store.Store
	Path  string
	Meta  *metadata.Array

	*history
	engine *Engine
	slabs  grid.Slabs
	remote bool
	queue  *queue

	grain        atomic.Int64 // see findGrain
	wide, narrow *Array       // see widen; at most one is set

	ranges  ranges
	spills  spills
	advised sync.Once
}

// history is the clock of the chunks that are cached under one id.
type history struct {
	id uint64

	clock      atomic.Int64
	lastChange atomic.Int64
	// changeCount moves at every change. lastChange does not, if a later one overtakes it.
	changeCount atomic.Int64
	// changes has the time of the last change of any object that hashes to each
	// place. It is made at the first change.
	changes atomic.Pointer[[1024]atomic.Int64]
}

// Open returns a new Array. It reads nothing.
func (e *Engine) Open(s store.Store, path string, meta *metadata.Array) *Array {
	return e.open(separator.Resolve(s, path, meta, e.cfg.Log), path, meta)
}

func (e *Engine) open(s store.Store, path string, meta *metadata.Array) *Array {
	a := &Array{
		Store: s, Path: path, Meta: meta,
		history: &history{id: e.arrays.Add(1)}, engine: e, remote: s.Traits().Remote, queue: e.local,
		slabs: grid.NewSlabs(meta.Chunks, meta.Type.Size),
	}
	if a.remote {
		a.queue = e.remote
	}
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
		next.history = a.history
	}
	return next
}

// Changed tells the array that an object was just replaced or removed. Reads
// that start afterwards see the new one.
func (a *Array) Changed(object int64) {
	if a.changes.Load() == nil {
		a.changes.CompareAndSwap(nil, new([1024]atomic.Int64))
	}
	now := a.clock.Add(1)
	raise(a.changeOf(object), now)
	raise(&a.lastChange, now)
	a.changeCount.Add(1)
}

func (a *Array) changeOf(object int64) *atomic.Int64 {
	changes := a.changes.Load()
	return &changes[object%int64(len(changes))]
}

func raise(v *atomic.Int64, to int64) {
	for old := v.Load(); old < to && !v.CompareAndSwap(old, to); {
		old = v.Load()
	}
}

// needed returns how recently a chunk must have been current, for a reader that
// was made at the time since.
func (a *Array) needed(chunk, since int64) int64 {
	if last := a.lastChange.Load(); last <= since || a.narrow != nil {
		return max(since, last)
	}
	object, _ := a.Meta.Locate(chunk)
	return max(since, a.changeOf(object).Load())
}

func (a *Array) key(object int64) string { return store.Join(a.Path, a.Meta.Key(object)) }

// geometry returns a chunk's stored shape and decoded size.
func (a *Array) geometry(chunk int64) (shape []int64, size int64) {
	shape = a.Meta.Chunks.Bounds(chunk).Shape
	return shape, grid.Volume(shape) * a.Meta.Type.Size
}

// ErrCorrupt means that stored bytes are not what the array's metadata says.
var ErrCorrupt = errors.New("damaged data")

// corruptError is ErrCorrupt in a cause's own words.
type corruptError struct{ error }

func (e corruptError) Unwrap() []error { return []error{e.error, ErrCorrupt} }

func corrupt(err error) error {
	if err == nil || errors.Is(err, chain.ErrUnavailable) {
		return err
	}
	return corruptError{err}
}

// ChunkError is a failure to read one chunk.
type ChunkError struct {
	Array, Key string
	Slot       int // in the shard, or -1
	Err        error
}

func (e *ChunkError) Error() string {
	name := e.Array
	if name == "" {
		name = "array"
	}
	if e.Slot >= 0 {
		return fmt.Sprintf("array %q: shard %q, chunk %d: %v", name, e.Key, e.Slot, e.Err)
	}
	return fmt.Sprintf("array %q: chunk %q: %v", name, e.Key, e.Err)
}

func (e *ChunkError) Unwrap() error { return e.Err }

// ChunkError names the chunk that err is about.
func (a *Array) ChunkError(chunk int64, err error) *ChunkError {
	object, slot := a.Meta.Locate(chunk)
	if a.Meta.Sharding == nil {
		slot = -1
	}
	if errors.Is(err, store.ErrTooLarge) || errors.Is(err, store.ErrRange) {
		err = corrupt(err)
	}
	return &ChunkError{Array: a.Path, Key: a.key(object), Slot: slot, Err: err}
}
