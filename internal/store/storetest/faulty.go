package storetest

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/zarrfs/zarrfs/internal/store"
)

// The operations that a Faulty store reports to its hook and counts.
const (
	OpGet          = "Get"
	OpStat         = "Stat"
	OpList         = "List"
	OpPut          = "Put"
	OpDelete       = "Delete"
	OpDeletePrefix = "DeletePrefix"
	OpLastChange   = "LastChange"
	OpSync         = "Sync"
)

// Faulty wraps a store to count its calls and make them fail or wait.
// &Faulty{Store: s} is ready to use.
type Faulty struct {
	store.Store

	mu    sync.Mutex
	hook  func(op, key string) error
	calls map[string]int
}

// SetHook sets, or with nil removes, a function that runs before every
// operation, on the caller's goroutine and with no lock held. If it returns an
// error, so does the operation, which then has no effect.
func (f *Faulty) SetHook(hook func(op, key string) error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hook = hook
}

// Inject sets a hook that must fail at least one operation before the test ends.
func (f *Faulty) Inject(t testing.TB, hook func(op, key string) error) {
	t.Helper()
	happened := Expect(t, "the store's injected failure")
	f.SetHook(func(op, key string) error {
		err := hook(op, key)
		if err != nil {
			happened()
		}
		return err
	})
}

// Expect fails the test unless the function that it returns is called before the
// test ends. A test of surviving a fault proves nothing if the fault never comes.
func Expect(t testing.TB, what string) (happened func()) {
	t.Helper()
	var seen atomic.Bool
	t.Cleanup(func() {
		if !seen.Load() && !t.Failed() && !t.Skipped() {
			t.Errorf("%s never happened", what)
		}
	})
	return func() { seen.Store(true) }
}

// Calls returns how often an operation has been attempted.
func (f *Faulty) Calls(op string) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.calls[op]
}

func (f *Faulty) before(op, key string) error {
	f.mu.Lock()
	if f.calls == nil {
		f.calls = map[string]int{}
	}
	f.calls[op]++
	hook := f.hook
	f.mu.Unlock()
	if hook == nil {
		return nil
	}
	return hook(op, key)
}

// Get implements store.Store.
func (f *Faulty) Get(ctx context.Context, key string, r store.Request) ([]byte, store.Info, error) {
	if err := f.before(OpGet, key); err != nil {
		return nil, store.Info{}, err
	}
	return f.Store.Get(ctx, key, r)
}

// Stat implements store.Store.
func (f *Faulty) Stat(ctx context.Context, key string) (store.Info, error) {
	if err := f.before(OpStat, key); err != nil {
		return store.Info{}, err
	}
	return f.Store.Stat(ctx, key)
}

// List implements store.Store.
func (f *Faulty) List(ctx context.Context, prefix string) ([]store.Entry, error) {
	if err := f.before(OpList, prefix); err != nil {
		return nil, err
	}
	return f.Store.List(ctx, prefix)
}

// Put implements store.Store.
func (f *Faulty) Put(ctx context.Context, key string, ifVersion store.Version, parts ...[]byte) (store.Version, error) {
	if err := f.before(OpPut, key); err != nil {
		return store.Any, err
	}
	return f.Store.Put(ctx, key, ifVersion, parts...)
}

// Delete implements store.Store.
func (f *Faulty) Delete(ctx context.Context, key string, ifVersion store.Version) error {
	if err := f.before(OpDelete, key); err != nil {
		return err
	}
	return f.Store.Delete(ctx, key, ifVersion)
}

// DeletePrefix implements store.Store.
func (f *Faulty) DeletePrefix(ctx context.Context, prefix string) error {
	if err := f.before(OpDeletePrefix, prefix); err != nil {
		return err
	}
	return f.Store.DeletePrefix(ctx, prefix)
}

// Sync implements store.Store.
func (f *Faulty) Sync(ctx context.Context) error {
	if err := f.before(OpSync, ""); err != nil {
		return err
	}
	return f.Store.Sync(ctx)
}

// LastChange implements store.Dated.
func (f *Faulty) LastChange(ctx context.Context, prefix string, limit int) (time.Time, int, error) {
	dated, ok := f.Store.(store.Dated)
	if !ok {
		return time.Time{}, 0, errors.ErrUnsupported
	}
	if err := f.before(OpLastChange, prefix); err != nil {
		return time.Time{}, 0, err
	}
	return dated.LastChange(ctx, prefix, limit)
}
