package copier

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/zarrfs/zarrfs/internal/panics"
)

// limiter shares out a size. No share is too large to be had, or so small that more than
// a number are held.
type limiter struct {
	shares      *semaphore.Weighted
	size, least int64
}

func newLimiter(size, holders int64) *limiter {
	size = max(size, holders)
	return &limiter{semaphore.NewWeighted(size), size, size / holders}
}

// crew runs tasks until one fails.
type crew struct {
	ctx  context.Context
	fail context.CancelCauseFunc
	all  sync.WaitGroup
	mu   sync.Mutex // for the tasks' own use
}

func newCrew(ctx context.Context) *crew {
	c := new(crew)
	c.ctx, c.fail = context.WithCancelCause(ctx)
	return c
}

func (c *crew) failed() bool { return c.ctx.Err() != nil }

// take waits for a share, and returns what gives it back. That is nil after a failure.
func (c *crew) take(l *limiter, n int64) (give func()) {
	n = min(max(n, l.least), l.size)
	if l.shares.Acquire(c.ctx, n) != nil {
		return nil
	}
	return func() { l.shares.Release(n) }
}

// start waits for a share of a limiter, and runs a task with it. It reports whether it did.
// Whoever has waited for the group finds the task's failure in the crew. Both may be nil.
func (c *crew) start(group *sync.WaitGroup, l *limiter, n int64, task func() error) bool {
	give := func() {}
	if l != nil {
		if give = c.take(l, n); give == nil {
			return false
		}
	}
	if group != nil {
		group.Add(1)
	}
	c.all.Go(func() {
		if err := panics.Run(task); err != nil {
			c.fail(err)
		}
		if give(); group != nil {
			group.Done()
		}
	})
	return true
}

// wait returns the first failure, once all tasks have ended.
func (c *crew) wait() error {
	c.all.Wait()
	defer c.fail(nil)
	return context.Cause(c.ctx)
}

// each runs a task for every item, a limited number at once.
func each[T any](ctx context.Context, items []T, task func(context.Context, T) error) error {
	c, l := newCrew(ctx), newLimiter(0, requests)
	for _, item := range items {
		if !c.start(nil, l, 1, func() error { return task(c.ctx, item) }) {
			break
		}
	}
	return c.wait()
}
