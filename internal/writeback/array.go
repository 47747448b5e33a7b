package writeback

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/store"
)

// Check returns the array's shape as a look at the store that began after the given
// time found it. It gives ErrOutdated if any look has found the array gone, or
// smaller. The zero time asks for no new look.
type Check func(ctx context.Context, after time.Time) (shape []int64, err error)

// Array is the unsaved data of one array, for as long as that keeps its shape. It
// is safe for concurrent use, and needs no closing.
type Array struct {
	layout
	pool       *Pool
	base       *arrayio.Array
	check      Check
	appends    bool // see OpenAppend
	storesFill bool
	retired    atomic.Bool // see retire
	encoders   gate
	unsaved    atomic.Int64
	overhead   atomic.Int64 // its share of budget.overhead
	spillNoted sync.Once

	commits sync.RWMutex // commits share it, and retire and Baseline wait for it
	syncing sync.Mutex

	mu        sync.Mutex
	chunks    map[int64]*chunk
	objects   map[int64]*object
	zeros     []*zeroed
	baselines []weak.Pointer[Baseline] // each lasts while a file or a zeroed range has it
	queue     []task
	workers   int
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
func (p *Pool) Open(a *arrayio.Array, check Check) *Array {
	w := &Array{layout: newLayout(a.Meta), pool: p, base: a, check: check}
	w.encoders.free.L = &w.encoders.mu
	return w
}

// Touches reports whether a chunk has unsaved bytes.
func (a *Array) Touches(chunk int64) bool {
	if a.find(chunk) != nil {
		return true
	}
	zeros := a.zerosIn(chunk, span{0, a.size})
	return zeros.count > 0 || a.retired.Load() // and then reading it fails
}

// checkLive follows whatever could have missed bytes that were being moved away.
func (a *Array) checkLive() error {
	if a.retired.Load() {
		return ErrOutdated
	}
	return nil
}

func (a *Array) keyOf(object int64) string { return store.Join(a.base.Path, a.meta.Key(object)) }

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
	if a.pool.ctx.Err() != nil {
		return nil, errClosed
	}
	if err := a.checkLive(); err != nil {
		return nil, err
	}
	if c := a.chunks[id]; c != nil {
		return c, nil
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
