// Package mem is a byte-budgeted LRU over one arena. Package lru keeps the
// order; this one adds memory, references and shared loads.
//
// The budget is the arena itself, so it counts every live buffer and not only
// those in the LRU. The cache holds one reference to each entry that it lists,
// and evicts only entries that nobody else holds.
//
// Lock order: Cache.mu, then Cache.space. Nothing blocks under either. A read of
// small chunks looks up hundreds, so hits share mu and allocation seldom needs it.
package mem

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/zarrfs/zarrfs/internal/lru"
)

// MaxEntries bounds the heap that tiny and missing chunks can take, at about
// 500 bytes each.
const MaxEntries = 1 << 17

// The order of the LRU is exact but for its newest part in freshShare.
const freshShare = 64

// Key names a decoded chunk, the rows from Lo up to Hi of one, or a chunk as it
// is stored.
type Key struct {
	Array   uint64
	Chunk   int64
	Lo, Hi  int64
	Encoded bool
}

// Entry is one key's value, loaded at most once. Whoever wins Claim owns Value
// and Buffer until Finish; after that they never change.
type Entry[V any] struct {
	Key    Key
	Value  V
	Buffer *Buffer // may be nil

	touched        int64 // by Cache.clock, when it last became the newest
	refs           atomic.Int32
	claimed, ready atomic.Bool
	done           chan struct{}
}

// Claim reports whether the caller is the one to load the entry, and so must
// call Finish.
func (e *Entry[V]) Claim() bool { return !e.Claimed() && e.claimed.CompareAndSwap(false, true) }

// Claimed reports whether the entry is loaded or being loaded.
func (e *Entry[V]) Claimed() bool { return e.claimed.Load() }

// Ready reports whether Finish has been called.
func (e *Entry[V]) Ready() bool { return e.ready.Load() }

