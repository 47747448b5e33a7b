// Package cache is a byte-budgeted LRU over one arena. golang-lru keeps the
// order; this package adds bytes, references and shared loads.
//
// The budget is the arena itself, so it counts every live buffer and not only
// those in the LRU. The cache holds one reference to each entry that it lists,
// and evicts only entries that nobody else holds. One mutex guards the LRU and
// the arena's free list, and nothing blocks under it.
package cache

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// maxEntries bounds the heap that tiny and missing chunks can take, at about
// 500 bytes each.
const maxEntries = 1 << 17

// Key names a decoded chunk, the rows from Lo up to Hi of one, or a chunk as it
// is stored.
type Key struct {
	Encoded bool
	Array   uint64
	Chunk   int64
	Lo, Hi  int64
}

// Entry is one key's value, loaded at most once. Whoever wins Claim owns Value
// and Buffer until Finish; after that they never change.
type Entry[V any] struct {
	Key    Key
	Value  V
	Buffer *Buffer // may be nil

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

// Done is closed by Finish.
func (e *Entry[V]) Done() <-chan struct{} { return e.done }

// Cache is safe for concurrent use.
type Cache[V any] struct {
	arena *Arena
	churn atomic.Int64

	mu     sync.Mutex
	lru    *simplelru.LRU[Key, *Entry[V]]
	spares spares
	// oversize is the only entry whose buffer may be outside the arena. Keeping
	// one lets a chunk larger than the arena be read in small pieces.
	oversize *Entry[V]
}

// New returns an empty cache, which takes ownership of the arena.
func New[V any](arena *Arena) *Cache[V] {
	// No eviction callback: it would not be told of replacements. The one spare
	// place keeps the library from ever evicting by itself.
	lru, err := simplelru.NewLRU[Key, *Entry[V]](maxEntries+1, nil)
	if err != nil {
		panic(err)
	}
	return &Cache[V]{arena: arena, lru: lru}
}

// Acquire sets entries[i] to the entry of keys[i], adding an unclaimed one where
// there is none. The caller releases each.
//
// A finished entry for which stale(i, value) holds is replaced by an unclaimed
// one that starts with the same Value and Buffer, so that its loader can keep
// them if they prove current. stale runs under the cache's lock.
func (c *Cache[V]) Acquire(keys []Key, entries []*Entry[V], stale func(int, *V) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, key := range keys {
		e, found := c.lru.Get(key)
		if !found || e.Ready() && stale(i, &e.Value) {
			e = c.add(key, e)
		}
		e.refs.Add(1)
		entries[i] = e
	}
}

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
		c.remove(old)
	}
	c.lru.Add(key, e)
	if c.lru.Len() > maxEntries {
		_, oldest, _ := c.lru.GetOldest()
		c.remove(oldest)
	}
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
		c.remove(c.oversize)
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

// remove unlists an entry if it is listed, and returns the size of the free
// span that results.
func (c *Cache[V]) remove(e *Entry[V]) int64 {
	if c.oversize == e {
		c.oversize = nil
	}
	if listed, _ := c.lru.Peek(e.Key); listed != e {
		return 0
	}
	c.lru.Remove(e.Key)
	if e.refs.Add(-1) > 0 || !c.drop(e.Buffer) {
		return 0
	}
	return c.arena.give(e.Buffer.at)
}

// evict removes the oldest idle entries until a span of the given size is free.
func (c *Cache[V]) evict(size int64) bool {
	for range c.lru.Len() {
		key, e, _ := c.lru.GetOldest()
		if e.refs.Load() > 1 || e == c.oversize {
			c.lru.Get(key)
		} else if c.remove(e) >= size {
			return true
		}
	}
	return false
}

// Purge forgets every entry. Those in use stay valid for their holders.
func (c *Cache[V]) Purge() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.lru.Values() {
		c.remove(e)
	}
}

// Used returns the bytes of the arena that are in live buffers.
func (c *Cache[V]) Used() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.arena.used - c.spares.bytes
}

// Churn returns the total of all allocations: a clock by which entries age.
func (c *Cache[V]) Churn() int64 { return c.churn.Load() }

// Close unmaps the arena. If a buffer is still held it reports the leak and
// leaves the memory mapped.
func (c *Cache[V]) Close() error {
	c.Purge()
	if used := c.Used(); used != 0 {
		return fmt.Errorf("%d bytes of the cache were never released", used)
	}
	return c.arena.close()
}
