package mem

import (
	"bytes"
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"
)

func newCache(t *testing.T, size int64, shared bool) *Cache[int] {
	t.Helper()
	arena, err := NewArena(size, shared)
	if err != nil {
		t.Fatal(err)
	}
	c := New[int](arena)
	t.Cleanup(func() {
		if err := c.Close(); err != nil {
			t.Error(err)
		}
	})
	return c
}

func acquire(c *Cache[int], chunk int64, stale bool) *Entry[int] {
	return c.Acquire([]Key{{Chunk: chunk}}, func(int, *int) bool { return stale })[0]
}

// get returns a chunk whose bytes all equal its number, and whether it was loaded.
func get(c *Cache[int], chunk, size int64) (*Entry[int], bool) {
	e := acquire(c, chunk, false)
	loaded := e.Claim()
	if loaded {
		buf := c.Alloc(size)
		copy(buf.Bytes, bytes.Repeat([]byte{byte(chunk)}, int(size)))
		c.Finish(e, int(chunk), buf)
	}
	_ = e.Wait(context.Background()) // which never ends
	return e, loaded
}

func loads(c *Cache[int], size int64, chunks ...int64) (n int) {
	for _, chunk := range chunks {
		e, loaded := get(c, chunk, size)
		if c.Release(e); loaded {
			n++
		}
	}
	return n
}

func TestEvictsTheLeastRecentlyUsedIdleEntry(t *testing.T) {
	const size = 64 << 10
	c := newCache(t, 3*size, false)
	held, _ := get(c, 1, size)
	defer c.Release(held)
	if n := loads(c, size, 2, 3, 2, 4); n != 3 {
		t.Fatalf("%d loads, want 3", n)
	}
	if n := loads(c, size, 1, 2, 4); n != 0 {
		t.Errorf("%d held or recent entries were evicted", n)
	}
	if loads(c, size, 3) != 1 {
		t.Error("the oldest idle entry stayed beyond the budget")
	}
}

func TestOneLoadForEachKey(t *testing.T) {
	c := newCache(t, 1<<20, false)
	var total atomic.Int64
	var readers sync.WaitGroup
	for range 16 {
		readers.Go(func() { total.Add(int64(loads(c, 100, 1, 2, 3, 4, 5))) })
	}
	if readers.Wait(); total.Load() != 5 {
		t.Errorf("%d loads of 5 keys", total.Load())
	}
}

func TestAStaleEntryHandsOnItsBuffer(t *testing.T) {
	c := newCache(t, 1<<20, false)
	old, _ := get(c, 7, 100)
	fresh := acquire(c, 7, true)
	defer c.Release(fresh)
	c.Release(old)
	if !fresh.Claim() || fresh.Value != 7 {
		t.Fatal("the replacement is claimed or lacks the old value")
	}
	c.Finish(fresh, 8, fresh.Buffer)
	if c.Purge(); !bytes.Equal(fresh.Buffer.Bytes, bytes.Repeat([]byte{7}, 100)) {
		t.Error("a held buffer was freed")
	}
}

func TestKeepsOneOversizeChunk(t *testing.T) {
	c := newCache(t, 64<<10, false)
	if n := loads(c, 100<<10, 1, 1, 2, 2, 1); n != 3 {
		t.Errorf("%d loads, want 3", n)
	}
}

func TestCloseReportsLeaks(t *testing.T) {
	c := newCache(t, 1<<20, false)
	buf := c.Alloc(10)
	defer c.Free(buf)
	if c.Close() == nil {
		t.Error("closed with a live buffer")
	}
}

func TestMixedSizesNeverOverlap(t *testing.T) {
	c := newCache(t, 4<<20, true)
	var readers sync.WaitGroup
	for seed := range uint64(8) {
		readers.Go(func() {
			rng := rand.New(rand.NewPCG(seed, 0))
			for range 500 {
				chunk := rng.Int64N(200)
				e, _ := get(c, chunk, 1+chunk*chunk*5)
				if bytes.Count(e.Buffer.Bytes, []byte{byte(chunk)}) != len(e.Buffer.Bytes) {
					t.Errorf("chunk %d was overwritten", chunk)
				}
				c.Release(e)
			}
		})
	}
	readers.Wait()
	c.Purge()
	whole := c.TryAlloc(4 << 20)
	if c.Free(whole); whole == nil {
		t.Error("the free spans did not join up again")
	}
}

func TestAHugeBufferTakesNoMemoryUntilItIsUsed(t *testing.T) {
	c := newCache(t, 1<<30, true)
	buf := c.Alloc(1 << 29)
	defer c.Free(buf)
	var stat unix.Stat_t
	if err := unix.Fstat(int(c.arena.File().Fd()), &stat); err != nil || stat.Blocks > 0 {
		t.Errorf("the arena has %d blocks: %v", stat.Blocks, err)
	}
}

func TestAnEvictedEntryCannotBeRetained(t *testing.T) {
	c := newCache(t, 1<<20, false)
	e, _ := get(c, 1, 100)
	if c.Release(e); !c.Retain(e) {
		t.Fatal("a listed entry was refused")
	}
	c.Release(e)
	if c.Purge(); c.Retain(e) {
		t.Error("a freed entry was revived")
	}
}

func TestForgottenMemoryIsUsedNext(t *testing.T) {
	const size = 64 << 10
	c := newCache(t, 64*size, false)
	loads(c, size, 1, 2)
	held, _ := get(c, 2, size)
	c.Forget(Key{Chunk: 1}, Key{Chunk: 2}, Key{Chunk: 9})
	next, _ := get(c, 3, size)
	if off, _ := next.Buffer.Offset(); off != 0 || held.Buffer.Bytes[0] != 2 {
		t.Errorf("the next buffer is at %d, and the held one has %d", off, held.Buffer.Bytes[0])
	}
	c.Release(held)
	if c.Release(next); loads(c, size, 1, 2, 3) != 2 {
		t.Error("the wrong chunks were forgotten")
	}
}

func TestPreparingKeepsWhatALargeBufferHolds(t *testing.T) {
	for _, shared := range []bool{false, true} {
		c := newCache(t, 2*maxPrepared, shared)
		e, _ := get(c, 7, maxPrepared+1)
		if c.arena.Prepare(0, c.arena.Size()); bytes.Count(e.Buffer.Bytes, []byte{7}) != maxPrepared+1 {
			t.Errorf("shared %v: bytes changed", shared)
		}
		c.Release(e)
	}
}
