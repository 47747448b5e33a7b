package arrayio

import (
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// idleAfter is how long a silent cursor keeps its share of the cache. Tests change it.
var idleAfter = 5 * time.Second

// shares divides the cache among the cursors of all arrays.
type shares struct {
	arrivals atomic.Int64 // of cursors in slabs

	mu      sync.Mutex
	cursors map[*cursor]position
}

type position struct {
	slab slabID
	// tentative is for a cursor that keeps bands but shows no sign yet of being
	// sequential. It may be random reads, so it takes nothing from other slabs.
	tentative bool
}

type slabID struct {
	array *Array
	slab  int64
}

// share is what one cursor may keep in the cache.
type share struct {
	cursors int   // that divide the cache
	slab    int64 // bytes of the slab that it is reading
	window  int64 // bytes ahead of that
	demand  int64 // the cache size at which every cursor keeps whole slabs
}

// report notes where a cursor is, and returns its share. Small slabs are kept
// whole, and the large ones divide the rest evenly. The cursors in a large slab
// divide its part again, because each needs a band of its own.
func (c *shares) report(s *cursor, at position, cacheBytes int64) share {
	sizes, rivals := c.count(s, at)
	slices.Sort(sizes)
	left, mine := cacheBytes/2, share{cursors: len(sizes), slab: math.MaxInt64}
	for i, size := range sizes {
		if even := left / int64(len(sizes)-i); size > even {
			mine.slab, size = min(mine.slab, even), even
		}
		left -= size
		mine.demand = min(mine.demand+2*sizes[i], math.MaxInt64/2)
	}
	// Read-ahead also gets most of what the slabs leave unused. When they leave
	// nothing it stays well short of its quarter: a cyclic scan that overflows an
	// LRU at all misses every time.
	mine.window = (cacheBytes/8 + left*3/4) / int64(len(sizes))
	if s.array.slabs.Bytes > mine.slab {
		mine.slab, mine.window = mine.slab/rivals, mine.window/rivals
	}
	return mine
}

// count returns the size of each slab that is being read, and how many cursors
// are in this one. A handle's tentative cursors count as one at most.
func (c *shares) count(s *cursor, mine position) (sizes []int64, rivals int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cursors == nil {
		c.cursors = map[*cursor]position{}
	}
	if c.cursors[s].slab != mine.slab {
		c.arrivals.Add(1)
	}
	c.cursors[s] = mine
	slabs, handles := map[slabID]bool{mine.slab: true}, map[*Reader]bool{} // whether a handle has a sequential cursor here
	now := uptime()
	for other, at := range c.cursors {
		switch {
		case other != s && now-time.Duration(other.lastRead.Load()) > idleAfter:
			delete(c.cursors, other)
		case at.slab == mine.slab:
			if handles[other.reader] = handles[other.reader] || !at.tentative; !at.tentative {
				rivals++
			}
		case !at.tentative:
			slabs[at.slab] = true
		}
	}
	for id := range slabs {
		sizes = append(sizes, id.array.slabs.Bytes)
	}
	for _, sequential := range handles {
		if !sequential {
			rivals++
		}
	}
	return sizes, rivals
}

func (c *shares) forget(s *cursor) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.cursors, s)
}

var started = time.Now()

func uptime() time.Duration { return time.Since(started) }
