package arrayio

import (
	"context"
	"fmt"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/mem"
	"github.com/zarrfs/zarrfs/internal/store"
)

// maxBatch is how many pieces share one visit to the cache's lock.
const maxBatch = 256

// Reader is one open handle. It sees everything that was stored before it was
// made or last renewed, and is safe for concurrent use.
type Reader struct {
	array   *Array
	id      int64 // unique among the array's readers
	since   atomic.Int64
	arrived atomic.Int64 // the latest among the stamps of what it has used

	mu      sync.Mutex
	cursors []*cursor // the most recently used last
}

// NewReader returns a Reader, which the caller closes.
func (a *Array) NewReader() *Reader { return a.ReaderSince(a.Tick()) }

// Tick returns a time of the clock at which nothing that is cached is known to be current.
func (a *Array) Tick() int64 { return a.clock.Add(1) }

// ReaderSince is NewReader for a reader that need only see what was stored before a Tick.
func (a *Array) ReaderSince(tick int64) *Reader {
	r := &Reader{array: a, id: a.Tick()}
	r.since.Store(tick)
	return r
}

// Renew makes the reads that start afterwards see everything stored before a Tick.
func (r *Reader) Renew(tick int64) { raise(&r.since, tick) }

// Arrived returns when the newest of all that the reader has served came from the
// store. Whether that still held this array then is for the caller to find out.
func (r *Reader) Arrived() time.Time { return started.Add(time.Duration(r.arrived.Load())) }

func (r *Reader) used(s stamp) { raise(&r.arrived, int64(s.arrived)) }

// needed returns how recently a chunk must have been current.
func (r *Reader) needed(chunk int64) int64 { return r.array.needed(chunk, r.since.Load()) }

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
	return r.Lend(ctx, p, off, nil)
}

// Lend is ReadAt, except that long runs may go to an empty loan instead of into
// p. The caller releases the loan, also after an error.
func (r *Reader) Lend(ctx context.Context, p []byte, off int64, loan *Loan) error {
	a := r.array
	if size := a.Meta.Size(); off < 0 || int64(len(p)) > size-off {
		return fmt.Errorf("%d bytes at %d are outside the %d of array %q", len(p), off, size, a.Path)
	}
	for len(p) > 0 {
		b, early := r.follow(off, int64(len(p)), loan != nil)
		if !early.serve(ctx, r, p, loan) {
			if err := r.gather(ctx, p, a.pieces(off, b.length), b, loan); err != nil {
				return err
			}
		}
		p, off = p[b.length:], off+b.length
	}
	return nil
}

func (a *Array) pieces(off, length int64) iter.Seq[grid.Piece] {
	return a.Meta.Chunks.Range(a.Meta.Type.Size, off, length)
}

// ReadBox fills p with a box in C order. It decodes only the chunks touched.
func (r *Reader) ReadBox(ctx context.Context, p []byte, box grid.Box) error {
	meta := r.array.Meta
	if err := meta.Chunks.Check(box); err != nil {
		return err
	}
	return r.gather(ctx, p, meta.Chunks.Pieces(meta.Type.Size, box), band{}, nil)
}

// Stored returns a chunk's encoded bytes, or store.ErrNotFound. It bypasses the
// cache. Other errors are a *ChunkError.
func (r *Reader) Stored(ctx context.Context, chunk int64) ([]byte, error) {
	a, f := r.array, fetch{chunk: chunk}
	a.fetch(ctx, r.needed(chunk), &f)
	r.used(f.stamp)
	switch {
	case f.err != nil:
		return nil, a.ChunkError(chunk, f.err)
	case f.missing:
		return nil, store.ErrNotFound
	}
	return f.data, nil
}

// batch is pieces that are still to be served, in parallel slices.
type batch struct {
	pieces  []grid.Piece
	keys    []mem.Key
	needs   []int64
	entries []*entry
}

var batches = sync.Pool{New: func() any { return &batch{entries: make([]*entry, maxBatch)} }}

func (b *batch) add(piece grid.Piece, key mem.Key, need int64) {
	b.pieces, b.keys, b.needs = append(b.pieces, piece), append(b.keys, key), append(b.needs, need)
}

func (b *batch) keep(n int) { b.pieces, b.keys, b.needs = b.pieces[:n], b.keys[:n], b.needs[:n] }

