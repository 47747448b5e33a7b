package arrayio

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/zarrfs/zarrfs/internal/grid"
)

const (
	maxCursors = 32 // on one handle
	// The kernel's own read-ahead arrives out of order, over a distance that grows
	// with what has been read.
	minReorder, maxReorder = 1 << 20, 64 << 20
	// sequentialAfter is how much a cursor reads before it counts as sequential.
	// It exceeds one request, so that random reads never read ahead.
	sequentialAfter = 1<<20 + 1<<16
	// A remote file that is read from its start is trusted sooner, because each
	// wait is a round trip. This still exceeds what programs read for a header.
	remoteSequentialAfter = 192 << 10
	// bandsAfter is how much a cursor reads before it keeps only bands. Smaller
	// reads are likely random, and whole chunks serve their neighbours better,
	// unless they touch more chunks than the cache can keep.
	bandsAfter = 128 << 10
	// reportEvery is how much a cursor reads between updates of its share.
	reportEvery = 8 << 20
	// A local slab may be decoded this often before it is spilled instead: more
	// with more cores, since the scratch disk does not get faster with them. A
	// remote slab is spilled rather than downloaded twice.
	minPasses, maxPasses = 3, 8
)

// cursor follows a run of nearby reads on one handle. The Reader's mutex guards it.
type cursor struct {
	array      *Array
	reader     *Reader
	start, pos int64
	consumed   int64
	last, back int64 // where the latest read began, and how much was read backwards
	disordered bool  // some read did not begin where the one before ended
	inOrder    int64 // bytes since the last such read
	proven     bool  // it is a scan, and has closed the cursors that reordering split off
	closed     atomic.Bool
	lastRead   atomic.Int64 // by uptime, for the shares

	share      share
	nextReport int64 // in bytes consumed; zero until it is sequential
	arrivals   int64 // those of the shares, when it last reported; zero if it never has
	slab       int64
	height     int64 // of its bands
	spills     map[int64]*spill

	scanned  *scanned // nil until it is sequential
	alone    bool     // no other cursor has scanned the same range
	recycled int64    // the offset up to which recycle has looked

	window
	next gathered
}

// band says how one read is cached.
type band struct {
	rows   grid.Rows
	spill  *spill
	route  route
	end    int64 // in the file
	length int64 // how much of the read is served from it
}

