package writeback

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/errgroup"

	"github.com/zarrfs/zarrfs/internal/store"
)

const (
	// How many objects a Baseline examines. Either costs a small part of overwriting
	// them, which is what follows nearly every truncation.
	localExamined, remoteExamined = 4096, 256
	// fewExamined is how many it examines of an array that has more than that.
	fewExamined = 32
	// fineTick is the coarsest clock among file systems that have fractions of a second.
	fineTick = 10 * time.Millisecond
)

// Baseline is a moment in an array's life. It tells the objects that another writer
// has stored since from those that are as they were, or as we made them.
//
// It remembers what the store said of each object. In an array with too many, it
// goes by their times instead, which needs the store's clock to agree with ours.
type Baseline struct {
	at     time.Time
	remote bool

	mu     sync.Mutex
	before map[string]store.Info
	// own has the digest of each key and content that we have tried to store. Even a
	// put that fails may happen.
	own map[uint64]bool
}

// found is an object as the store has it now.
type found struct {
	key     string
	info    store.Info // with the version store.Absent if there is none
	loaded  bool
	content []byte
}

// Baseline returns the present moment, for the objects from an offset on. It waits
// until the store's clock can tell later writes from earlier ones.
func (a *Array) Baseline(ctx context.Context, off int64) (*Baseline, error) {
	m := &Baseline{remote: a.base.Store.Traits().Remote, before: map[string]store.Info{}, own: map[uint64]bool{}}
	all, err := a.examine(ctx, m, off)
	if err != nil {
		return nil, err
	}
	var latest time.Time
	fractions, whole := false, m.remote
	for _, info := range m.before {
		fractions = fractions || info.Modified.Nanosecond() != 0
		whole = whole || info.Version != store.Absent
		if info.Modified.After(latest) && !m.remote { // A server's versions need no help.
			latest = info.Modified
		}
	}
	if !all {
		latest = m.at
	}
	tick := fineTick
	if whole && !fractions {
		tick = time.Second
	}
	time.Sleep(min(tick, time.Until(latest.Add(tick))))
	return m, nil
}

// examine fills in a new Baseline while no commit runs, and reports whether it has
// seen every object.
func (a *Array) examine(ctx context.Context, m *Baseline, off int64) (all bool, err error) {
	a.commits.Lock()
	defer a.commits.Unlock()
	m.at = time.Now()
	objects, all := a.objectsFrom(off)
	a.forEach(objects, func(object int64) {
		// One that fails is left to go by its time, so that it can still be overwritten.
		if f, err := a.stat(ctx, a.keyOf(object)); err == nil {
			m.remember(f)
		}
	})
	a.mu.Lock()
	defer a.mu.Unlock()
	a.baselines = append(slices.DeleteFunc(a.baselines, func(p weak.Pointer[Baseline]) bool { return p.Value() == nil }), weak.Make(m))
	return all, a.checkLive()
}

// ChangedSince reports whether another writer is seen to have stored any of the
// first objects from an offset on.
func (a *Array) ChangedSince(ctx context.Context, m *Baseline, off int64) bool {
	var changed atomic.Bool
	objects, _ := a.objectsFrom(off)
	a.forEach(objects, func(object int64) {
		if changed.Load() {
			return
		}
		r := a.newRewrite(object, nil, nil)
		d := r.newAttempt()
		defer d.free()
		var err error
		if d.found, err = a.stat(ctx, r.key); err != nil || m.holds(d.found) {
			return
		}
		_ = a.pool.withWork(ctx, a.bytesIn(r.frame.stored), func() error { // Doubt is no change.
			if r.load(ctx, d) == nil && !m.holds(d.found) {
				changed.Store(true)
			}
			return nil
		})
	})
	return changed.Load()
}

// objectsFrom returns the objects from an offset on, or the first few.
func (a *Array) objectsFrom(off int64) (objects []int64, all bool) {
	limit, seen := localExamined, map[int64]bool{}
	if a.base.Store.Traits().Remote {
		limit = remoteExamined
	}
	for piece := range a.meta.Objects.Range(a.item, off, max(0, a.size-off)) {
		if !seen[piece.Chunk] {
			if seen[piece.Chunk] = true; len(objects) == limit {
				return objects[:fewExamined], false
			}
			objects = append(objects, piece.Chunk)
		}
	}
	return objects, true
}

func (a *Array) forEach(objects []int64, do func(object int64)) {
	var group errgroup.Group
	group.SetLimit(a.width())
	for _, object := range objects {
		group.Go(func() error { do(object); return nil })
	}
	_ = group.Wait()
}

func (a *Array) stat(ctx context.Context, key string) (found, error) {
	info, err := a.base.Store.Stat(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		return found{key: key, info: store.Info{Version: store.Absent}, loaded: true}, nil
	}
	return found{key: key, info: info}, err
}

func (a *Array) liveBaselines() (baselines []*Baseline) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, p := range a.baselines {
		if m := p.Value(); m != nil {
			baselines = append(baselines, m)
		}
	}
	return baselines
}

func (m *Baseline) remember(f found) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.before[f.key] = f.info
}

// holds reports whether no other writer has stored an object since the baseline. It
// can tell what we stored only by the content.
func (m *Baseline) holds(f found) bool {
	m.mu.Lock()
	was, known := m.before[f.key]
	m.mu.Unlock()
	// A directory may give one file several versions, while that is new.
	now := f.info
	if known && now.Modified.Equal(was.Modified) && now.Size == was.Size && (!m.remote || now.Version == was.Version) ||
		!known && !now.Modified.After(m.at) {
		return true
	}
	sum := digest(f.key, f.content)
	m.mu.Lock()
	defer m.mu.Unlock()
	return f.loaded && m.own[sum]
}

func (m *Baseline) addOwn(sum uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.own[sum] = true
}

func digest(key string, parts ...[]byte) uint64 {
	h := xxhash.NewWithSeed(xxhash.Sum64String(key))
	for _, p := range parts {
		_, _ = h.Write(p) // It never fails.
	}
	return h.Sum64()
}
