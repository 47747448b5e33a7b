package writeback

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/zarrfs/zarrfs/internal/store"
)

const (
	// maxAttempts is how often a commit may lose the race for an object.
	maxAttempts = 200
	// maxCheckAge is how long one look at the metadata suffices for commits that were
	// asked for before it.
	maxCheckAge = 250 * time.Millisecond
	// minCommitCost bounds the number of commits of tiny objects.
	minCommitCost = 128 << 10
)

// urgency says whether a commit may leave an object that is only partly written.
type urgency bool

const (
	onlyIfWhole   urgency = false
	evenIfPartial urgency = true
)

// commit stores an object's unsaved bytes, having been asked to at a given time.
//
//  1. Wait for the object's previous commit, and for memory.
//  2. Encode the chunks that are complete.
//  3. Start noting which bytes are written from now on, then list the zeroed
//     ranges. A write that follows a range left off the list stays unsaved.
//  4. Read the stored object with its version, unless all of it is replaced. Leave
//     out the gaps that another writer's object has come to lie in.
//  5. Check that the array still stands, and has not grown into the padding.
//  6. Merge, and put if the version is unchanged. If not, go back to 4.
//  7. Tell the cache, retire the zeroed ranges, and then drop every byte that was
//     not written after step 3.
func (a *Array) commit(ctx context.Context, id int64, asked time.Time, u urgency) error {
	a.commits.RLock()
	defer a.commits.RUnlock()
	if err := a.checkLive(); err != nil {
		return err
	}
	o, err := a.lockObject(id)
	if err != nil {
		return err
	}
	defer a.unlockObject(o)

	chunks := a.claimChunks(o)
	defer func() {
		for _, c := range chunks {
			c.claim(-1)
		}
	}()
	cost, whole := a.commitCost(id, chunks)
	if !whole && u == onlyIfWhole {
		return nil
	}
	err = a.pool.withWork(ctx, cost, func() error { return a.save(ctx, id, chunks, asked) })
	if err != nil {
		return a.recordFailure(ctx, id, err, whole)
	}
	return nil
}

func (a *Array) lockObject(id int64) (*object, error) {
	a.mu.Lock()
	o, err := a.objectFor(id)
	if err != nil {
		a.mu.Unlock()
		return nil, err
	}
	o.commits++
	a.mu.Unlock()
	o.commit.Lock()
	return o, nil
}

func (a *Array) unlockObject(o *object) {
	o.commit.Unlock()
	a.mu.Lock()
	defer a.mu.Unlock()
	o.commits--
	a.pruneObject(o)
}

func (a *Array) claimChunks(o *object) []*chunk {
	a.mu.Lock()
	chunks := slices.Collect(maps.Values(o.chunks))
	a.mu.Unlock()
	for _, c := range chunks {
		c.claim(1)
	}
	return chunks
}

// commitCost estimates a commit's buffers, and reports whether the chunks
// replace the whole object.
func (a *Array) commitCost(object int64, chunks []*chunk) (cost int64, whole bool) {
	whole = len(chunks) == a.chunksIn(object)
	for _, c := range chunks {
		n, w := c.cost()
		cost, whole = cost+n, whole && w
	}
	if !whole {
		cost += a.bytesIn(a.meta.Objects.Bounds(object).Shape)
	}
	return max(cost, minCommitCost), whole
}

// cost is commitCost for one chunk.
func (c *chunk) cost() (cost int64, whole bool) {
	f := frameOf(c.array.meta.Chunks, c.id)
	size := c.array.bytesIn(f.stored)
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.written.count == 0 && c.sealed.hasSpilled():
		return c.sealed.size, true
	case c.written.count == 0:
		return 0, c.whole()
	case c.written.full() && !c.raw.hasSpilled() && !f.padded():
		return size, true // encoded where it lies
	}
	return 2 * size, c.whole()
}

// save is steps 2 to 7.
func (a *Array) save(ctx context.Context, id int64, chunks []*chunk, asked time.Time) error {
	err := a.inParallel(len(chunks), func(i int) error {
		_, err := chunks[i].seal()
		return err
	})
	if err != nil {
		return err
	}
	for _, c := range chunks {
		c.begin()
	}
	zeros := a.zerosFor(id, span{0, a.size})
	r := a.newRewrite(id, chunks, zeros)
	if len(r.edits) > 0 {
		err = r.store(ctx, asked)
		// Even a put that reports failure may have happened.
		a.base.Changed(id)
	}
	if err == nil {
		a.recordSuccess(id, r.unsaved, zeros)
	}
	for _, c := range chunks {
		c.end(err == nil)
	}
	return err
}

// store is steps 4 to 6.
func (r *rewrite) store(ctx context.Context, asked time.Time) error {
	for attempt := 1; ; attempt++ {
		start := time.Now()
		if oldest := start.Add(-maxCheckAge); asked.Before(oldest) {
			asked = oldest
		}
		err := r.attempt(ctx, asked)
		if !errors.Is(err, store.ErrChanged) {
			return err
		}
		if attempt == maxAttempts {
			return fmt.Errorf("%w, %d times in a row", err, attempt)
		}
		// Rivals take about as long as we do, so that is the unit that parts them.
		unit := min(time.Since(start), time.Second) + time.Microsecond
		select {
		case <-time.After(rand.N(unit * time.Duration(min(attempt, 8)))):
		case <-ctx.Done():
			return ctx.Err()
		}
		asked = start
	}
}

// inParallel calls f for each index below n, and returns the first failure.
func (a *Array) inParallel(n int, f func(i int) error) error {
	if n == 1 {
		return f(0)
	}
	var group errgroup.Group
	group.SetLimit(max(a.base.Encoder.Width(), 1))
	for i := range n {
		group.Go(func() error { return f(i) })
	}
	return group.Wait()
}