// Wait returns once Finish has been called, or with the context's error.
func (e *Entry[V]) Wait(ctx context.Context) error {
	if e.Ready() {
		return nil
	}
	select {
	case <-e.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Cache is safe for concurrent use.
type Cache[V any] struct {
	arena *Arena
	churn atomic.Int64 // the total of all allocations

	space sync.Mutex // guards the arena's free list

	mu    sync.RWMutex
	lru   *lru.Cache[Key, *Entry[V]]
	added int64
	// oversize is the only entry whose buffer may be outside the arena. Keeping
	// one lets a chunk larger than the arena be read in small pieces.
	oversize *Entry[V]
}

// New returns an empty cache, which takes ownership of the arena.
func New[V any](arena *Arena) *Cache[V] {
	// Entries weigh nothing: the arena says when to evict, and counts unlisted buffers too.
	return &Cache[V]{arena: arena, lru: lru.New[Key, *Entry[V]](0, MaxEntries)}
}

// Acquire returns the entry of each key, adding an unclaimed one where
// there is none. The caller releases each.
//
// A finished entry for which stale(i, value) holds is replaced by an unclaimed
// one that starts with the same Value and Buffer, so that its loader can keep
// them if they prove current. stale runs under the cache's lock.
func (c *Cache[V]) Acquire(keys []Key, stale func(int, *V) bool) []*Entry[V] {
	entries := make([]*Entry[V], len(keys))
	if c.acquireFresh(keys, entries, stale) {
		return entries
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, key := range keys {
		if entries[i] != nil {
			continue
		}
		e, found := c.lru.Get(key)
		if !found || e.Ready() && stale(i, &e.Value) {
			e = c.add(key, e)
		}
		e.refs.Add(1)
		entries[i], e.touched = e, c.clock()
	}
	return entries
}

// acquireFresh takes the entries that are near enough to the newest to stay where
// they are, and reports whether that was all.
func (c *Cache[V]) acquireFresh(keys []Key, entries []*Entry[V], stale func(int, *V) bool) (all bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	all, since := true, c.clock()-c.arena.Size()/freshShare
	for i, key := range keys {
		if e, found := c.lru.Peek(key); found && e.touched > since && (!e.Ready() || !stale(i, &e.Value)) {
			e.refs.Add(1)
			entries[i] = e
		} else {
			all = false
		}
	}
	return all
}

// clock needs c.mu. It advances by the arena's size, or more, in the time that the
// LRU takes to turn over, by bytes or by entries.
func (c *Cache[V]) clock() int64 { return c.churn.Load() + c.added*(1+c.arena.Size()/MaxEntries) }

func (c *Cache[V]) add(key Key, old *Entry[V]) *Entry[V] {
	e := &Entry[V]{Key: key, done: make(chan struct{})}
	e.refs.Store(1)
	if old != nil {
		if e.Value, e.Buffer = old.Value, old.Buffer; e.Buffer != nil {
			e.Buffer.Retain()
		}
		if c.oversize == old {
			c.oversize = e
		}
	}
	c.release(c.lru.Add(key, e, 0))
	c.added++
	return e
}

// Finish publishes a claimed entry, which takes over the reference to buf. To
// keep the buffer that the entry started with, pass that one.
func (c *Cache[V]) Finish(e *Entry[V], value V, buf *Buffer) {
	if buf != e.Buffer {
		c.Free(e.Buffer)
	}
	e.Value, e.Buffer = value, buf
	if buf != nil && buf.outside != nil {
		c.keepOversize(e)
	}
	e.ready.Store(true)
	close(e.done)
}

func (c *Cache[V]) keepOversize(e *Entry[V]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.oversize != nil && c.oversize != e {
		c.space.Lock()
		defer c.space.Unlock()
		c.unlist(c.oversize)
	}
	c.oversize = e
}

// Retain adds a reference to an entry, unless it has been evicted and nobody
// holds it.
func (c *Cache[V]) Retain(e *Entry[V]) bool {
	for refs := e.refs.Load(); refs > 0; refs = e.refs.Load() {
		if e.refs.CompareAndSwap(refs, refs+1) {
			return true
		}
	}
	return false
}

// Release drops a reference.
func (c *Cache[V]) Release(e *Entry[V]) {
	if e.refs.Add(-1) == 0 {
		c.Free(e.Buffer)
	}
}

// release needs c.mu. It lets go of entries that have left the LRU.
func (c *Cache[V]) release(unlisted []*Entry[V]) {
	for _, e := range unlisted {
		c.space.Lock()
		c.letGo(e)
		c.space.Unlock()
	}
}

// unlist needs both locks. It unlists an entry if it is listed, and returns the
// size of the free span that results.
func (c *Cache[V]) unlist(e *Entry[V]) int64 {
	if listed, _ := c.lru.Peek(e.Key); listed != e {
		return 0
	}
	c.lru.Remove(e.Key)
	return c.letGo(e)
}

// letGo needs both locks. It drops the cache's own reference.
func (c *Cache[V]) letGo(e *Entry[V]) int64 {
	if c.oversize == e {
		c.oversize = nil
	}
	if e.refs.Add(-1) > 0 || !c.drop(e.Buffer) {
		return 0
	}
	return c.arena.give(e.Buffer.at)
}

// evict needs both locks. It removes the oldest idle entries until a span of the given size is free.
func (c *Cache[V]) evict(size int64) {
	for range c.lru.Len() {
		key, e, _ := c.lru.Oldest()
		if e.refs.Load() > 1 || e == c.oversize {
			c.lru.Get(key)
		} else if c.unlist(e) >= size {
			return
		}
	}
}

// Forget unlists the keys that it has, so that their memory is the next to be used. Taking
// the locks for each would take longer than many cores need to decode a small chunk.
func (c *Cache[V]) Forget(keys ...Key) {
	if len(keys) == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.space.Lock()
	defer c.space.Unlock()
	for _, key := range keys {
		if e, found := c.lru.Peek(key); found {
			c.unlist(e)
		}
	}
}

// Purge forgets every entry. Those in use stay valid for their holders.
func (c *Cache[V]) Purge() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.release(c.lru.Purge())
	c.oversize = nil
}

// Used returns the bytes of the arena that are in live buffers.
func (c *Cache[V]) Used() int64 {
	c.space.Lock()
	defer c.space.Unlock()
	return c.arena.used
}

// Close unmaps the arena. If a buffer is still held it reports the leak and
// leaves the memory mapped.
func (c *Cache[V]) Close() error {
	c.Purge()
	if used := c.Used(); used != 0 {
		return fmt.Errorf("%d bytes of the cache were never released", used)
	}
	return c.arena.close()
}
