// Package fetch gets the stored bytes of chunks, and says whether what was got earlier
// is still current.
//
// Cached data is kept true by a logical clock, which ticks when a reader is made and
// when an object is replaced. Whatever is fetched has a Stamp: the store's version of
// it, and the time at which that was known to be current. A read that needs a later time
// asks the store for the version, and fetches again only if it differs.
package fetch

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/zarrfs/zarrfs/internal/lru"
	"github.com/zarrfs/zarrfs/internal/mem"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/stats"
	"github.com/zarrfs/zarrfs/internal/store"
)

// Fetcher is what the Sources of one cache share.
type Fetcher struct {
	// ctx and work are for what must outlive the request that asked for it.
	ctx     context.Context
	work    *sync.WaitGroup
	buffers mem.Allocator
	merged  int64 // the most that chunks which are fetched together may decode to
	stats   *stats.Counters
	sources atomic.Uint64

	mu      sync.Mutex // guards the indexes of recently read shards
	indexes *lru.Cache[indexKey, *shardIndex]
	reading mem.Budget // of those, because decoding one takes three times its size
}

// New returns a Fetcher that runs its own tasks in work, and that merges requests for at
// most so many decoded bytes.
func New(ctx context.Context, work *sync.WaitGroup, buffers mem.Allocator, merged int64, counters *stats.Counters) *Fetcher {
	return &Fetcher{
		ctx: ctx, work: work, buffers: buffers, merged: min(merged, maxMerged), stats: counters,
		indexes: lru.New[indexKey, *shardIndex](maxIndexBytes, maxIndexes), reading: mem.NewBudget(maxIndexBytes),
	}
}

// Source is the stored form of one array, under one version of its metadata.
type Source struct {
	Store  store.Store
	Path   string
	Meta   *metadata.Array
	Remote bool
	*History

	by *Fetcher
}

// Open returns a Source with a History of its own. It reads nothing.
func (f *Fetcher) Open(s store.Store, path string, meta *metadata.Array) *Source {
	return &Source{Store: s, Path: path, Meta: meta, Remote: s.Traits().Remote, History: &History{ID: f.sources.Add(1)}, by: f}
}

// Key returns where an object is stored.
func (a *Source) Key(object int64) string { return store.Join(a.Path, a.Meta.Key(object)) }

// Needed returns how recently a chunk must have been current, for a reader that was
// made at the time since.
func (a *Source) Needed(chunk, since int64) int64 {
	if a.LastChange() <= since {
		return since
	}
	object, _ := a.Meta.Locate(chunk)
	return max(since, a.changeOf(object).Load())
}

// History is the clock of the chunks that are cached under one ID.
type History struct {
	ID uint64

	clock, lastChange atomic.Int64
	// changes has the time of the last change of any object that hashes to each
	// place. It is made before lastChange first moves.
	changes  []atomic.Int64
	changing sync.Mutex // so that every change moves lastChange
}

// Tick returns a time at which nothing that is cached is known to be current.
func (h *History) Tick() int64 { return h.clock.Add(1) }

// Now returns the time of the last Tick.
func (h *History) Now() int64 { return h.clock.Load() }

// LastChange returns the time of the latest call of Changed.
func (h *History) LastChange() int64 { return h.lastChange.Load() }

// Changed says that an object was just replaced or removed. Reads that start afterwards
// see the new one.
func (h *History) Changed(object int64) {
	h.changing.Lock()
	defer h.changing.Unlock()
	if h.changes == nil {
		h.changes = make([]atomic.Int64, 1024)
	}
	now := h.Tick()
	h.changeOf(object).Store(now)
	h.lastChange.Store(now)
}

func (h *History) changeOf(object int64) *atomic.Int64 {
	return &h.changes[object%int64(len(h.changes))]
}