// follow assigns a read to a cursor, lets that read ahead, and returns the band
// of the read's first byte. Only a read that borrows gains by being gathered ahead.
func (r *Reader) follow(off, length int64, borrows bool) (band, gathered) {
	if len(r.array.Meta.Shape) == 0 {
		return band{length: length}, gathered{}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.cursorAt(off, length)
	b := s.advance(off, length)
	if !borrows {
		return b, gathered{}
	}
	return b, s.gatherAhead(off, b)
}

func (r *Reader) cursorAt(off, length int64) *cursor {
	// Of the cursors in reach, the longest wins, so that those which reordering
	// split off die out.
	best := -1
	for i, s := range r.cursors {
		reach := min(max(s.consumed, minReorder), maxReorder)
		if off == s.pos && s.sequential() || off+length == s.last && s.back >= bandsAfter {
			best = i
			break
		}
		if off >= s.pos-reach && off <= s.pos+reach && (best < 0 || s.consumed > r.cursors[best].consumed) {
			best = i
		}
	}
	var s *cursor
	if best >= 0 {
		s = r.cursors[best]
		r.cursors = slices.Delete(r.cursors, best, best+1)
	} else {
		s = &cursor{array: r.array, reader: r, start: off, pos: off, slab: -1}
		s.share.slab = r.array.engine.cfg.CacheBytes / 2
		s.share.demand = 2 * r.array.slabs.Bytes
		if len(r.cursors) == maxCursors {
			r.cursors[0].close()
			r.cursors = slices.Delete(r.cursors, 0, 1)
		}
	}
	if s.consumed >= minScan && !s.proven {
		s.proven = true
		r.cursors = slices.DeleteFunc(r.cursors, s.retire)
	}
	r.cursors = append(r.cursors, s)
	return s
}

// retire closes another cursor of the handle if reordering split it off at the start
// of this scan. Until it fell idle, it would get a share like another reader.
func (s *cursor) retire(other *cursor) bool {
	near := max(other.start-s.start, s.start-other.start) < minScan
	if !near || other.consumed >= minOverlap || other.pos+minLag > s.pos {
		return false
	}
	other.close()
	return true
}

// threshold returns how much this cursor must read to count as sequential.
func (s *cursor) threshold() int64 {
	if s.array.remote && s.start == 0 {
		return remoteSequentialAfter
	}
	return sequentialAfter
}

func (s *cursor) sequential() bool { return s.consumed > s.threshold() }

func (s *cursor) advance(off, length int64) band {
	a := s.array
	at := a.slabs.At(off)
	s.lastRead.Store(int64(uptime()))
	forward := off+length > s.pos
	if forward {
		s.prepare(at.Slab, s.consumed+length)
	} else if off+length == s.last {
		// A scan from back to front needs bands as much, but gets no read-ahead.
		if s.back += length; s.back >= bandsAfter && s.height >= a.tallest() {
			s.setHeight(s.affordableHeight())
		}
	}
	if s.last = off; off != s.pos {
		s.disordered, s.inOrder = true, 0
	}
	b := band{length: length, route: s.routeFor(0), rows: a.slabs.BandAt(at.Row, s.height)}
	first, height := a.slabs.Extent(at.Slab)
	b.end = first + b.rows.End(height)*a.slabs.RowBytes
	// A scan that leaves one slab before it asks for the next can reuse its memory.
	if b.rows.Hi > 0 || s.sequential() && a.slabs.Bytes >= minScan {
		b.length = min(length, b.end-off)
	}
	if b.rows.Hi > 0 {
		b.spill = s.spillOf(at.Slab)
	}
	s.inOrder += b.length
	// Reading the same bytes again and again is not progress.
	s.pos = max(s.pos, off+b.length)
	s.consumed = min(s.consumed+b.length, s.pos-s.start)
	if forward && s.sequential() {
		s.recycle(s.passed())
		s.readAhead()
	} else if off == 0 && s.consumed == b.length {
		s.completeFirstSlab(length)
	}
	return b
}

// prepare updates the cursor's share of the cache and the height of its bands.
func (s *cursor) prepare(slab, consumed int64) {
	a, e := s.array, s.array.engine
	entering := slab != s.slab
	s.slab = slab
	s.updateShare(consumed)
	height := a.tallest()
	if consumed >= bandsAfter || a.slabs.TouchedBy(consumed) > e.cfg.CacheBytes/2 {
		height = s.affordableHeight()
	}
	// Changing the height discards the band in the cache, so within a slab only
	// real pressure does it.
	if entering || height < s.height*3/4 {
		s.setHeight(height)
		s.dropSpills(slab)
		if s.spills[slab] == nil {
			delete(s.spills, slab) // there may be room for it now
		}
	}
	if s.height < a.tallest() && s.share.slab < a.slabs.Bytes && s.sequential() {
		a.advised.Do(s.advise)
	}
}

func (s *cursor) affordableHeight() int64 {
	return min(s.array.tallest(), s.array.slabs.HeightFor(s.share.slab))
}

func (s *cursor) setHeight(height int64) {
	if height != s.height {
		s.height, s.window = height, window{}
	}
}

// updateShare reports to the Engine's shares now and then. A cursor that keeps bands does
// so as soon as another arrives: bands that overflow the cache are lost at every row.
func (s *cursor) updateShare(consumed int64) {
	a, c := s.array, &s.array.engine.shares
	sequential := consumed > s.threshold()
	eager := consumed >= bandsAfter && s.opensLargeSlab()
	switch banded := eager || s.consumed > 0 && s.height < a.tallest(); {
	case sequential && consumed >= s.nextReport:
		if s.nextReport == 0 {
			s.scanned = a.scans.add(s.start)
		}
		s.alone = a.scans.extend(s.scanned, s.pos)
		s.nextReport = consumed + min(consumed, reportEvery)
	case !banded || s.arrivals > 0 && s.arrivals == c.arrivals.Load():
		return
	}
	s.arrivals = max(1, c.arrivals.Load())
	s.share = c.report(s, position{slabID{a, s.slab}, !sequential && !eager}, a.engine.cfg.CacheBytes)
}

// opensLargeSlab is a sign of a scan that cannot wait for proof: by then its first
// rows would have filled the cache with whole chunks.
func (s *cursor) opensLargeSlab() bool {
	return s.array.slabs.Bytes > s.array.engine.cfg.CacheBytes/maxCursors && s.opensSlab()
}

func (s *cursor) opensSlab() bool {
	first, _ := s.array.slabs.Extent(s.array.slabs.At(s.start).Slab)
	return s.start == first
}

func (s *cursor) passes() int64 { return grid.CeilDiv(s.array.slabs.Height, s.height) }

func (s *cursor) advise() {
	a, how := s.array, "decoding each chunk once for each band"
	if s.spillOf(s.slab) != nil {
		how = "passing them through the scratch directory"
	}
	a.engine.cfg.Log.Warn("the chunks that sequential reads need at once exceed half the cache: "+how,
		"array", a.Path, "bands", s.passes(),
		"avoid_with", fmt.Sprintf("--cache %dM", grid.CeilDiv(s.share.demand, 1<<20)))
}

// spillOf returns the spill of a slab that this cursor is reading or about to,
// or nil if decoding it again is the better course.
func (s *cursor) spillOf(slab int64) *spill {
	a := s.array
	if sp, known := s.spills[slab]; known {
		return sp
	}
	if slab < s.slab {
		return nil
	}
	first, _ := a.slabs.Extent(slab)
	worthOne := (s.sequential() || s.start == first) && s.passes() > a.affordablePasses()
	sp := a.spills.acquire(a, slab, worthOne)
	if sp != nil || worthOne {
		if s.spills == nil {
			s.spills = map[int64]*spill{}
		}
		s.spills[slab] = sp
	}
	return sp
}

func (a *Array) affordablePasses() int64 {
	switch {
	case a.remote:
		return 1
	case a.engine.gpuReady() && a.Meta.Codec.Plannable():
		return maxPasses
	}
	return min(max(minPasses, int64(a.engine.cores)/2), maxPasses)
}

// dropSpills lets go of the spills of the slabs before the given one.
func (s *cursor) dropSpills(before int64) {
	for slab, sp := range s.spills {
		if slab < before {
			s.array.spills.release(sp)
			delete(s.spills, slab)
		}
	}
}

func (s *cursor) close() {
	s.closed.Store(true)
	s.dropGathered()
	s.recycle(s.pos)
	s.dropSpills(s.array.Meta.Chunks.Len())
	if s.arrivals > 0 {
		s.array.engine.shares.forget(s)
	}
}
