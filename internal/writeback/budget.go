package writeback

import (
	"container/list"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zarrfs/zarrfs/internal/grid"
)

const (
	// A writer over the budget waits, rather than spill, while commits are about
	// to free one part in drainShare of it.
	drainShare = 8
	// minOverhead is the bookkeeping that is tolerated under any budget.
	minOverhead = 16 << 20
)

// usage is what a chunk costs.
type usage struct {
	pages    int64 // bytes of data in memory
	overhead int64 // bytes of masks and records, which cannot spill
	busy     bool  // it is on its way to the store or the encoder
}

func (u usage) total() int64 { return u.pages + u.overhead }

func (u usage) draining() int64 {
	if u.busy {
		return u.total()
	}
	return 0
}

// budget decides when writers wait and what spills. A writer is admitted while
// there is any room and is charged afterwards, so each can exceed the limit by
// its write to one chunk, and no write is too large to proceed.
type budget struct {
	limit int64
	used  atomic.Int64 // changes under mu

	mu       sync.Mutex
	changed  sync.Cond
	overhead int64
	draining int64
	// resting lists the chunks that could spill, by how long they have had pages.
	// In a sequential write the first has the widest band.
	resting list.List
}

func newBudget(limit int64) *budget {
	b := &budget{limit: limit}
	b.changed.L = &b.mu
	return b
}

func (b *budget) spent() bool { return b.used.Load() >= b.limit }

// charge replaces a locked chunk's usage.
func (b *budget) charge(c *chunk, now usage) {
	was := c.usage
	if now == was {
		return
	}
	c.usage = now
	c.array.overhead.Add(now.overhead - was.overhead)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used.Add(now.total() - was.total())
	b.overhead += now.overhead - was.overhead
	b.draining += now.draining() - was.draining()
	switch rests := now.pages > 0 && !now.busy; {
	case rests && c.place == nil:
		c.place = b.resting.PushBack(c)
	case !rests && c.place != nil:
		b.resting.Remove(c.place)
		c.place = nil
	}
	if now.total() < was.total() || now.draining() < was.draining() {
		b.changed.Broadcast()
	}
}

// step is one turn of a writer that is over the budget. It waits for commits if
// that is the best course, and otherwise names a chunk to spill. It returns
// false if nothing can be freed.
func (b *budget) step(canSpill bool) (victim *chunk, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	canSpill = canSpill && b.resting.Len() > 0
	switch {
	case !b.spent():
		return nil, true
	case b.draining > b.limit/drainShare, b.draining > 0 && !canSpill:
		b.changed.Wait()
		return nil, true
	case canSpill:
		oldest := b.resting.Front()
		b.resting.MoveToBack(oldest)
		return oldest.Value.(*chunk), true
	}
	return nil, false
}

// crowded reports whether bookkeeping leaves too little of the budget for data.
func (b *budget) crowded() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.overhead > max(b.limit/2, minOverhead)
}

// admit returns once there is room for a write, or with the reason why there
// will be none.
func (a *Array) admit() error {
	b := a.pool.budget
	if !b.spent() {
		return nil
	}
	if b.crowded() {
		if err := a.thinOut(); err != nil {
			return err
		}
	}
	var spillErr error
	for b.spent() {
		if err := a.retryRefused(); err != nil {
			return err
		}
		victim, ok := b.step(spillErr == nil)
		if !ok {
			return spillErr
		}
		if victim != nil {
			spillErr = victim.evict()
		}
	}
	return nil
}

// thinOut commits the array that has the most bookkeeping. Spilling cannot free
// that, so only here are partial chunks committed for the sake of memory. Another
// array's trouble is never this writer's: it is passed over once it has failed.
func (a *Array) thinOut() error {
	largest := a
	for _, other := range a.pool.dirtyArrays() {
		_, failure := other.Unsaved()
		_, outdated := other.check(a.pool.ctx, time.Time{})
		if failure == nil && outdated == nil && other.overhead.Load() > largest.overhead.Load() {
			largest = other
		}
	}
	if err := largest.commitAll(a.pool.ctx, largest.selection(0, largest.size), time.Now()); largest == a {
		return err
	}
	return nil
}

// retryRefused fails while the store refuses whole objects. Without it a writer
// would learn of a full disk only after moving the rest of the array to scratch.
func (a *Array) retryRefused() error {
	if a.refusal() == nil {
		return nil
	}
	_ = a.commitAll(a.pool.ctx, a.selection(0, 0), time.Now()) // other failures are for Flush to report
	return a.refusal()
}

// advisedBudget holds a slab, and half as much again for the commits' share and
// the next slab's start.
func (l *layout) advisedBudget() int64 {
	slabs := grid.NewSlabs(l.meta.Objects, l.item)
	return slabs.Height * slabs.RowBytes / 2 * 3
}

// noteSpill says, once, how to avoid spilling.
func (a *Array) noteSpill() {
	a.spillNoted.Do(func() {
		a.pool.log.Warn("--dirty exceeded: unsaved data is spilling to the scratch directory", "array", a.base.Path,
			"advice", fmt.Sprintf("one front-to-back writer of this array needs --dirty %dM; writers add up", a.advisedBudget()>>20+1))
	})
}
