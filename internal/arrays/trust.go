package arrays

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/zarrfs/zarrfs/internal/store"
)

const (
	// maxCompared local objects are asked for their versions at an open, within comparingTime.
	maxCompared   = 128
	comparingTime = 5 * time.Millisecond
)

// SettlingTime is for how long after a change an object could change and change back under
// one version. Tests change it.
var SettlingTime = 3 * time.Second

// trust is the span of time in which the store's answers about one Version's chunks are
// taken as current. It lasts for the catalog's TTL, and so by default for one open.
type trust struct {
	mu     sync.Mutex
	began  time.Time // zero once it is given up
	clock  int64     // the cache's, at a time after began
	stored uint64    // stands for the objects as they were before clock
}

// Edition stands for an array's elements. If a later one is equal, what a Reader made
// after the earlier one has read may still be shown.
type Edition struct {
	stored  uint64
	written int64
	shape   int
}

func (s *Store) ttl() time.Duration { return s.cfg.Catalog.TTL }

// Recent is Look with an answer that may be as old as the TTL.
func (a *Array) Recent(ctx context.Context) (*Version, error) {
	if err := a.confirm(ctx, time.Now().Add(-a.store.ttl())); err != nil {
		return nil, err
	}
	return a.latest()
}

// Edition returns the array's present one. Where telling would cost too much, it is
// unlike any from before the TTL.
func (v *Version) Edition(ctx context.Context) Edition {
	written := v.times.writes.Load()
	now, err := v.latest()
	if err != nil {
		return Edition{stored: rand.Uint64()}
	}
	_, stored := now.trusted(func() uint64 { return now.sumVersions(ctx) })
	return Edition{stored, written, now.number}
}

// since returns the time, by the cache's clock, as of which a new read must be current.
func (v *Version) since() int64 {
	clock, _ := v.trusted(rand.Uint64)
	return clock
}

func (v *Version) trusted(identify func() uint64) (clock int64, stored uint64) {
	t, began := &v.trust, time.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.began.IsZero() || began.Sub(t.began) >= v.store.ttl() {
		t.mu.Unlock()
		stored = identify()
		t.mu.Lock()
		t.began, t.clock, t.stored = began, v.stored.Tick(), stored
	}
	return t.clock, t.stored
}

// Distrust makes the next open or Renew ask the store, whatever the TTL.
func (a *Array) Distrust() {
	if now, err := a.latest(); err == nil {
		now.trust.mu.Lock()
		defer now.trust.mu.Unlock()
		now.trust.began = time.Time{}
	}
}

// sumVersions returns a number that is the same only while every object is. An absent one
// has no version that would tell whether it has come and gone.
func (v *Version) sumVersions(ctx context.Context) uint64 {
	s, began, sum := v.stored.Store, time.Now(), xxhash.New()
	if s.Traits().Remote || v.Meta.Objects.Len() > maxCompared {
		return rand.Uint64()
	}
	for object := range v.Meta.Objects.Len() {
		info, err := s.Stat(ctx, store.Join(v.Path, v.Meta.Key(object)))
		if err != nil || info.Version == store.Any || time.Since(info.Modified) < SettlingTime || time.Since(began) > comparingTime {
			return rand.Uint64()
		}
		_, _ = sum.WriteString(string(info.Version) + "\x00") // It never fails.
	}
	return sum.Sum64()
}
