package arrays

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/offload"
	"github.com/zarrfs/zarrfs/internal/store"
)

// lookInterval is how long the cache may go on serving a local array that another
// program has removed. Cached reads of a remote one never wait for the server.
const lookInterval = 20 * time.Millisecond

// Reader reads one Version, unsaved bytes included. It sees everything that was
// stored before it was made or last renewed, less the TTL, and is safe for concurrent use.
type Reader struct {
	Version *Version

	mu    sync.RWMutex // shared by reads
	of    *Version     // the current one when inner was made
	inner *arrayio.Reader
	spent int64 // decoded for the inner readers before this one
}

// NewReader returns a Reader, which the caller closes.
func (v *Version) NewReader() *Reader { return &Reader{Version: v} }

// Renew makes later reads see everything that was stored before it.
func (r *Reader) Renew() {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if r.inner != nil {
		r.inner.Renew(r.of.since())
	}
}

// Decoded returns how many bytes have been decoded for this reader, ahead of it too.
func (r *Reader) Decoded() int64 {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if r.inner == nil {
		return r.spent
	}
	return r.spent + r.inner.Decoded()
}

// Close ends the reader's read-ahead.
func (r *Reader) Close() { r.turnTo(nil) }

func (r *Reader) turnTo(now *Version) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.of == now {
		return
	}
	if r.inner != nil {
		r.inner.Close()
		r.spent += r.inner.Decoded()
	}
	if r.of, r.inner = now, nil; now != nil {
		r.inner = now.stored.ReaderSince(now.since())
	}
}

// read runs a read of what check accepts, and then confirms that the array still stood.
func (r *Reader) read(ctx context.Context, check func(access) error, do func(access, *arrayio.Reader) error) error {
	v := r.Version
	var arrived time.Time
	readErr := v.use(false, func(at access) error {
		if err := check(at); err != nil {
			return err
		}
		for r.mu.RLock(); r.of != at.now; r.mu.RLock() {
			r.mu.RUnlock()
			r.turnTo(at.now)
		}
		defer r.mu.RUnlock()
		defer func() { arrived = r.inner.Arrived() }()
		return do(at, r.inner)
	})
	switch {
	case errors.Is(readErr, ErrStale) || readErr != nil && ctx.Err() != nil:
		return readErr
	case readErr != nil && !errors.Is(readErr, store.ErrNotFound):
		_ = v.confirm(ctx, arrived) // A change of the array would be the better reason.
	default:
		if err := v.confirm(ctx, arrived); err != nil {
			return err
		}
	}
	if !v.store.cfg.Catalog.Store().Traits().Remote {
		_ = v.confirm(ctx, time.Now().Add(-max(lookInterval, v.store.ttl()))) // Doubt casts none on what was confirmed.
	}
	at, err := v.access(false)
	if err == nil {
		err = check(at)
	}
	if err != nil {
		return err
	}
	return readErr
}

// ReadAt fills p with the C-order bytes from off, or fails.
func (r *Reader) ReadAt(ctx context.Context, p []byte, off int64) error {
	return r.Lend(ctx, p, off, nil)
}

// Lend is ReadAt, except that long runs may go to an empty loan instead of into p.
// The caller releases the loan, also after an error.
func (r *Reader) Lend(ctx context.Context, p []byte, off int64, loan *arrayio.Loan) error {
	n := int64(len(p))
	if err := r.Version.checkInside(off, n); err != nil {
		return err
	}
	return r.read(ctx, func(at access) error { return at.checkRange(off, n) }, func(at access, stored *arrayio.Reader) error {
		return at.each(off, n, func(lo, hi, to int64) error {
			switch {
			case at.unsaved != nil && !at.unsaved.Clean():
				return at.unsaved.ReadAt(ctx, stored, p[lo:hi], to)
			case hi-lo == n:
				return stored.Lend(ctx, p, to, at.now.Meta.Chunks.Whole(), loan)
			}
			return stored.ReadAt(ctx, p[lo:hi], to)
		})
	})
}

func (v *Version) checkInside(off, n int64) error {
	if size := v.Meta.Size(); off < 0 || n < 0 || n > size-off {
		return fmt.Errorf("%d bytes at %d are outside the %d of array %q", n, off, size, v.Name())
	}
	return nil
}

