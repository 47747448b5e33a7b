// Package writeback holds written bytes until they are encoded and stored.
//
// An array's bytes are, from the bottom up: what the store has, ranges that
// were zeroed (zeros.go), and the unsaved bytes of each chunk (chunk.go). A
// chunk that is wholly written is encoded in the background, and an object whose
// chunks all are is stored. Anything else waits for a Flush, in memory or in the
// scratch file, and is then merged with what the store has (commit.go).
//
// When the array takes another shape, its unsaved bytes move to a new Array, and
// when it is gone they are given away (retire.go).
//
// Invariants:
//   - A write never reads the store.
//   - Bytes stop being unsaved only after the store has them and the cache has
//     been told. A read copies unsaved bytes before it asks for stored ones. So
//     no read misses a finished write.
//   - A byte that a Flush has saved is never committed again, which could undo
//     another mount's later write.
//   - An object is stored only while its padding lies outside the array's shape in
//     the store too. That is then nobody's data, or an append's and kept (padding.go).
//   - Commits never wait for writers, and a writer that waits holds no lock.
//
// Lock order: Array.commits, object.commit, Pool.work, Array.encoders, chunk.mu
// (an old Array's before its successor's), Array.mu, and last the locks of the Pool,
// its budget, arena and slots.
package writeback

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/zarrfs/zarrfs/internal/stats"
)

// ErrOutdated means that the store no longer has the array with this shape, or that
// the Array has given up its data. Nothing was committed; the Array's owner knows
// where the data goes.
var ErrOutdated = errors.New("the array has changed")

var errClosed = errors.New("write-back has stopped")

const (
	// One part in workShare of the budget is for the buffers of commits, so that
	// they can run when writers have spent the rest.
	workShare = 4
	// minWork keeps commits concurrent under a tiny budget.
	minWork = 32 << 20
)

// Config sets up a Pool.
type Config struct {
	DirtyBytes int64  // memory budget
	Scratch    string // directory for what spills; "" for the system's temporary one
	Log        *slog.Logger
	Stats      *stats.Counters
	// AddressBytes, unless zero, is the most address space that a ulimit leaves it.
	AddressBytes int64
}

// Pool is the budget and the committers that all arrays of a mount share.
type Pool struct {
	log        *slog.Logger
	stats      *stats.Counters
	budget     *budget
	arena      *arena
	scratch    *slots
	unsaved    atomic.Int64
	dirtyBytes int64

	work      *semaphore.Weighted // bytes of commit buffers
	workLimit int64

	ctx     context.Context // of background commits
	stop    context.CancelFunc
	workers sync.WaitGroup

	mu     sync.Mutex
	arrays map[*Array]struct{} // those with anything unsaved
}

// NewPool returns an idle Pool.
func NewPool(cfg Config) *Pool {
	p := &Pool{
		dirtyBytes: cfg.DirtyBytes,
		log:        cmp.Or(cfg.Log, slog.New(slog.DiscardHandler)),
		stats:      cmp.Or(cfg.Stats, new(stats.Counters)),
		budget:     newBudget(max(cfg.DirtyBytes-cfg.DirtyBytes/workShare, 1)),
		workLimit:  max(cfg.DirtyBytes/workShare, minWork),
		arrays:     map[*Array]struct{}{},
	}
	p.arena = newArena(p.budget.limit + p.workLimit)
	p.arena.addresses = cfg.AddressBytes
	p.scratch = &slots{dir: cfg.Scratch, written: &p.stats.BytesSpilled}
	p.work = semaphore.NewWeighted(p.workLimit)
	p.ctx, p.stop = context.WithCancel(context.Background())
	return p
}

// Budget returns Config.DirtyBytes.
func (p *Pool) Budget() int64 { return p.dirtyBytes }

// DirtyBytes returns how much is unsaved, in memory and in scratch.
func (p *Pool) DirtyBytes() int64 { return p.unsaved.Load() }

// Close stops the committers and drops whatever is still unsaved.
func (p *Pool) Close() {
	p.stop()
	for _, a := range p.dirtyArrays() {
		a.Discard()
	}
	p.workers.Wait()
	p.arena.close()
}

// enlist makes an array known to Close, or fails if it is too late for that.
func (p *Pool) enlist(a *Array) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return errClosed
	}
	p.arrays[a] = struct{}{}
	return nil
}

func (p *Pool) delist(a *Array) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.arrays, a)
}

func (p *Pool) dirtyArrays() []*Array {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.arrays))
}

// withWork runs f once n bytes of commit buffers are free. Work that needs more
// than there is runs alone.
func (p *Pool) withWork(ctx context.Context, n int64, f func() error) error {
	n = min(n, p.workLimit)
	if err := p.work.Acquire(ctx, n); err != nil {
		return err
	}
	defer p.work.Release(n)
	return f()
}
