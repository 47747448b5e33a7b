package mem

import (
	"sync/atomic"
	"testing"

	"github.com/zarrfs/zarrfs/internal/chain/buffers"
)

// maxPrepared is the largest buffer that is made resident before it is used. The
// chunk that a larger one is for may prove to be missing, or a few bad bytes.
const maxPrepared = 32 << 20

// poison makes tests overwrite freed memory, so that a use after release shows
// as wrong bytes.
var poison = testing.Testing()

// Buffer is memory with counted references. Its contents start undefined.
type Buffer struct {
	Bytes   []byte
	at      span // empty if outside is set
	outside *buffers.Buffer
	refs    atomic.Int32
}

// Allocator is a Cache, to those who only want buffers of it.
type Allocator interface {
	Alloc(size int64) *Buffer
	TryAlloc(size int64) *Buffer
	Free(*Buffer)
}

// Offset returns the buffer's place in the arena, if it has one.
func (b *Buffer) Offset() (int64, bool) { return b.at.off, b.at.size > 0 }

// Retain adds a reference, and returns the buffer.
func (b *Buffer) Retain() *Buffer {
	b.refs.Add(1)
	return b
}

// Abandon keeps the buffer from ever being reused, because something beyond our
// control may still write to it.
func (b *Buffer) Abandon() { b.refs.Add(1) }

// TryAlloc returns a buffer in the arena, evicting to make room, or nil if too
// much is in use. The caller passes it to Free or to Finish.
func (c *Cache[V]) TryAlloc(size int64) *Buffer {
	at := span{size: roundUp(max(size, 1), alignment)}
	if at.size > c.arena.Size() {
		return nil
	}
	off, ok := c.take(at.size)
	if !ok {
		return nil
	}
	at.off = off
	if size <= maxPrepared {
		c.arena.Prepare(at.off, at.size)
	}
	b := &Buffer{Bytes: c.arena.mem[off : off+size : off+size], at: at}
	b.refs.Store(1)
	return b
}

func (c *Cache[V]) take(size int64) (off int64, ok bool) {
	c.churn.Add(size)
	c.space.Lock()
	off, ok = c.arena.take(size)
	c.space.Unlock()
	if ok {
		return off, true
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.space.Lock()
	defer c.space.Unlock()
	if off, ok = c.arena.take(size); ok {
		return off, true
	}
	c.evict(size)
	return c.arena.take(size)
}

// Alloc is TryAlloc with memory outside the arena as a last resort, so that it
// never waits and cannot deadlock. Callers bound how much they hold at once.
func (c *Cache[V]) Alloc(size int64) *Buffer {
	b := c.TryAlloc(size)
	if b == nil {
		outside := buffers.Get(int(size))
		b = &Buffer{Bytes: outside.Bytes[:size:size], outside: outside}
		b.refs.Store(1)
	}
	return b
}

// Free drops a reference to a buffer, which may be nil.
func (c *Cache[V]) Free(b *Buffer) {
	if c.drop(b) {
		c.space.Lock()
		defer c.space.Unlock()
		c.arena.give(b.at)
	}
}

// drop reports whether that was the last reference to a span of the arena.
func (c *Cache[V]) drop(b *Buffer) bool {
	if b == nil || b.refs.Add(-1) > 0 {
		return false
	}
	if b.refs.Load() < 0 {
		panic("mem: a buffer was freed twice")
	}
	if b.outside != nil {
		b.outside.Release()
		return false
	}
	if poison {
		mem := c.arena.mem[b.at.off:][:b.at.size]
		mem[0] = 0xdb
		for n := 1; n < len(mem); n *= 2 {
			copy(mem[n:], mem[:n])
		}
	}
	return true
}
