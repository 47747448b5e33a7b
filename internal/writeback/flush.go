package writeback

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// maxFailures is how many commits the store may fail before a Flush gives up on
// the rest. Each can take as long as the store's retries.
const maxFailures = 32

// Flush makes everything written before it durable. After a failure the data
// stays unsaved, and every later Flush tries again.
func (a *Array) Flush(ctx context.Context) error { return a.FlushRange(ctx, 0, a.size) }

// FlushRange is Flush for what was written to n bytes at off, and for whatever
// failed before. It leaves other writers' half-written chunks to be completed.
func (a *Array) FlushRange(ctx context.Context, off, n int64) error {
	if err := a.checkRange(off, n); err != nil {
		return err
	}
	err := a.commitAll(ctx, a.selection(off, n), time.Now())
	err = cmp.Or(err, a.sync(ctx))
	return cmp.Or(a.checkLive(), err)
}

// selection is what a Flush must commit.
type selection struct {
	objects []int64
	zeros   []*zeroed
}

// selection puts objects that failed before last, so that they cannot use up
// maxFailures ahead of the others.
func (a *Array) selection(off, n int64) (s selection) {
	a.mu.Lock()
	s.objects = slices.Collect(maps.Keys(a.objects))
	s.zeros = slices.Clone(a.zeros)
	failed := maps.Clone(a.failed)
	a.mu.Unlock()

	s.objects = slices.DeleteFunc(s.objects, func(id int64) bool {
		_, again := failed[id]
		return again || !a.reaches(a.meta.Objects.Clipped(id), span{off, off + n})
	})
	slices.Sort(s.objects)
	s.objects = append(s.objects, slices.Sorted(maps.Keys(failed))...)
	s.zeros = slices.DeleteFunc(s.zeros, func(z *zeroed) bool { return max(z.lo, off) >= min(z.hi, off+n) })
	return s
}

// commitAll returns the first failure.
func (a *Array) commitAll(ctx context.Context, s selection, asked time.Time) error {
	var group errgroup.Group
	var failures atomic.Int64
	group.SetLimit(a.width())
	started := set{size: a.meta.Objects.Len()}
	start := func(object int64) bool {
		if !started.overlaps(object, object+1) {
			started.add(object, object+1)
			group.Go(func() error {
				err := a.commit(ctx, object, asked, evenIfPartial)
				if err != nil && !errors.Is(err, errDamaged) {
					failures.Add(1)
				}
				return err
			})
		}
		return failures.Load() < maxFailures
	}
	if !slices.ContainsFunc(s.objects, func(object int64) bool { return !start(object) }) {
		a.eachZeroed(ctx, s.zeros, start)
	}
	if err := group.Wait(); err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.dropZeros(func(z *zeroed) bool { return slices.Contains(s.zeros, z) })
	return nil
}

// sync makes finished commits durable, unless they already are.
func (a *Array) sync(ctx context.Context) error {
	a.mu.Lock()
	wanted := a.committed
	a.mu.Unlock()

	a.syncing.Lock()
	defer a.syncing.Unlock()
	a.mu.Lock()
	committed, synced := a.committed, a.synced
	a.mu.Unlock()
	if synced >= wanted {
		return nil
	}
	err := a.base.Store.Sync(ctx)
	if err != nil {
		err = fmt.Errorf("array %q: making writes durable: %w", a.base.Path, err)
		a.report(err)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.syncErr = err; err == nil {
		a.synced = committed
	}
	return err
}
