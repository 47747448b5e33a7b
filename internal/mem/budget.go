package mem

import (
	"context"

	"golang.org/x/sync/semaphore"
)

// Budget limits the bytes that concurrent work holds. A request for more than
// all of it is granted alone.
type Budget struct {
	size int64
	sem  *semaphore.Weighted
}

// NewBudget returns a Budget of at least one.
func NewBudget(size int64) Budget {
	size = max(size, 1)
	return Budget{size, semaphore.NewWeighted(size)}
}

// Size returns all of it.
func (b Budget) Size() int64 { return b.size }

// Take returns the amount to give back.
func (b Budget) Take(ctx context.Context, n int64) (int64, error) {
	n = min(n, b.size)
	if err := b.sem.Acquire(ctx, n); err != nil {
		return 0, err
	}
	return n, nil
}

// Try takes n if that needs no wait.
func (b Budget) Try(n int64) bool { return b.sem.TryAcquire(n) }

// Give ends a Take or a Try.
func (b Budget) Give(n int64) {
	if n > 0 {
		b.sem.Release(n)
	}
}
