package arrays

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/resize"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/writeback"
)

// Metadata that does not parse may be half rewritten, and gets this long to become whole.
const (
	rewriteTries = 5
	rewritePause = 20 * time.Millisecond
)

// Array is one array, from when it is first met until it is seen to be gone.
type Array struct {
	Path  string
	store *Store

	writing sync.RWMutex // shared by writes, so that they can be waited for
	moving  sync.Mutex   // held while unsaved is given away
	looking chan struct{}

	appending chan struct{} // held by an Append that has, or waits for, the turn

	mu      sync.Mutex
	summary metadata.Summary // of the latest metadata that it was seen to have
	current *Version
	cuts    [][]int64 // each shape that was shorter along some axis than the one before
	ended   error     // why it is gone
	drafted bool      // the store has no metadata for it yet
	stood   time.Time // when the latest look began that found it standing
	doubted time.Time // and the latest that could not tell,
	doubt   error     // for this reason

	unsaved   *writeback.Array // nil until it is first written
	unsavedAs *Version         // whose shape that has
	lostUpTo  int              // the latest Version that had unsaved bytes cut off

	times times
	boxes atomic.Int64 // counts calls of SaveBox
}

// Version is an array under one shape. Offsets count C-order bytes of that shape,
// and an element keeps its coordinates when the array takes another.
type Version struct {
	*Array
	Meta *metadata.Array
	// Files is for the Store's user, to keep what lasts as long as the Version.
	Files sync.Map

	number int            // from 1, in order of appearance
	stored *arrayio.Array // nil if it never was the current one

	refused rescued // see Keep
	trust   trust

	// Guarded by Array.mu.
	kept    []int64 // the part of the shape that no cut has reached
	nextCut int     // the first that kept does not allow for
}

func (s *Store) newArray(n *catalog.Node) *Array {
	a := &Array{Path: n.Path, store: s, summary: n.Summary, looking: make(chan struct{}, 1), appending: make(chan struct{}, 1)}
	a.current = &Version{Array: a, Meta: n.Array, number: 1, kept: n.Array.Shape}
	a.current.stored = s.cfg.Engine.Open(s.cfg.Catalog.Store(), n.Path, n.Array)
	return a
}

// Name is how messages name the array.
func (a *Array) Name() string {
	return store.Join(metadata.Parent(a.Path), (&catalog.Node{Path: a.Path, IsArray: true}).Name())
}

// Ended returns why the array is known to be gone, or nil. It asks no store.
func (a *Array) Ended() error {
	_, err := a.latest()
	return err
}

func (a *Array) latest() (*Version, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.ended != nil {
		return nil, a.ended
	}
	return a.current, nil
}

// see takes what a look that began at some time found at the array's path.
func (a *Array) see(n *catalog.Node, asOf time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case a.ended != nil || a.drafted || !asOf.After(a.stood):
	case n != nil && n.Err != nil && !namesAnother(n.Summary, a.summary):
		a.doubted, a.doubt = asOf, unreadableError{n.Err}
	case n == nil || !n.IsArray:
		a.end(errRemoved)
	case n.Array == nil || !a.current.Meta.SameLayout(n.Array):
		a.end(errReplaced)
	default:
		if a.summary, a.stood = n.Summary, asOf; !slices.Equal(n.Array.Shape, a.current.Meta.Shape) {
			a.reshape(n.Array)
		}
	}
}

// namesAnother reports whether what could be read of some metadata already shows
// that it is not the same array's.
func namesAnother(partial, own metadata.Summary) bool {
	return partial.Shape != nil &&
		!reflect.DeepEqual([]any{partial.DType, partial.Chunks, partial.Codecs}, []any{own.DType, own.Chunks, own.Codecs})
}

// unreadableError is metadata that says nothing of any array.
type unreadableError struct{ error }

