package arrayio

import (
	"math"
	"sync"

	"github.com/zarrfs/zarrfs/internal/mem"
)

const (
	maxScans = 128
	// minOverlap is more than the kernel reads beyond the end of a reader's part.
	minOverlap = 16 << 20
	// minScan keeps short reads cached: their ranges could never be seen to overlap.
	minScan = 2 * minOverlap
	// minLag is more than a request of the kernel's read-ahead can fall behind.
	minLag = 12 << 20
)

// scanned is the range of the file that a sequential cursor has read.
type scanned struct {
	start, end int64
}

// scans remembers an array's recent cursors, also after they have ended.
type scans struct {
	mu  sync.Mutex
	all []*scanned
}

func (t *scans) add(start int64) *scanned {
	t.mu.Lock()
	defer t.mu.Unlock()
	added := &scanned{start, start}
	t.all = append(t.all[max(0, len(t.all)+1-maxScans):], added)
	return added
}

// extend moves a range's end, and reports whether no other runs along with it.
func (t *scans) extend(mine *scanned, end int64) (alone bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	mine.end = end
	for _, other := range t.all {
		shared := min(end, other.end) - max(mine.start, other.start)
		if other != mine && shared >= minOverlap {
			return false
		}
	}
	return true
}

// nextStart returns the first start at or after off. Parallel readers each take a
// part of the file, so one reader's start is likely another's end, and reading
// ahead across it would decode chunks that nobody will ask for again.
func (t *scans) nextStart(off int64) int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	first := int64(math.MaxInt64)
	for _, other := range t.all {
		if other.start >= off {
			first = min(first, other.start)
		}
	}
	return first
}

// passed returns the offset before which the cursor is unlikely to read again.
func (s *cursor) passed() int64 {
	if !s.disordered {
		return s.last
	}
	return s.pos - max(minLag, maxReorder/int64(max(1, s.share.cursors)))
}

// recycle gives up the bands that a scan has left behind, if the array exceeds the
// cache. The LRU would push out everything else to keep them, and still lose them
// before the next scan. It would also touch and pin all of the cache, which costs
// about as much as decoding (the benchmark's twelve readers). What is read a second
// time stays, and so does whatever had to be downloaded.
func (s *cursor) recycle(behind int64) {
	a, slabs := s.array, s.array.slabs
	if s.consumed < minScan {
		return
	}
	s.recycled = max(s.recycled, s.start)
	if !s.alone || a.remote || a.Meta.Size() <= a.engine.cfg.CacheBytes || slabs.Chunks > maxSteps {
		s.recycled = max(s.recycled, behind)
		return
	}
	for s.recycled < behind {
		at := slabs.At(s.recycled)
		first, height := slabs.Extent(at.Slab)
		band := slabs.BandAt(at.Row, s.height)
		end := first + band.End(height)*slabs.RowBytes
		if end > behind {
			return
		}
		// Another reader's part may end in the band where this one began.
		if first+band.Lo*slabs.RowBytes >= s.start {
			keys := make([]mem.Key, slabs.Chunks)
			for i := range keys {
				keys[i] = a.keyOf(at.Slab*slabs.Chunks+int64(i), band)
			}
			a.engine.cache.Forget(keys)
		}
		s.recycled = end
	}
}
