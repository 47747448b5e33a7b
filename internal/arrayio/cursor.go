package arrayio

import (
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/zarrfs/zarrfs/internal/arrayio/fetch"
	"github.com/zarrfs/zarrfs/internal/arrayio/route"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/prefetch"
)

const (
	maxCursors = 32 // on one handle
	// A local slab may be decoded this often before it is spilled instead: more
	// with more cores, since the scratch disk does not get faster with them. A
	// remote slab is spilled rather than downloaded twice.
	minPasses, maxPasses = 3, 8
)

// cursor carries out the plans for one scan of a handle. The Reader's mutex guards it.
type cursor struct {
	reader *Reader
	array  *Array      // the reader's, or its wide form
	file   *grid.Slabs // the array's own, or a region's
	scan   prefetch.Scan
	grain  int64 // overrides the array's
	closed atomic.Bool

	lastRead atomic.Int64 // by uptime
	use      prefetch.Use // zero unless the shares know of it
	share    prefetch.Share
	sharedAt time.Duration
	changes  int64 // of the shares, then

	scanned *scanned // outlives the cursor, in the array's ranges
	spills  []int64  // the slabs whose spills it holds
	next    gathered
	moved   chan struct{} // closed once the window is where the last plan put it
}

// way says how the pieces of one read are cached and decoded.
type way struct {
	array  *Array
	height int64
	route  route.Wish
}

// follow assigns a read of a region to a cursor, and carries out the plan for it.
// It needs r.mu.
func (r *Reader) follow(region grid.Region, parts []grid.Part, encoded bool) (*cursor, way) {
	file := r.fileOf(region)
	read := prefetch.NewRead(file, parts)
	best, claim := -1, int64(0)
	for i, s := range r.cursors {
		if c := s.scan.Claim(read); c > claim && s.file.Region.Equal(region) {
			best, claim = i, c
		}
	}
	var s *cursor
	if best >= 0 {
		s = r.cursors[best]
		r.cursors = append(slices.Delete(r.cursors, best, best+1), s)
	} else {
		s = r.newCursor(file)
	}
	return s, s.advance(parts, read, encoded)
}

func (r *Reader) fileOf(region grid.Region) *grid.Slabs {
	if whole := &r.array.slabs; whole.Region.Equal(region) {
		return whole
	}
	if r.part == nil || !r.part.Region.Equal(region) {
		region = grid.Region{Origin: slices.Clone(region.Origin), Shape: slices.Clone(region.Shape), Step: slices.Clone(region.Step)}
		r.part = new(r.array.slabs.Of(region))
	}
	return r.part
}

func (r *Reader) newCursor(file *grid.Slabs) *cursor {
	// A reader that skips rows starts a scan in each, and never comes back to it.
	if n := len(r.cursors); n > 0 && !r.cursors[n-1].scan.Returns(r.cursors[n-1].file) {
		r.cursors[n-1].leaveShares()
	}
	if len(r.cursors) == maxCursors {
		r.cursors[0].close()
		r.cursors = slices.Delete(r.cursors, 0, 1)
	}
	s := &cursor{reader: r, array: r.array, file: file, scanned: new(scanned)}
	r.cursors = append(r.cursors, s)
	return s
}

func (s *cursor) advance(parts []grid.Part, read prefetch.Read, encoded bool) way {
	a := s.array
	s.lastRead.Store(int64(fetch.Uptime()))
	if a != s.reader.array {
		read = prefetch.NewRead(s.file, parts)
	}
	scan, plan := prefetch.Next(s.scan, s.file, read, s.room(encoded))
	if plan.Neighbours > maxNeighbours && a.wide != nil && !encoded {
		s.holdSpills()
		s.array, s.file, s.scan = a.wide, new(a.wide.slabs.Of(s.file.Region)), prefetch.Scan{Promised: scan.Promised}
		return s.advance(parts, read, encoded)
	}
	s.scan = scan
	s.updateShare(plan)
	s.updateSpills(plan)
	if plan.Passes > 1 && plan.Scanning {
		s.reader.array.advised.Do(func() { s.advise(plan) })
	}
	s.moveWindow(plan, encoded)
	return way{a, plan.Height, s.facts().Wish(s.share.Scans, 0)}
}