// gather serves pieces into p, or through the loan.
func (r *Reader) gather(ctx context.Context, p []byte, pieces iter.Seq[grid.Piece], in band, loan *Loan) error {
	a := r.array
	b, _ := batches.Get().(*batch)
	defer batches.Put(b)
	b.keep(0)
	// A batch holds its chunks until the last has been copied.
	most := int(min(maxBatch, max(1, a.engine.cfg.CacheBytes/8/a.slabs.BandBytes(in.rows))))
	use := func(piece grid.Piece, e *entry) {
		r.used(e.Value.stamp)
		a.handOver(p, piece, e, loan)
	}
	for piece := range pieces {
		if b.add(piece, a.keyOf(piece.Chunk, in.rows), r.needed(piece.Chunk)); len(b.pieces) == most {
			if err := a.visit(ctx, b, in, use); err != nil {
				return err
			}
		}
	}
	return a.visit(ctx, b, in, use)
}

func (a *Array) keyOf(chunk int64, of grid.Rows) mem.Key {
	return mem.Key{Array: a.id, Chunk: chunk, Lo: of.Lo, Hi: of.Hi}
}

// visit empties the batch, calling use with each piece and its loaded entry. A
// load that was already under way may prove too old for this reader, and its
// piece then takes a second round.
func (a *Array) visit(ctx context.Context, b *batch, in band, use func(grid.Piece, *entry)) error {
	for len(b.pieces) > 0 {
		if err := a.visitOnce(ctx, b, in, use); err != nil {
			return err
		}
	}
	return nil
}

// visitOnce gives back what it holds even after a panic, which the mount survives.
func (a *Array) visitOnce(ctx context.Context, b *batch, in band, use func(grid.Piece, *entry)) error {
	c, entries := a.engine.cache, b.entries[:len(b.keys)]
	c.Acquire(b.keys, entries, func(i int, c *content) bool { return c.staleFor(b.needs[i]) })
	defer func() {
		for _, e := range entries {
			if e != nil {
				c.Release(e)
			}
		}
		clear(entries)
	}()
	held, err := a.demand(ctx, b, in)
	if err != nil {
		return err
	}
	defer a.engine.wanted.give(held)
	again := 0
	for i, e := range entries {
		if err := a.await(ctx, e); err != nil {
			return err
		}
		switch {
		case e.Value.checked < b.needs[i]:
			b.pieces[again], b.keys[again], b.needs[again] = b.pieces[i], b.keys[i], b.needs[i]
			again++
		case e.Value.err != nil:
			return e.Value.err
		default:
			use(b.pieces[i], e)
		}
		entries[i] = nil
		c.Release(e)
	}
	b.keep(again)
	return nil
}

// demand starts loading the entries that nobody is loading, and returns what it
// took of the engine's wanted budget.
func (a *Array) demand(ctx context.Context, b *batch, in band) (int64, error) {
	e, entries := a.engine, b.entries[:len(b.keys)]
	var unclaimed int64
	for _, entry := range entries {
		if !entry.Claimed() {
			unclaimed++
		}
	}
	if unclaimed == 0 {
		return 0, nil
	}
	held, err := e.wanted.take(ctx, unclaimed*a.slabs.BandBytes(in.rows))
	if err != nil {
		return 0, err
	}
	var loads []*load
	for i, entry := range entries {
		if entry.Claim() {
			e.cache.Retain(entry)
			l := &load{entry: entry, need: b.needs[i], route: in.route, spill: in.spill}
			l.chunk = entry.Key.Chunk
			loads = append(loads, l)
		}
	}
	a.start(loads, true)
	return held, nil
}

func (a *Array) await(ctx context.Context, e *entry) error {
	if e.Ready() {
		return nil
	}
	a.queue.hurry()
	select {
	case <-e.Done():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// handOver lends a piece, or copies it into p.
func (a *Array) handOver(p []byte, piece grid.Piece, e *entry, loan *Loan) {
	switch {
	case e.Buffer == nil:
		piece.Fill(p, a.Meta.Fill)
	case !loan.take(a.engine, e, piece, int64(len(p))):
		piece.ChunkOff -= e.Value.skip
		piece.Gather(p, e.Buffer.Bytes)
	}
}
