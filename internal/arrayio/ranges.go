package arrayio

import (
	"math"
	"slices"
	"sync"
)

const (
	maxRanges = 128
	// minOverlap is more than a reader strays beyond the end of its part.
	minOverlap = 16 << 20
)

// scanned is the range of the array that a scan has read.
type scanned struct {
	start, end int64
}

// ranges remembers an array's recent scans, also after they have ended.
type ranges struct {
	mu  sync.Mutex
	all []*scanned
}

// update moves a range, and reports whether no other runs along with it and where the
// next one starts. Parallel readers each take a part of the file, so one's start is
// likely another's end, and what is read ahead across it nobody will ask for again.
func (t *ranges) update(mine *scanned, start, end int64) (alone bool, next int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !slices.Contains(t.all, mine) {
		t.all = append(t.all[max(0, len(t.all)+1-maxRanges):], mine)
	}
	*mine, alone, next = scanned{start, end}, true, math.MaxInt64
	for _, other := range t.all {
		if other != mine && min(end, other.end)-max(start, other.start) >= minOverlap {
			alone = false
		}
		if other.start >= end {
			next = min(next, other.start)
		}
	}
	return alone, next
}
