// Package arrays is an open store, and the table of its arrays: what each one is, whether
// it still stands, and its one set of unsaved bytes.
//
// An array is its path and its layout. Its shape is versioned state: a Version
// shows the array under one shape, and all Versions share its cache and its
// unsaved bytes. Whatever the catalog finds in the store, for whichever caller,
// passes through Array.see, which alone decides what has become of the array.
//
// Invariants:
//   - Bytes from the store are served only once a look that began after they came
//     has found the array standing. So what was removed or cut off is an error,
//     never fill values or another array's bytes.
//   - An array that is seen to be gone is gone for good, and what was cut off stays
//     so for the Versions that had it, whatever comes to lie there later. Unsaved
//     bytes of either go to the rescue directory, and never to the store.
//
// An append (append.go) has unsaved bytes of its own, which no Version shows.
//
// Lock order: Array.appending, Array.writing, Reader.mu, Array.moving, the writeback
// package's locks other than its innermost, Array.looking, Array.mu, Store.mu.
package arrays

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"sync"
	"time"
	"weak"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/rescue"
	"github.com/zarrfs/zarrfs/internal/stats"
	"github.com/zarrfs/zarrfs/internal/writeback"
)

// maxIdle is how many arrays that are not in use keep their cached chunks.
const maxIdle = 1 << 16

// ErrStale means that an array, or the part of it in question, is no more.
var ErrStale = errors.New("the array was changed by another program")

// ErrUnwritable means that an array's values could not be stored faithfully.
var ErrUnwritable = errors.New("the array is read-only")

var (
	errRemoved  = fmt.Errorf("%w: it is gone", ErrStale)
	errReplaced = fmt.Errorf("%w: its type, grid or codecs differ", ErrStale)
	errCutOff   = fmt.Errorf("%w: that part of it was cut off", ErrStale)
	errClosed   = errors.New("the store would not take them before the end")
)

// ErrDeleted is ErrStale for an array that this Store's user has removed.
var ErrDeleted error = deletedError{}

type deletedError struct{}

func (deletedError) Error() string        { return "the array was deleted" }
func (deletedError) Is(target error) bool { return target == ErrStale }

// Config sets up a Store. The caller owns and closes what it passes.
type Config struct {
	Catalog *catalog.Catalog // serves no other Store
	Engine  *arrayio.Engine
	Writes  *writeback.Pool // nil if nothing is written
	Scratch string          // a directory, or "" for the system's temporary one
	// AllowLossy permits writing arrays whose filters alter values.
	AllowLossy bool
	// SingleWriter means that nothing else writes to the store.
	SingleWriter bool

	Log   *slog.Logger
	Stats *stats.Counters
}

// Store finds the one Array of each path. It is safe for concurrent use.
type Store struct {
	cfg      Config
	rescue   *rescue.Dir
	location string
	life     life

	mu sync.Mutex
	// byPath has an array for as long as anything else does: a Version, its unsaved
	// bytes, or recent. So there is never a second one, and nothing to release.
	byPath map[string]weak.Pointer[Array]
	recent *lru.Cache[string, *Array]
	ending map[*Array]bool // gone, but they still hold unsaved bytes
	lost   map[any]string  // by a *rescued or an *Append
}

// New returns a Store over layers that the caller owns.
func New(cfg Config) *Store {
	cfg.Log, cfg.Stats = cmp.Or(cfg.Log, slog.New(slog.DiscardHandler)), cmp.Or(cfg.Stats, new(stats.Counters))
	recent, err := lru.New[string, *Array](maxIdle)
	if err != nil {
		panic(err) // The size is positive.
	}
	s := &Store{cfg: cfg, rescue: rescue.New(cfg.Scratch, cfg.Catalog.Store().String()),
		byPath: map[string]weak.Pointer[Array]{}, recent: recent, ending: map[*Array]bool{}, lost: map[any]string{}}
	cfg.Catalog.Observe(func(path string, n *catalog.Node, asOf time.Time) {
		if a := s.find(path); a != nil {
			a.see(n, asOf)
		}
	})
	return s
}

// Config returns what the Store was set up with.
func (s *Store) Config() Config { return s.cfg }

// Catalog returns the store's hierarchy.
func (s *Store) Catalog() *catalog.Catalog { return s.cfg.Catalog }

// Rescue returns where the bytes go that the store does not get.
func (s *Store) Rescue() *rescue.Dir { return s.rescue }

// Log is never nil.
func (s *Store) Log() *slog.Logger { return s.cfg.Log }

// Stats is never nil.
func (s *Store) Stats() *stats.Counters { return s.cfg.Stats }

// Writable reports whether the Store was opened for writing.
func (s *Store) Writable() bool { return s.cfg.Writes != nil }

// Get returns a readable node's array, under that node's shape.
func (s *Store) Get(ctx context.Context, n *catalog.Node) (*Version, error) {
	a := s.arrayOf(n)
	if v, _ := a.latest(); v != nil && v.Meta.SameLayout(n.Array) && slices.Equal(v.Meta.Shape, n.Array.Shape) {
		return v, nil
	}
	// The node or the array is out of date, and a look tells which.
	if _, err := a.Look(ctx); errors.Is(err, ErrStale) {
		a = s.arrayOf(n)
	} else if err != nil {
		return nil, err
	}
	return a.under(n.Array)
}

func (s *Store) find(path string) *Array {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byPath[path].Value()
}

func (s *Store) arrayOf(n *catalog.Node) *Array {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.byPath[n.Path].Value()
	if a == nil {
		a = s.newArray(n)
		s.insert(a)
	}
	s.recent.Add(n.Path, a)
	return a
}

// insert needs s.mu.
func (s *Store) insert(a *Array) {
	s.byPath[a.Path] = weak.Make(a)
	s.recent.Add(a.Path, a)
	runtime.AddCleanup(a, forgetPath, cleanup{weak.Make(s), a.Path})
}

// cleanup must not lead to the Store, which leads to its arrays.
type cleanup struct {
	store weak.Pointer[Store]
	path  string
}

func forgetPath(c cleanup) {
	if s := c.store.Value(); s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.byPath[c.path].Value() == nil {
			delete(s.byPath, c.path)
		}
	}
}

// remove needs s.mu.
func (s *Store) remove(a *Array) {
	if s.byPath[a.Path].Value() == a {
		delete(s.byPath, a.Path)
		s.recent.Remove(a.Path)
	}
}

// all includes the arrays that are ending.
func (s *Store) all() (arrays []*Array) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.byPath {
		if a := p.Value(); a != nil {
			arrays = append(arrays, a)
		}
	}
	for a := range s.ending {
		arrays = append(arrays, a)
	}
	return arrays
}

// Delete removes the array at a path from the store, with its unsaved bytes.
func (s *Store) Delete(ctx context.Context, path string) error {
	if a := s.find(path); a != nil {
		a.drop()
	}
	return s.cfg.Catalog.Delete(ctx, path)
}
