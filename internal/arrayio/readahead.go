package arrayio

import (
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/mem"
)

// Read-ahead works on steps: one chunk's part of one band. Steps are ordered as
// a front-to-back read first needs them, and a cursor keeps a window of them
// queued or cached beyond the furthest that it has needed.
//
//   - The window grows with the square of what the cursor has read. A scan soon
//     has all of it, while the few megabytes that the kernel reads around a page
//     fault earn little. It stops at what hides the decoder's latency, or at
//     the cursor's share of the cache.
//   - It is refilled a quarter at a time, which makes the GPU's batches and lets
//     remote requests be merged.
//   - Read-ahead never blocks a reader. Its loads wait behind urgent ones, and a
//     reader that gets there first takes the load over.
//   - Unread entries age in the LRU while finished ones are fresh, so the window
//     is touched again whenever an eighth of the cache has turned over.
const (
	// breakEven is where the window equals what has been read.
	breakEven = 4 << 20
	// remoteGrowth is the least ratio of window to bytes read where each step of
	// growth costs a round trip.
	remoteGrowth = 32
	// scanGrowth is how much more than it has read a cursor is expected to read, if
	// it began with a slab. A page fault's reads seldom do.
	scanGrowth = 8
	minWindow  = 32 << 20
	// farWindow covers a GPU batch's latency, or a remote store's, at the rate
	// of one reader (the benchmark's np.load, dd and mmap).
	farWindow = 256 << 20
	// farWindows does that for all of a GPU's readers together (the benchmark's
	// twelve). More would only be more memory to touch and pin.
	farWindows = 400 << 20
	// cpuRefill is the longest refill that need not make a batch. A burst takes every
	// core, and then leaves them idle.
	cpuRefill = 2 << 20
	// maxSteps bounds the bookkeeping for tiny chunks.
	maxSteps = 4096
)

// window is a cursor's read-ahead, in steps.
type window struct {
	needed, queued int64 // the steps before these
	touchedAt      int64 // by the cache's churn
}

// step returns the number of a band's first step.
func (s *cursor) step(at grid.Place) int64 {
	return (at.Slab*s.passes() + at.Row/s.height) * s.array.slabs.Chunks
}

func (s *cursor) readAhead() {
	a, e, slabs := s.array, s.array.engine, s.array.slabs
	at := slabs.At(s.pos - 1)
	// Once a band's first row is behind, so are all of its steps.
	needed := s.step(at) + slabs.Chunks
	if at.Row%s.height == 0 {
		needed = s.step(at) + slabs.ChunkAt(s.pos-1)%slabs.Chunks + 1
	}
	s.needed = max(s.needed, needed)

	steps := s.windowSteps()
	if churn := e.cache.Churn(); churn-s.touchedAt > e.cfg.CacheBytes/8 {
		s.queued, s.touchedAt = 0, churn
	}
	from, to := max(s.queued, s.needed), min(s.needed+steps, a.Meta.Chunks.Len()*s.passes())
	refill := steps / 4
	if !a.remote && !s.offloads() {
		refill = min(refill, cpuRefill/slabs.ChunkBytes)
	}
	if due := to-from >= max(1, refill) || to > from && to < s.needed+steps; due && !a.queue.crowded() {
		s.queued = s.queue(from, to)
	}
}

func (s *cursor) windowSteps() int64 {
	a, e := s.array, s.array.engine
	stepBytes := a.slabs.BandBytes(a.slabs.BandAt(0, s.height))
	cursors := int64(max(1, s.share.cursors))
	enough := max(minWindow, 2*grid.CeilDiv(int64(e.cores), cursors)*stepBytes, min(a.slabs.Bytes, e.cfg.CacheBytes))
	read := min(s.consumed-s.threshold(), 1<<30)
	earned := read * read / breakEven
	switch {
	case a.remote:
		enough = max(enough, farWindow)
		earned = max(earned, remoteGrowth*min(s.consumed, 1<<30))
	case s.offloads():
		enough = max(enough, min(farWindow, farWindows/cursors))
	case cursors >= int64(e.cores):
		// The readers' own loads keep every core busy.
		enough = max(stepBytes, minWindow/cursors)
	}
	// Across thin chunks a few reads need a whole slab, long before they earn it.
	switch {
	case s.consumed <= sequentialAfter:
	case a.remote:
		earned = max(earned, a.slabs.TouchedBy(s.consumed))
	case s.opensSlab():
		earned = max(earned, a.slabs.TouchedBy(scanGrowth*min(s.consumed, 1<<30)))
	}
	steps := min(grid.CeilDiv(earned, stepBytes), min(enough, s.share.window)/stepBytes, maxSteps)
	if s.passes() > 1 {
		// Two bands of one chunk in flight would both decode it.
		steps = min(steps, a.slabs.Chunks)
	}
	return steps
}

// queue starts the loads of a range of steps, and returns where it stopped.
func (s *cursor) queue(from, to int64) int64 {
	a, e, slabs := s.array, s.array.engine, s.array.slabs
	limit := a.scans.nextStart(s.pos)
	var loads []*load
	var keys []mem.Key
	for ; from < to; from++ {
		slab, row := from/slabs.Chunks/s.passes(), from/slabs.Chunks%s.passes()*s.height
		first, height := slabs.Extent(slab)
		if row >= height {
			continue
		}
		if first += row * slabs.RowBytes; first >= limit {
			break
		}
		l := &load{abandoned: &s.closed, route: s.routeFor(first - s.pos)}
		l.chunk = slab*slabs.Chunks + from%slabs.Chunks
		l.need = s.reader.needed(l.chunk)
		band := slabs.BandAt(row, s.height)
		if band.Hi > 0 {
			l.spill = s.spillOf(slab)
		}
		loads, keys = append(loads, l), append(keys, a.keyOf(l.chunk, band))
	}
	entries := make([]*entry, len(keys))
	e.cache.Acquire(keys, entries, func(i int, c *content) bool { return c.checked < loads[i].need })
	wanted := loads[:0]
	for i, l := range loads {
		if l.entry = entries[i]; !l.entry.Claimed() {
			wanted = append(wanted, l)
		}
		e.cache.Release(l.entry)
	}
	a.start(wanted, false)
	return from
}

// completeFirstSlab loads the rest of a file's first slab, if the first read needs a
// quarter of it and there is a core for each chunk. With a header, the kernel reads
// part of a row, and the remainder would otherwise take a round of its own.
func (s *cursor) completeFirstSlab(length int64) {
	const page = 4096
	slabs := s.array.slabs
	cheap := slabs.Chunks <= int64(s.array.engine.cores) && slabs.Bytes <= min(farWindow, s.share.slab)
	// A whole row needs all of them itself, and read-ahead would only split its requests.
	if cheap && length >= max(page, slabs.RowBytes/4) && length < slabs.RowBytes {
		s.queue(1, slabs.Chunks)
	}
}