// reshape needs a.mu. The unsaved bytes follow when they are next needed.
func (a *Array) reshape(meta *metadata.Array) {
	old := a.current
	if !slices.Equal(resize.Smaller(old.Meta.Shape, meta.Shape), old.Meta.Shape) {
		a.cuts = append(a.cuts, meta.Shape)
	}
	a.current = &Version{
		Array: a, Meta: meta, number: old.number + 1, stored: old.stored.Reshaped(meta), kept: meta.Shape, nextCut: len(a.cuts),
	}
}

// keptShape needs Array.mu.
func (v *Version) keptShape() []int64 {
	for ; v.nextCut < len(v.cuts); v.nextCut++ {
		v.kept = resize.Smaller(v.kept, v.cuts[v.nextCut])
	}
	return v.kept
}

// under returns the array under the shape of some metadata, which may be old.
func (a *Array) under(meta *metadata.Array) (*Version, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch now := a.current; {
	case a.ended != nil:
		return nil, a.ended
	case !now.Meta.SameLayout(meta):
		return nil, errReplaced
	case slices.Equal(now.Meta.Shape, meta.Shape):
		return now, nil
	default:
		return &Version{Array: a, Meta: meta, number: now.number, kept: resize.Smaller(meta.Shape, now.Meta.Shape), nextCut: len(a.cuts)}, nil
	}
}

// Look returns the array as the store has it now, or ErrStale.
func (a *Array) Look(ctx context.Context) (*Version, error) {
	if err := a.confirm(ctx, time.Now()); err != nil {
		return nil, err
	}
	return a.latest()
}

// confirm returns nil once a look that began after the given time has found the
// array standing. Concurrent callers share looks, so that a server is not asked
// once for each chunk.
func (a *Array) confirm(ctx context.Context, after time.Time) error {
	for try := 1; ; try++ {
		err := a.awaitVerdict(ctx, after)
		if _, unreadable := errors.AsType[unreadableError](err); !unreadable {
			return err
		}
		if try == rewriteTries {
			return fmt.Errorf("the metadata of array %q has become unreadable: %w", a.Name(), err)
		}
		time.Sleep(rewritePause)
		after = time.Now()
	}
}

func (a *Array) awaitVerdict(ctx context.Context, after time.Time) error {
	if known, err := a.verdict(after); known {
		return err
	}
	select {
	case a.looking <- struct{}{}:
		defer func() { <-a.looking }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for {
		if known, err := a.verdict(after); known {
			return err
		}
		began := time.Now()
		n, err := a.store.cfg.Catalog.Refresh(ctx, a.Path)
		switch {
		case err == nil || errors.Is(err, store.ErrNotFound):
			a.see(n, began)
		case ctx.Err() != nil:
			return ctx.Err()
		default:
			a.mu.Lock()
			a.doubted, a.doubt = began, err
			a.mu.Unlock()
		}
	}
}

// verdict returns what is known of the array from looks that began after some time.
func (a *Array) verdict(after time.Time) (known bool, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case a.ended != nil:
		return true, a.ended
	case a.drafted || after.IsZero() || a.stood.After(after):
		return true, nil
	}
	return a.doubted.After(after), a.doubt
}

// end needs a.mu.
func (a *Array) end(cause error) {
	if a.ended != nil {
		return
	}
	a.ended = cause
	s := a.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.remove(a); a.unsaved != nil {
		s.ending[a] = true
		go a.follow() // It waits for commits, and the caller may be one.
	}
}

// drop ends an array that is about to be deleted, and returns once nothing more of
// it can be stored.
func (a *Array) drop() {
	a.mu.Lock()
	a.end(ErrDeleted)
	a.mu.Unlock()
	a.follow()
}

// HandOver runs a function that saves the array's bytes elsewhere, while writes
// wait. If it succeeds, they then find the array deleted.
func (a *Array) HandOver(save func() error) error {
	a.writing.Lock()
	defer a.writing.Unlock()
	if err := save(); err != nil {
		return err
	}
	a.drop()
	return nil
}
