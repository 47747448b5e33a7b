package arrays

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/resize"
	"github.com/zarrfs/zarrfs/internal/writeback"
)

// access is the way from one Version to the array as it is now, which is the only
// shape that the cache and the unsaved bytes have.
type access struct {
	now     *Version
	unsaved *writeback.Array // nil if nothing was ever written
	resize.Reshape
}

// use runs an operation, and again if the unsaved bytes have moved under it.
func (v *Version) use(writes bool, do func(access) error) error {
	var last access
	for {
		at, err := v.access(writes)
		if err != nil {
			return err
		}
		if at.now == last.now && at.unsaved == last.unsaved {
			return writeback.ErrOutdated // for good: the pool is closed
		}
		if err := do(at); !errors.Is(err, writeback.ErrOutdated) {
			return err
		}
		last = at
	}
}

func (v *Version) access(writes bool) (access, error) {
	for a := v.Array; ; a.follow() {
		a.mu.Lock()
		if writes && a.unsaved == nil && a.ended == nil {
			a.unsaved, a.unsavedAs = a.current.openUnsaved(), a.current
		}
		at := access{a.current, a.unsaved, resize.Reshape{
			From: v.Meta.Shape, To: a.current.Meta.Shape, Kept: v.keptShape(), ItemSize: v.Meta.Type.Size,
		}}
		ended, followed := a.ended, a.unsaved == nil || a.unsavedAs == a.current
		a.mu.Unlock()
		if ended != nil || followed {
			return at, ended
		}
	}
}

func (v *Version) openUnsaved() *writeback.Array {
	return v.store.cfg.Writes.Open(v.stored, func(ctx context.Context, after time.Time) ([]int64, error) {
		if err := v.confirm(ctx, after); err != nil && !errors.Is(err, ErrStale) {
			return nil, err
		}
		v.mu.Lock()
		defer v.mu.Unlock()
		if v.ended != nil || !slices.Equal(v.keptShape(), v.Meta.Shape) {
			return nil, writeback.ErrOutdated
		}
		return v.current.Meta.Shape, nil
	})
}

// checkRange refuses bytes of which any was cut off.
func (at access) checkRange(off, n int64) error {
	if slices.Equal(at.From, at.Kept) {
		return nil
	}
	for m := range at.Moves(off, n) {
		if m.To == resize.Outside {
			return errCutOff
		}
	}
	return nil
}

func (at access) checkBoxes(boxes ...grid.Box) error {
	if slices.Equal(at.From, at.Kept) {
		return nil
	}
	kept := grid.Box{Origin: make([]int64, len(at.Kept)), Shape: at.Kept}
	for _, box := range boxes {
		if !slices.Equal(box.Intersect(kept).Shape, box.Shape) {
			return errCutOff
		}
	}
	return nil
}

// each calls do for each run of a range, with its place in the range and in the
// array as it is now. If any was cut off, it calls it for none.
func (at access) each(off, n int64, do func(lo, hi, to int64) error) error {
	if err := at.checkRange(off, n); err != nil {
		return err
	}
	for m := range at.Moves(off, n) {
		if err := do(m.From-off, m.From-off+m.N, m.To); err != nil {
			return err
		}
	}
	return nil
}

// hull returns a range of the array as it is now that covers what is left of a range.
func (at access) hull(off, n int64) (to, length int64) {
	if n == grid.Volume(at.From)*at.ItemSize {
		return 0, at.now.Meta.Size()
	}
	for m := range at.Moves(off, n) {
		if m.To == resize.Outside {
			continue
		}
		if length == 0 {
			to = m.To
		}
		length = m.To + m.N - to
	}
	return to, length
}
