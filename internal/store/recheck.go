package store

import (
	"context"
	"sync"
	"time"
)

// Recheck lets concurrent callers share one request that tells whether something that
// they remember still holds. The zero value has never been checked.
type Recheck struct {
	mu      sync.Mutex
	passed  time.Time     // when the latest check that succeeded began
	running chan struct{} // closed when the check in progress ends
}

// Do returns nil once a check has succeeded that began less than lifetime before the
// call, or after it. Checks run one at a time. A failure is its caller's alone.
func (r *Recheck) Do(ctx context.Context, now func() time.Time, lifetime time.Duration, check func() error) (err error) {
	called := now()
	r.mu.Lock()
	for r.running != nil && !r.serves(called, lifetime) {
		running := r.running
		r.mu.Unlock()
		select {
		case <-running:
		case <-ctx.Done():
			return ctx.Err()
		}
		r.mu.Lock()
	}
	if r.serves(called, lifetime) {
		r.mu.Unlock()
		return nil
	}
	r.running = make(chan struct{})
	began, passed := now(), false
	r.mu.Unlock()
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if passed {
			r.passed = began
		}
		close(r.running)
		r.running = nil
	}()
	err = check()
	passed = err == nil
	return err
}

func (r *Recheck) serves(called time.Time, lifetime time.Duration) bool {
	return !r.passed.IsZero() && called.Sub(r.passed) < lifetime
}
