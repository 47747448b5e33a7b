package arrayio

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zarrfs/zarrfs/internal/arrayio/fetch"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/store"
)

// Reader is one open handle. It sees everything that was stored before it was
// made or last renewed, and is safe for concurrent use.
type Reader struct {
	// Early, set before the first read, says that all reads are made long before their bytes
	// are needed, while the cores have other work. So they go to the GPU as read-ahead does.
	Early bool

	array   *Array
	since   atomic.Int64
	arrived atomic.Int64 // the latest among the stamps of what it has used
	decoded atomic.Int64

	mu      sync.Mutex
	cursors []*cursor   // the most recently used last
	part    *grid.Slabs // of the region that was read last
}

// NewReader returns a Reader, which the caller closes.
func (a *Array) NewReader() *Reader { return a.ReaderSince(a.Tick()) }

// ReaderSince is NewReader for a reader that need only see what was stored before a Tick.
func (a *Array) ReaderSince(tick int64) *Reader {
	r := &Reader{array: a}
	r.since.Store(tick)
	return r
}

// Renew makes the reads that start afterwards see everything stored before a Tick.
func (r *Reader) Renew(tick int64) { raise(&r.since, tick) }

// Arrived returns when the newest of all that the reader has served came from the
// store. Whether that still held this array then is for the caller to find out.
func (r *Reader) Arrived() time.Time { return fetch.Started.Add(time.Duration(r.arrived.Load())) }

// Decoded returns how many bytes have been decoded for this reader, ahead of it too.
func (r *Reader) Decoded() int64 { return r.decoded.Load() }

func (r *Reader) used(s fetch.Stamp) { raise(&r.arrived, int64(s.Arrived)) }

// raise moves a time on, and never back.
func raise(v *atomic.Int64, to int64) {
	for old := v.Load(); old < to && !v.CompareAndSwap(old, to); {
		old = v.Load()
	}
}

// Close ends the reader's read-ahead.
func (r *Reader) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range r.cursors {
		s.close()
	}
	r.cursors = nil
}

// ReadAt fills p with the array's C-order bytes from off, or fails. The range
// must lie inside the array. Cancelling ctx ends the wait, not the shared work.
func (r *Reader) ReadAt(ctx context.Context, p []byte, off int64) error {
	return r.Lend(ctx, p, off, r.array.slabs.Region, nil)
}

// Lend is ReadAt for a region inside the array. Long runs may go to an empty loan
// instead of into p. The caller releases the loan, also after an error.
func (r *Reader) Lend(ctx context.Context, p []byte, off int64, region grid.Region, loan *Loan) error {
	a := r.array
	parts := region.Parts(a.Meta.Type.Size, off, int64(len(p)))
	r.tryGrain(ctx, parts, len(p))
	var early gathered
	in := r.plan(region, parts, false, func(s *cursor, in way) {
		if loan != nil { // only a read that borrows gains by it
			early = s.gatherAhead(off, int64(len(p)), in)
		}
	})
	if early.serve(ctx, r, p, loan) {
		return nil
	}
	return r.gatherOrNarrow(ctx, p, parts, in, loan)
}

// ReadBoxes fills p with boxes inside the array, each in C order and one after another. Their
// chunks are decoded side by side. A run of single boxes is planned like one of ranges.
func (r *Reader) ReadBoxes(ctx context.Context, p []byte, boxes ...grid.Box) error {
	a := r.array
	parts := grid.Parts(a.Meta.Type.Size, boxes...)
	r.tryGrain(ctx, parts, len(p))
	in := way{array: a, height: a.grain.Load()}
	if len(parts) == 1 {
		in = r.plan(a.slabs.Region, parts, false, nil)
	}
	return r.gatherOrNarrow(ctx, p, parts, in, nil)
}

// ReadWithin fills p with a block of a region inside the array. A run of blocks is
// planned as a scan of that region, and so never leaves it.
func (r *Reader) ReadWithin(ctx context.Context, p []byte, block, region grid.Region) error {
	parts := block.Parts(r.array.Meta.Type.Size, 0, int64(len(p)))
	r.tryGrain(ctx, parts, len(p))
	return r.gatherOrNarrow(ctx, p, parts, r.plan(region, parts, false, nil), nil)
}

// Promise says that all of a region inside the array is about to be read, by any number
// of threads. It ends the promise before it.
func (r *Reader) Promise(region grid.Region) {
	size := r.array.Meta.Type.Size
	parts := region.Parts(size, 0, grid.Volume(region.Shape)*size)
	r.plan(r.array.slabs.Region, parts, false, func(run *cursor, in way) {
		r.cursors = slices.DeleteFunc(r.cursors, func(s *cursor) bool {
			if s.scan.Promised {
				s.close()
			}
			return s.scan.Promised
		})
		s := r.newCursor(r.fileOf(region))
		// A run of boxes may have bands, which the next box shares. The array's own can end.
		if s.scan.Promised = true; in.height != r.array.findGrain() {
			s.grain = in.height
		} else if in.height == 0 && !run.scan.Scanning() {
			s.grain = r.array.thinGrain(parts[0])
		}
	})
}

// plan calls then, if it is not nil, with the read's cursor and under the lock.
func (r *Reader) plan(region grid.Region, parts []grid.Part, encoded bool, then func(*cursor, way)) way {
	if len(parts) == 0 || len(region.Shape) == 0 {
		return way{array: r.array}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	s, in := r.follow(region, parts, encoded)
	if r.Early {
		in.route = r.array.facts().Wish(1, math.MaxInt64)
	}
	if then != nil {
		then(s, in)
	}
	return in
}

// gatherOrNarrow keeps a bad chunk from failing reads of the others in its bundle.
func (r *Reader) gatherOrNarrow(ctx context.Context, p []byte, parts []grid.Part, in way, loan *Loan) error {
	if in.array == r.array {
		return r.gather(ctx, p, parts, in, loan)
	}
	err := r.gather(ctx, p, parts, in, nil)
	if _, failed := errors.AsType[*fetch.ChunkError](err); failed {
		return r.gather(ctx, p, parts, way{array: r.array}, nil)
	}
	return err
}

// Stored returns a chunk's encoded bytes, or store.ErrNotFound. It bypasses the
// cache. Other errors are a *fetch.ChunkError.
func (r *Reader) Stored(ctx context.Context, chunk int64) ([]byte, error) {
	a, f := r.array, fetch.Fetch{Chunk: chunk}
	a.Fetch(ctx, a.needed(chunk, r.since.Load()), &f)
	r.used(f.Stamp)
	switch {
	case f.Err != nil:
		return nil, a.ChunkError(chunk, f.Err)
	case f.Missing:
		return nil, store.ErrNotFound
	}
	return f.Data, nil
}
