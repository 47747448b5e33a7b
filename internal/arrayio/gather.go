package arrayio

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/zarrfs/zarrfs/internal/arrayio/fetch"
	"github.com/zarrfs/zarrfs/internal/arrayio/route"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/mem"
)

// maxBatch is how many pieces share one visit to the cache's lock.
const maxBatch = 256

// batch is pieces that are still to be served, in parallel slices.
type batch struct {
	pieces  []grid.Piece
	keys    []mem.Key
	needs   []int64
	entries []*entry
}

var batches = sync.Pool{New: func() any { return &[2]batch{{entries: make([]*entry, maxBatch)}, {entries: make([]*entry, maxBatch)}} }}

func (b *batch) add(piece grid.Piece, key mem.Key, need int64) {
	b.pieces, b.keys, b.needs = append(b.pieces, piece), append(b.keys, key), append(b.needs, need)
}

func (b *batch) keep(n int) { b.pieces, b.keys, b.needs = b.pieces[:n], b.keys[:n], b.needs[:n] }

// gather serves parts into p, or through the loan. A batch holds its chunks until the
// last has been copied, and the next one is loaded meanwhile.
func (r *Reader) gather(ctx context.Context, p []byte, parts []grid.Part, in way, loan *Loan) error {
	a := in.array
	pair, _ := batches.Get().(*[2]batch)
	defer batches.Put(pair)
	this, next := &pair[0], &pair[1]
	this.keep(0)
	next.keep(0)
	cellBytes := a.slabs.CellBytes(in.height)
	most := int(min(maxBatch, max(1, a.engine.room.batch/cellBytes)))
	v := visitor{Reader: r, way: in, use: func(piece grid.Piece, e *entry) { a.handOver(p, piece, e, loan) }}
	var ended *atomic.Bool
	v.missed = func() {
		if len(next.keys) == 0 {
			return
		}
		if ended == nil {
			ended = new(atomic.Bool)
		}
		r.loadAhead(a, next, ended, func(i int) route.Wish { return a.facts().Wish(1, int64(most+i)*cellBytes) })
	}
	defer func() {
		if ended != nil {
			ended.Store(true)
		}
	}()
	since := r.since.Load()
	for piece, rows := range a.slabs.Pieces(parts, in.height) {
		if next.add(piece, a.keyOf(piece.Chunk, rows), a.needed(piece.Chunk, since)); len(next.pieces) == most {
			if err := v.visit(ctx, this); err != nil {
				return err
			}
			this, next = next, this
		}
	}
	if err := v.visit(ctx, this); err != nil {
		return err
	}
	this, next = next, this
	return v.visit(ctx, this)
}

func (a *Array) keyOf(chunk int64, of grid.Rows) mem.Key {
	key := mem.Key{Array: a.ID, Chunk: chunk, Lo: of.Lo, Hi: of.Hi}
	if a.narrow != nil {
		key.Array |= wideID
	}
	return key
}

// loadAhead queues the loads that a batch will need, until abandoned is set.
func (r *Reader) loadAhead(a *Array, b *batch, abandoned *atomic.Bool, routeOf func(i int) route.Wish) {
	c, entries := a.engine.cache, make([]*entry, len(b.keys))
	c.Acquire(b.keys, entries, func(i int, c *content) bool { return c.Checked < b.needs[i] })
	var loads []*load
	for i, e := range entries {
		if !e.Claimed() {
			loads = append(loads, r.newLoad(e, b.needs[i], routeOf(i), abandoned))
		}
		c.Release(e)
	}
	a.start(loads, false)
}

func (r *Reader) newLoad(e *entry, need int64, to route.Wish, abandoned *atomic.Bool) *load {
	return &load{Fetch: fetch.Fetch{Chunk: e.Key.Chunk}, entry: e, need: need, route: to, abandoned: abandoned, by: &r.decoded}
}

// visitor calls use with each piece of a batch and its loaded entry.
type visitor struct {
	*Reader
	way    way
	use    func(grid.Piece, *entry)
	missed func() // is called before a batch is waited for; may be nil
}

// visit empties the batch. A load that was already under way may prove too old for
// this reader, and its piece then takes a second round.
func (v *visitor) visit(ctx context.Context, b *batch) error {
	for len(b.pieces) > 0 {
		if err := v.visitOnce(ctx, b); err != nil {
			return err
		}
	}
	return nil
}

// visitOnce gives back what it holds even after a panic, which the mount survives.
func (v *visitor) visitOnce(ctx context.Context, b *batch) error {
	a := v.way.array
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
	held, err := v.demand(ctx, b)
	if err != nil {
		return err
	}
	defer a.engine.wanted.Give(held)
	again := 0
	for i, e := range entries {
		if err := a.await(ctx, e); err != nil {
			return err
		}
		switch {
		case e.Value.Checked < b.needs[i]:
			b.pieces[again], b.keys[again], b.needs[again] = b.pieces[i], b.keys[i], b.needs[i]
			again++
		case e.Value.err != nil:
			return e.Value.err
		default:
			v.used(e.Value.Stamp)
			v.use(b.pieces[i], e)
		}
		entries[i] = nil
		c.Release(e)
	}
	b.keep(again)
	return nil
}

// demand starts loading the entries that nobody is loading, and returns what it
// took of the engine's wanted budget.
func (v *visitor) demand(ctx context.Context, b *batch) (held int64, err error) {
	a, entries := v.way.array, b.entries[:len(b.keys)]
	var unclaimed int64
	ready := true
	for _, entry := range entries {
		if ready = ready && entry.Ready(); !entry.Claimed() {
			unclaimed++
		}
	}
	if unclaimed > 0 {
		if held, err = a.engine.wanted.Take(ctx, unclaimed*a.slabs.CellBytes(v.way.height)); err != nil {
			return 0, err
		}
		var loads []*load
		for i, entry := range entries {
			if entry.Claim() {
				a.engine.cache.Retain(entry)
				loads = append(loads, v.newLoad(entry, b.needs[i], v.way.route, nil))
			}
		}
		a.start(loads, true)
	}
	if !ready && v.missed != nil {
		v.missed()
	}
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