// ReadRegion fills p with a region's C-order bytes from off, or fails. It decodes only
// chunks that the region touches.
func (r *Reader) ReadRegion(ctx context.Context, p []byte, off int64, region grid.Region) error {
	return r.LendRegion(ctx, p, off, region, nil)
}

// LendRegion is to ReadRegion what Lend is to ReadAt.
func (r *Reader) LendRegion(ctx context.Context, p []byte, off int64, region grid.Region, loan *arrayio.Loan) error {
	meta := r.Version.Meta
	if err := meta.Chunks.CheckRegion(region); err != nil {
		return err
	}
	if size := grid.Volume(region.Shape) * meta.Type.Size; off < 0 || int64(len(p)) > size-off {
		return fmt.Errorf("%d bytes at %d are outside the %d selected of array %q", len(p), off, size, r.Version.Name())
	}
	if len(p) == 0 {
		return nil
	}
	return r.read(ctx, func(at access) error { return at.checkBoxes(region.Hull()) }, func(at access, stored *arrayio.Reader) error {
		if at.unsaved != nil && !at.unsaved.Clean() {
			return at.unsaved.ReadRegion(ctx, stored, p, off, region)
		}
		return stored.Lend(ctx, p, off, region, loan)
	})
}

// ReadWithin is ReadRegion for all of a block of a region, which has the region's steps.
// A run of blocks is planned as a scan of the region.
func (r *Reader) ReadWithin(ctx context.Context, p []byte, block, region grid.Region) error {
	if err := r.Version.Meta.Chunks.CheckRegion(block); err != nil || len(p) == 0 {
		return err
	}
	return r.read(ctx, func(at access) error { return at.checkBoxes(region.Hull()) }, func(at access, stored *arrayio.Reader) error {
		if at.unsaved != nil && !at.unsaved.Clean() {
			return at.unsaved.ReadRegion(ctx, stored, p, 0, block)
		}
		return stored.ReadWithin(ctx, p, block, region)
	})
}

// Promise says that all of a region of the Version is about to be read.
func (r *Reader) Promise(ctx context.Context, region grid.Region) error {
	return r.read(ctx, func(at access) error { return at.checkBoxes(region.Hull()) }, func(_ access, stored *arrayio.Reader) error {
		stored.Promise(region)
		return nil
	})
}

// ReadBox fills p with a box in C order. It decodes only the chunks touched, unless the
// boxes before it make a scan.
func (r *Reader) ReadBox(ctx context.Context, p []byte, box grid.Box) error {
	return r.ReadBoxes(ctx, p, box)
}

// ReadBoxes fills p with boxes, each in C order and one after another.
func (r *Reader) ReadBoxes(ctx context.Context, p []byte, boxes ...grid.Box) error {
	for _, box := range boxes {
		if err := r.Version.Meta.Chunks.Check(box); err != nil {
			return err
		}
	}
	return r.read(ctx, func(at access) error { return at.checkBoxes(boxes...) }, func(at access, stored *arrayio.Reader) error {
		if at.unsaved != nil && !at.unsaved.Clean() {
			return at.unsaved.ReadBoxes(ctx, stored, p, boxes)
		}
		return stored.ReadBoxes(ctx, p, boxes...)
	})
}

// Deliver places boxes of the Version in another process's GPU memory.
func (r *Reader) Deliver(ctx context.Context, dst offload.Foreign, boxes []grid.Box) error {
	return r.read(ctx, func(at access) error { return at.checkBoxes(boxes...) }, func(at access, stored *arrayio.Reader) error {
		if at.unsaved != nil {
			return stored.Deliver(ctx, dst, boxes, at.unsaved)
		}
		return stored.Deliver(ctx, dst, boxes, nil)
	})
}

// Stored returns a chunk's encoded bytes, or store.ErrNotFound.
func (r *Reader) Stored(ctx context.Context, chunk int64) (encoded []byte, err error) {
	chunks := r.Version.Meta.Chunks
	err = r.read(ctx, func(at access) error { return at.checkBoxes(chunks.Clipped(chunk)) }, func(at access, stored *arrayio.Reader) (err error) {
		encoded, err = stored.Stored(ctx, at.now.Meta.Chunks.Index(chunks.Coords(chunk)))
		return err
	})
	return encoded, err
}
