package arrayio

import (
	"math"
	"slices"
	"sync"
	"time"
)

// idleAfter is how long a silent stream keeps its share of the cache.
const idleAfter = 5 * time.Second

// census divides the cache among the sequential streams of all arrays.
type census struct {
	mu      sync.Mutex
	streams map[*stream]sighting
}

type sighting struct {
	array *Array
	slab  int64
	at    time.Time
}

// share is what one stream may keep in the cache.
type share struct {
	streams int   // that divide the cache
	slab    int64 // bytes of the slab that it is reading
	window  int64 // bytes ahead of that
	demand  int64 // the cache size at which every stream keeps whole slabs
}

// report notes where a stream is, and returns its share. Streams in the same
// slab count once. Small slabs are kept whole, and the large ones divide the
// rest evenly.
func (c *census) report(s *stream, slab, cacheBytes int64) share {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.streams == nil {
		c.streams = map[*stream]sighting{}
	}
	now := time.Now()
	c.streams[s] = sighting{s.array, slab, now}
	distinct := map[sighting]bool{}
	var sizes []int64
	for other, seen := range c.streams {
		if now.Sub(seen.at) > idleAfter {
			delete(c.streams, other)
		} else if seen.at = (time.Time{}); !distinct[seen] {
			distinct[seen] = true
			sizes = append(sizes, seen.array.slabs.bytes)
		}
	}
	slices.Sort(sizes)
	left, mine := cacheBytes/2, share{streams: len(sizes), slab: math.MaxInt64}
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
	return mine
}

func (c *census) forget(s *stream) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.streams, s)
}

// starts remembers where an array's recent streams began. Parallel readers each
// take a part of the file, so one reader's start is likely another's end, and
// reading ahead across it would decode chunks that nobody will ask for again.
type starts struct {
	mu      sync.Mutex
	offsets []int64
}

func (s *starts) add(off int64) {
	const remembered = 128
	s.mu.Lock()
	defer s.mu.Unlock()
	s.offsets = append(s.offsets[max(0, len(s.offsets)-remembered):], off)
}

// next returns the first start at or after off.
func (s *starts) next(off int64) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	first := int64(math.MaxInt64)
	for _, start := range s.offsets {
		if start >= off {
			first = min(first, start)
		}
	}
	return first
}
