// Package arrays is the table of a store's open arrays: what each one is, whether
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
// Lock order: Array.writing, Reader.mu, Array.moving, the writeback package's locks
// other than its innermost, Array.looking, Array.mu, Table.mu.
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

var (
	errRemoved  = fmt.Errorf("%w: it is gone", ErrStale)
	errReplaced = fmt.Errorf("%w: its type, grid or codecs differ", ErrStale)
	errCutOff   = fmt.Errorf("%w: that part of it was cut off", ErrStale)
	errClosed   = errors.New("the store would not take them before the end")
)

// ErrDeleted is ErrStale for an array that this table's user has removed.
var ErrDeleted error = deletedError{}

type deletedError struct{}

func (deletedError) Error() string        { return "the array was deleted" }
func (deletedError) Is(target error) bool { return target == ErrStale }

// Config sets up a Table. The caller owns and closes what it passes.
type Config struct {
	Catalog *catalog.Catalog // serves no other Table
	Engine  *arrayio.Engine
	Writes  *writeback.Pool // nil if nothing is written
	Rescue  *rescue.Dir     // likewise
	Log     *slog.Logger
	Stats   *stats.Counters
}

// Table finds the one Array of each path. It is safe for concurrent use.
type Table struct {
	cfg Config

	mu sync.Mutex
	// byPath has an array for as long as anything else does: a Version, its unsaved
	// bytes, or recent. So there is never a second one, and nothing to release.
	byPath map[string]weak.Pointer[Array]
	recent *lru.Cache[string, *Array]
	ending map[*Array]bool // gone, but they still hold unsaved bytes
	lost   map[*keeper]string
}

// NewTable returns an empty Table.
func NewTable(cfg Config) *Table {
	cfg.Log, cfg.Stats = cmp.Or(cfg.Log, slog.New(slog.DiscardHandler)), cmp.Or(cfg.Stats, new(stats.Counters))
	recent, err := lru.New[string, *Array](maxIdle)
	if err != nil {
		panic(err) // The size is positive.
	}
	t := &Table{cfg: cfg, byPath: map[string]weak.Pointer[Array]{}, recent: recent, ending: map[*Array]bool{}, lost: map[*keeper]string{}}
	cfg.Catalog.Observe(func(path string, n *catalog.Node, asOf time.Time) {
		if a := t.find(path); a != nil {
			a.see(n, asOf)
		}
	})
	return t
}

// Get returns a readable node's array, under that node's shape.
func (t *Table) Get(ctx context.Context, n *catalog.Node) (*Version, error) {
	a := t.arrayOf(n)
	if v, _ := a.latest(); v != nil && v.Meta.SameLayout(n.Array) && slices.Equal(v.Meta.Shape, n.Array.Shape) {
		return v, nil
	}
	// The node or the array is out of date, and a look tells which.
	if _, err := a.Look(ctx); errors.Is(err, ErrStale) {
		a = t.arrayOf(n)
	} else if err != nil {
		return nil, err
	}
	return a.under(n.Array)
}

func (t *Table) find(path string) *Array {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byPath[path].Value()
}

func (t *Table) arrayOf(n *catalog.Node) *Array {
	t.mu.Lock()
	defer t.mu.Unlock()
	a := t.byPath[n.Path].Value()
	if a == nil {
		a = t.newArray(n)
		t.insert(a)
	}
	t.recent.Add(n.Path, a)
	return a
}

// insert needs t.mu.
func (t *Table) insert(a *Array) {
	t.byPath[a.Path] = weak.Make(a)
	t.recent.Add(a.Path, a)
	runtime.AddCleanup(a, forgetPath, cleanup{weak.Make(t), a.Path})
}

// cleanup must not lead to the table, which leads to its arrays.
type cleanup struct {
	table weak.Pointer[Table]
	path  string
}

func forgetPath(c cleanup) {
	if t := c.table.Value(); t != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.byPath[c.path].Value() == nil {
			delete(t.byPath, c.path)
		}
	}
}

// remove needs t.mu.
func (t *Table) remove(a *Array) {
	if t.byPath[a.Path].Value() == a {
		delete(t.byPath, a.Path)
		t.recent.Remove(a.Path)
	}
}

// all includes the arrays that are ending.
func (t *Table) all() (arrays []*Array) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.byPath {
		if a := p.Value(); a != nil {
			arrays = append(arrays, a)
		}
	}
	for a := range t.ending {
		arrays = append(arrays, a)
	}
	return arrays
}

// Delete removes the array at a path from the store, with its unsaved bytes.
func (t *Table) Delete(ctx context.Context, path string) error {
	if a := t.find(path); a != nil {
		a.drop()
	}
	return t.cfg.Catalog.Delete(ctx, path)
}
