package arrays

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/resize"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/writeback"
)

// CheckWritable returns why the array cannot be written, or nil.
func (v *Version) CheckWritable() error {
	if !v.store.Writable() {
		return store.ErrReadOnly
	}
	if err := v.Meta.Codec.ReadOnly(); err != nil {
		return fmt.Errorf("%w: %w", ErrUnwritable, err)
	}
	if name := v.Meta.Codec.Lossy(); name != "" && !v.store.cfg.AllowLossy {
		return fmt.Errorf("%w without --allow-lossy: %q would alter its values", ErrUnwritable, name)
	}
	return store.CheckWritable(context.Background(), v.store.cfg.Catalog.Store(), v.Path)
}

// write runs a change to the array's unsaved bytes.
func (v *Version) write(do func(access) error) error {
	v.writing.RLock()
	defer v.writing.RUnlock()
	defer v.times.noteWrite()
	return v.use(true, do)
}

func (v *Version) writeRange(off, n int64, do func(w *writeback.Array, lo, hi, to int64) error) error {
	if err := v.checkInside(off, n); err != nil {
		return err
	}
	return v.write(func(at access) error {
		return at.each(off, n, func(lo, hi, to int64) error { return do(at.unsaved, lo, hi, to) })
	})
}

// WriteAt changes exactly the bytes of p. After an error, any of them may have changed.
func (v *Version) WriteAt(p []byte, off int64) error {
	return v.writeRange(off, int64(len(p)), func(w *writeback.Array, lo, hi, to int64) error { return w.WriteAt(p[lo:hi], to) })
}

// WriteChanges is WriteAt for only those bytes of p that differ from old. The others
// may have been cut off.
func (v *Version) WriteChanges(p, old []byte, off int64) error {
	if err := v.checkInside(off, int64(len(p))); err != nil {
		return err
	}
	return v.write(func(at access) (cutOff error) {
		for m := range at.Moves(off, int64(len(p))) {
			now, was := p[m.From-off:][:m.N], old[m.From-off:][:m.N]
			if m.To != resize.Outside {
				if err := at.unsaved.WriteChanges(now, was, m.To); err != nil {
					return err
				}
			} else if string(now) != string(was) {
				cutOff = errCutOff
			}
		}
		return cutOff
	})
}

// WriteZeros is WriteAt with n zero bytes, and costs little memory however large n is.
func (v *Version) WriteZeros(off, n int64) error { return v.writeZeros(off, n, nil) }

func (v *Version) writeZeros(off, n int64, since *writeback.Baseline) error {
	return v.writeRange(off, n, func(w *writeback.Array, lo, hi, to int64) error { return w.WriteZeros(to, hi-lo, since) })
}

// WriteBox writes a box that p holds in C order.
func (v *Version) WriteBox(p []byte, box grid.Box) error {
	if err := v.Meta.Chunks.Check(box); err != nil {
		return err
	}
	return v.write(func(at access) error {
		if err := at.checkBoxes(box); err != nil {
			return err
		}
		return at.unsaved.WriteBox(p, box)
	})
}

// SaveBox is WriteBox for a writer that has no file, and then a commit of the box.
func (v *Version) SaveBox(ctx context.Context, p []byte, box grid.Box) error {
	v.boxes.Add(1)
	if err := v.WriteBox(p, box); err != nil || len(p) == 0 {
		return err
	}
	var first, last int64
	for i, stride := range grid.Strides(v.Meta.Shape, v.Meta.Type.Size) {
		first, last = first+box.Origin[i]*stride, last+(box.Origin[i]+box.Shape[i]-1)*stride
	}
	// A commit may queue behind one in the background, which no context ends.
	return v.store.await(ctx, func() error { return v.Commit(ctx, first, last-first+v.Meta.Type.Size) })
}

// Commit makes what was written to n bytes at off durable, and tries again whatever
// has failed anywhere. For all of the Version, it commits all of the array. It fails
// for good once bytes that this Version may have written have been given up.
func (v *Version) Commit(ctx context.Context, off, n int64) error {
	err := v.use(false, func(at access) error {
		if at.unsaved == nil {
			return nil
		}
		defer v.times.expire()
		to, length := at.hull(off, n)
		return at.unsaved.FlushRange(ctx, to, length)
	})
	if v.Ended() != nil {
		v.follow() // so that the caller can learn where its bytes are
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	switch {
	case v.number <= v.lostUpTo:
		return cmp.Or(v.ended, err, errCutOff)
	case errors.Is(err, ErrStale) && !errors.Is(err, ErrDeleted):
		return nil // It had everything when it went.
	}
	return err
}

// Tail is the part of an array that a truncation has hidden.
type Tail struct {
	version *Version
	since   *writeback.Baseline
	boxes   int64 // a Baseline takes those for its own, as they share the unsaved bytes
}

// Hide returns the Tail from an offset on, as it is now.
func (v *Version) Hide(ctx context.Context, off int64) (*Tail, error) {
	t := &Tail{version: v, boxes: v.boxes.Load()}
	return t, v.use(true, func(at access) (err error) {
		to, _ := at.hull(off, v.Meta.Size()-off)
		t.since, err = at.unsaved.Baseline(ctx, to)
		return err
	})
}

// WriteZeros zeroes a range, except in the objects that other writers store to
// between the truncation and the commit.
func (t *Tail) WriteZeros(off, n int64) error {
	if t.version.boxes.Load() != t.boxes {
		return fmt.Errorf("%w since this file was truncated, so a gap cannot be zeroed", ErrStale)
	}
	return t.version.writeZeros(off, n, t.since)
}

// Changed reports whether another writer is seen to have stored to the tail from an
// offset on.
func (t *Tail) Changed(ctx context.Context, off int64) (changed bool) {
	v := t.version
	if v.boxes.Load() != t.boxes {
		return true
	}
	_ = v.use(true, func(at access) error { // An array that is gone has no tail to speak of.
		to, length := at.hull(off, v.Meta.Size()-off)
		changed = length > 0 && at.unsaved.ChangedSince(ctx, t.since, to)
		return nil
	})
	return changed
}
