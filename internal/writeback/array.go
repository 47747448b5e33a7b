package writeback

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/zarr"
)

// Options describe one array's writes.
type Options struct {
	// Current returns the array's metadata as the store has it now, or nil if it
	// is gone. It is consulted before committing, unless it is nil.
	Current func(ctx context.Context) (*zarr.Array, error)
}

// Array is the unsaved data of one array. It is safe for concurrent use, and
// needs no closing.
type Array struct {
	layout
	pool       *Pool
	base       *arrayio.Array
	watch      watch
	encoders   gate
	unsaved    atomic.Int64
	books      atomic.Int64 // its share of budget.books
	spillNoted sync.Once

	commits sync.RWMutex // commits share it, and Discard waits for it
	syncing sync.Mutex

	mu      sync.Mutex
	chunks  map[int64]*chunk
	objects map[int64]*object
	zeros   []*zeroed
	queue   []task
	workers int
	outcome
}

// object is a stored object with unsaved chunks or a commit under way.
type object struct {
	id     int64
	commit sync.Mutex
	sealed atomic.Int64 // how many of its chunks are

	// Guarded by Array.mu.
	chunks  map[int64]*chunk
	commits int // running or waiting
}

// Open returns an Array with nothing unsaved.
func (p *Pool) Open(a *arrayio.Array, opts Options) *Array {
	w := &Array{layout: newLayout(a.Meta), pool: p, base: a}
	w.watch.meta, w.watch.current = a.Meta, opts.Current
	w.encoders.free.L = &w.encoders.mu
	return w
}

// Touches reports whether a chunk has unsaved bytes.
func (a *Array) Touches(chunk int64) bool {
	if a.find(chunk) != nil {
		return true
	}
	zeros := a.zerosIn(chunk, span{0, a.size})
	return zeros.count > 0
}

// Discard drops all unsaved data and waits for commits in progress.
func (a *Array) Discard() {
	a.commits.Lock()
	defer a.commits.Unlock()
	for _, c := range a.dirtyChunks() {
		c.mu.Lock()
		c.drop()
		c.mu.Unlock()
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.dropZeros(func(*zeroed) bool { return true })
	a.outcome = outcome{committed: a.committed, synced: a.synced}
}

func (a *Array) addUnsaved(n int64) {
	if n != 0 {
		a.unsaved.Add(n)
		a.pool.unsaved.Add(n)
	}
}

func (a *Array) find(id int64) *chunk {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.chunks[id]
}

func (a *Array) dirtyChunks() []*chunk {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Collect(maps.Values(a.chunks))
}

// lockChunk returns a chunk's record, new if need be, and locked.
func (a *Array) lockChunk(id int64) (*chunk, error) {
	for {
		c, err := a.chunkFor(id)
		if err != nil {
			return nil, err
		}
		c.mu.Lock()
		if !c.dropped {
			return c, nil
		}
		c.mu.Unlock()
	}
}

func (a *Array) chunkFor(id int64) (*chunk, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if c := a.chunks[id]; c != nil {
		return c, nil
	}
	if a.pool.ctx.Err() != nil {
		return nil, errClosed
	}
	objectID, _ := a.meta.Locate(id)
	o, err := a.objectFor(objectID)
	if err != nil {
		return nil, err
	}
	c := &chunk{array: a, object: o, id: id, written: set{size: a.bytesIn(a.meta.Chunks.Clipped(id).Shape)}}
	a.chunks[id], o.chunks[id] = c, c
	return c, nil
}

// objectFor needs a.mu. The caller gives the object a chunk or a commit.
func (a *Array) objectFor(id int64) (*object, error) {
	if o := a.objects[id]; o != nil {
		return o, nil
	}
	if err := a.pool.enlist(a); err != nil {
		return nil, err
	}
	if a.objects == nil {
		a.chunks, a.objects = map[int64]*chunk{}, map[int64]*object{}
	}
	o := &object{id: id, chunks: map[int64]*chunk{}}
	a.objects[id] = o
	return o, nil
}

// forget removes a chunk's record.
func (a *Array) forget(c *chunk) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.chunks, c.id)
	delete(c.object.chunks, c.id)
	a.pruneObject(c.object)
}

// pruneObject needs a.mu.
func (a *Array) pruneObject(o *object) {
	if len(o.chunks) == 0 && o.commits == 0 {
		delete(a.objects, o.id)
		a.prune()
	}
}

// prune needs a.mu. It lets go of the tables of a clean array, because maps
// never shrink.
func (a *Array) prune() {
	if len(a.objects) == 0 && len(a.zeros) == 0 {
		a.chunks, a.objects = nil, nil
		a.pool.delist(a)
	}
}