// room gathers the facts that a plan depends on.
func (s *cursor) room(encoded bool) prefetch.Room {
	a, e := s.array, s.array.engine
	room := prefetch.Room{
		Share: s.share, Cores: int64(e.cores), Remote: a.Remote, Far: s.facts().Offloads(s.share.Scans),
		Grain: a.grain.Load(), Passes: a.affordablePasses(), Limit: math.MaxInt64,
	}
	if s.use.File == nil {
		room.Share = prefetch.Share{Slab: e.room.slabs, Window: e.room.windows}
	}
	if s.grain > 0 {
		room.Grain = s.grain
	}
	if encoded { // and so small, and whole
		room.Grain, room.Slab = 0, math.MaxInt64
	}
	if _, later := a.queue.backlog(); later >= maxLater {
		room.Window = 0
	}
	// The LRU would push out everything else to keep what a scan of a larger array has
	// passed, and still lose it before the next. It would also touch and pin all of the
	// cache, which costs about as much as decoding.
	alone := s.scan.Promised // only scans of the whole array are compared
	if s.scan.Scanning() && s.file.Size == a.slabs.Size {
		start, end := s.scan.Range()
		alone, room.Limit = s.reader.array.ranges.update(s.scanned, start, end)
	}
	kept := e.cfg.CacheBytes
	if s.scan.Promised {
		kept, room.Limit = e.room.passing, math.MaxInt64
	}
	room.Sheds = alone && !a.Remote && s.file.Size > kept
	return room
}

// facts leaves to the CPU a promised read that it ends sooner than the GPU could help.
func (s *cursor) facts() route.Facts {
	f := s.array.facts()
	if s.scan.Promised && f.Brief(s.file.Touched) {
		f.Usable = false
	}
	return f
}

func (a *Array) affordablePasses() int64 {
	switch {
	case a.engine.cfg.Scratch == "":
		return math.MaxInt64
	case a.Remote:
		return 1
	case a.engine.gpu.Ready() && a.Meta.Codec.Plannable():
		return maxPasses
	}
	return min(max(minPasses, int64(a.engine.cores)/2), maxPasses)
}

func (s *cursor) updateShare(plan prefetch.Plan) {
	e, use := s.array.engine, plan.Holds
	if !plan.Scanning && plan.Passes == 1 || s.scan.Finished(s.file) {
		s.leaveShares()
		return
	}
	// A small slab weighs too little for the others to hear of each new one.
	if use.Reader, use.File = s.reader, s.file; s.file.Bytes <= e.room.slabs/maxCursors/maxCursors {
		use.Band, _ = s.scan.Range()
		use.Bytes = s.file.Bytes
	}
	if now := fetch.Uptime(); use != s.use || s.changes != e.shares.changes.Load() || now-s.sharedAt > idleAfter/4 {
		s.share, s.changes = e.shares.report(s, use, e.room)
		s.use, s.sharedAt = use, now
	}
}

func (s *cursor) leaveShares() {
	if s.use.File != nil {
		s.array.engine.shares.forget(s)
		s.use, s.share = prefetch.Use{}, prefetch.Share{}
	}
}

// updateSpills holds the spills of the slab that is being read, and of the one that the
// window ends in. One plan without them does not end them.
func (s *cursor) updateSpills(plan prefetch.Plan) {
	slabAt := func(off int64) int64 { return s.file.CellAt(off, 0).Chunk / s.array.slabs.Chunks }
	if plan.Spill {
		s.holdSpills(slabAt(plan.Holds.Band), slabAt(s.scan.Queued()-1))
	} else if s.spills != nil && !slices.Contains(s.spills, slabAt(plan.Holds.Band)) {
		s.holdSpills()
	}
}

func (s *cursor) holdSpills(slabs ...int64) {
	if !slices.Equal(slabs, s.spills) {
		s.array.spills.move(s.array, s.spills, slabs)
		s.spills = slabs
	}
}

func (s *cursor) advise(plan prefetch.Plan) {
	e, how := s.array.engine, "decoding each chunk once for each band"
	if plan.Passes > s.array.affordablePasses() {
		how = "passing them through the scratch directory"
	}
	need := max(s.share.Demand, plan.Holds.Bytes)
	e.cfg.Log.Warn("the chunks that sequential reads need at once exceed half the cache: "+how,
		"array", s.array.Path, "bands", plan.Passes, "avoid_with", fmt.Sprintf("--cache %dM", grid.CeilDiv(2*need, 1<<20)))
}

// moveWindow gives up what a scan has passed, and starts the loads ahead of it. Those wait
// behind urgent ones, and a reader that gets there first takes a load over.
func (s *cursor) moveWindow(plan prefetch.Plan, encoded bool) {
	if len(plan.Passed)+len(plan.Ahead) == 0 {
		return
	}
	a, since, facts, scans := s.array, s.reader.since.Load(), s.facts(), s.share.Scans
	_, end := s.scan.Range()
	before, moved := s.moved, make(chan struct{})
	s.moved = moved
	// Listing small chunks takes longer than serving them, so the reader does not wait for it.
	a.engine.loads.Go(func() {
		defer close(moved)
		if before != nil {
			<-before
		}
		a.engine.cache.Forget(a.batchOf(plan.Passed, false, since).keys...)
		s.reader.loadAhead(a, a.batchOf(plan.Ahead, encoded, since), &s.closed, func(i int) route.Wish {
			return facts.Wish(scans, max(plan.Ahead[i].Off-end, int64(i)*a.slabs.CellBytes(plan.Height)))
		})
	})
}

func (s *cursor) close() {
	s.closed.Store(true)
	s.dropGathered()
	s.holdSpills()
	s.leaveShares()
}
