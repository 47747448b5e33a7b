package arrays

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/diskfile"
)

const (
	// maxDated is how many objects may be examined to date one file, and datingTime
	// how long that may take.
	maxDated   = 4096
	datingTime = 100 * time.Millisecond
	// datingShare is how many times its own cost an answer is used for. So the
	// several requests behind one stat share it, and a loop of opens pays a tenth.
	datingShare = 10
)

// times is what is known of when an array last changed.
type times struct {
	written atomic.Int64 // by this Store's user, in Unix nanoseconds
	writes  atomic.Int64 // counts those, each after its end
	expired atomic.Int64 // counts commits

	mu      sync.Mutex // held while the store is examined
	stored  time.Time  // zero if that cost too much
	until   time.Time
	commits int64 // as of stored

	// A time that a program has set stands until the data changes.
	set, setAt, setOver time.Time
}

func (t *times) noteWrite() {
	t.written.Store(time.Now().UnixNano())
	t.writes.Add(1)
}

func (t *times) expire() { t.expired.Add(1) }

// Written returns when the array was last written through this Store.
func (a *Array) Written() time.Time { return time.Unix(0, a.times.written.Load()) }

// Modified returns when any writer last changed the array, unless finding out
// would cost too much.
func (a *Array) Modified(ctx context.Context) (at time.Time, known bool) {
	t := &a.times
	t.mu.Lock()
	defer t.mu.Unlock()
	stored := a.lastStored(ctx)
	if !t.set.IsZero() && t.setOver.Equal(stored) && t.setAt.After(a.Written()) {
		return t.set, !stored.IsZero()
	}
	return Later(stored, a.Written()), !stored.IsZero()
}

// lastStored needs times.mu.
func (a *Array) lastStored(ctx context.Context) time.Time {
	t, began, commits := &a.times, time.Now(), a.times.expired.Load()
	if began.Before(t.until) && commits == t.commits {
		return t.stored
	}
	dated, ok := a.store.cfg.Catalog.Store().(store.Dated)
	a.mu.Lock()
	objects := a.current.Meta.Objects.Len()
	a.mu.Unlock()
	if !ok || objects > maxDated {
		return time.Time{}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), datingTime)
	defer cancel()
	// Nested keys have up to a few directories for each object.
	latest, _, err := dated.LastChange(ctx, a.Path, 4*maxDated)
	if err != nil {
		latest = time.Time{}
	}
	t.stored, t.commits, t.until = latest, commits, time.Now().Add(max(datingShare*time.Since(began), a.store.ttl()))
	return latest
}

// SetModified makes Modified give a time until the array's data changes.
func (a *Array) SetModified(ctx context.Context, at time.Time) {
	if v, err := a.latest(); err == nil {
		_ = v.Commit(ctx, 0, v.Meta.Size()) // It would count as a change. A close reports failures.
	}
	a.times.mu.Lock()
	a.times.set, a.times.setAt = at, time.Now()
	a.times.mu.Unlock()
	a.pinModified(ctx)
}

// pinModified ties a time that was set to what the store has now.
func (a *Array) pinModified(ctx context.Context) {
	t := &a.times
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.expire(); !t.set.IsZero() {
		t.setOver = a.lastStored(ctx)
	}
}

// Modified is Array.Modified for a file that shows some nodes' metadata and elements.
func (s *Store) Modified(ctx context.Context, nodes []*catalog.Node) (latest time.Time, known bool) {
	var objects int64
	for _, n := range nodes {
		if n != nil && n.Array != nil {
			if objects += n.Array.Objects.Len() + 1; objects > maxDated+1 {
				return latest, false
			}
		}
	}
	began := time.Now()
	for _, n := range nodes {
		if n == nil {
			continue
		}
		if latest = Later(latest, n.Modified); n.Array == nil {
			continue
		}
		a := s.arrayOf(n)
		a.times.mu.Lock()
		stored := a.lastStored(ctx)
		a.times.mu.Unlock()
		if stored.IsZero() || time.Since(began) > 2*datingTime {
			return latest, false
		}
		latest = Later(latest, Later(stored, a.Written()))
	}
	return latest, !latest.IsZero()
}

// LastChange is Modified for telling whether anything changes between two calls. It
// uses no earlier answer, and is zero if it is unknown or a change could leave it as it is.
func (s *Store) LastChange(ctx context.Context, nodes []*catalog.Node) time.Time {
	began := time.Now()
	for _, n := range nodes[:min(len(nodes), maxDated+2)] {
		if n != nil && n.Array != nil {
			s.arrayOf(n).times.expire()
		}
	}
	at, known := s.Modified(ctx, nodes)
	if !known || began.Before(at.Add(diskfile.Tick(at))) {
		return time.Time{}
	}
	return at
}

// Later returns the later of two times.
func Later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
