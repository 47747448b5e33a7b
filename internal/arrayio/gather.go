package arrayio

import (
	"context"
	"slices"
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
	pieces []grid.Piece
	keys   []mem.Key
	needs  []int64
}

func (b *batch) add(piece grid.Piece, key mem.Key, need int64) {
	b.pieces, b.keys, b.needs = append(b.pieces, piece), append(b.keys, key), append(b.needs, need)
}

func (a *Array) batchOf(cells []grid.Cell, encoded bool, since int64) *batch {
	b := new(batch)
	for _, c := range cells {
		b.add(grid.Piece{Chunk: c.Chunk}, a.keyOf(c.Chunk, c.Rows, encoded), a.needed(c.Chunk, since))
	}
	return b
}

// gather serves parts into p, or through the loan. A batch holds its chunks until the
// last has been copied, and the next one is loaded meanwhile.
func (r *Reader) gather(ctx context.Context, p []byte, parts []grid.Part, in way, loan *Loan) error {
	a, since, ended := in.array, r.since.Load(), new(atomic.Bool)
	defer ended.Store(true)
	cellBytes := a.slabs.CellBytes(in.height)
	most := int(min(maxBatch, max(1, a.engine.room.batch/cellBytes)))
	var this, next batch
	step := func() error {
		this, next = next, this
		return r.visit(ctx, &next, in, func(piece grid.Piece, e *entry) { a.handOver(p, piece, e, loan) }, func() {
			r.loadAhead(a, &this, ended, func(i int) route.Wish { return a.facts().Wish(1, int64(most+i)*cellBytes) })
		})
	}
	for piece, rows := range a.slabs.Pieces(parts, in.height) {
		if next.add(piece, a.keyOf(piece.Chunk, rows, false), a.needed(piece.Chunk, since)); len(next.pieces) == most {
			if err := step(); err != nil {
				return err
			}
		}
	}
	if err := step(); err != nil {
		return err
	}
	return step()
}

func (a *Array) keyOf(chunk int64, of grid.Rows, encoded bool) mem.Key {
	key := mem.Key{Array: a.ID, Chunk: chunk, Lo: of.Lo, Hi: of.Hi, Encoded: encoded}
	if a.narrow != nil {
		key.Array |= wideID
	}
	return key
}

// loadAhead queues the loads that a batch will need, until abandoned is set.
func (r *Reader) loadAhead(a *Array, b *batch, abandoned *atomic.Bool, routeOf func(i int) route.Wish) {
	if len(b.keys) == 0 {
		return
	}
	c := a.engine.cache
	var loads []*load
	for i, e := range c.Acquire(b.keys, func(i int, c *content) bool { return c.Checked < b.needs[i] }) {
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

// visit empties a batch, calling use with each piece and its loaded entry, and missed before
// it waits. A load that was already under way may prove too old for this reader, and its
// piece then takes another round.
func (r *Reader) visit(ctx context.Context, b *batch, in way, use func(grid.Piece, *entry), missed func()) error {
	for len(b.pieces) > 0 {
		if err := r.visitOnce(ctx, b, in, use, missed); err != nil {
			return err
		}
	}
	return nil
}

// visitOnce gives back what it holds even after a panic, which the mount survives.
func (r *Reader) visitOnce(ctx context.Context, b *batch, in way, use func(grid.Piece, *entry), missed func()) error {
	e := in.array.engine
	entries := e.cache.Acquire(b.keys, func(i int, c *content) bool { return c.staleFor(b.needs[i]) })
	defer func() {
		for _, entry := range entries {
			e.cache.Release(entry)
		}
	}()
	held, err := r.demand(ctx, b, entries, in)
	if err != nil {
		return err
	}
	defer e.wanted.Give(held)
	if slices.ContainsFunc(entries, func(e *entry) bool { return !e.Ready() }) {
		missed()
	}
	again := 0
	for i, entry := range entries {
		switch err := entry.Wait(ctx); {
		case err != nil:
			return err
		case entry.Value.Checked < b.needs[i]:
			b.pieces[again], b.keys[again], b.needs[again] = b.pieces[i], b.keys[i], b.needs[i]
			again++
		case entry.Value.err != nil:
			return entry.Value.err
		default:
			r.used(entry.Value.Stamp)
			use(b.pieces[i], entry)
		}
		entries = entries[1:]
		e.cache.Release(entry)
	}
	*b = batch{b.pieces[:again], b.keys[:again], b.needs[:again]}
	return nil
}

// demand starts loading the entries that nobody is loading, and returns what it
// took of the engine's wanted budget.
func (r *Reader) demand(ctx context.Context, b *batch, entries []*entry, in way) (held int64, err error) {
	a, unclaimed := in.array, int64(0)
	for _, entry := range entries {
		if !entry.Claimed() {
			unclaimed++
		}
	}
	if unclaimed == 0 {
		return 0, nil
	}
	if held, err = a.engine.wanted.Take(ctx, unclaimed*a.slabs.CellBytes(in.height)); err != nil {
		return 0, err
	}
	var loads []*load
	for i, entry := range entries {
		if entry.Claim() {
			a.engine.cache.Retain(entry)
			loads = append(loads, r.newLoad(entry, b.needs[i], in.route, nil))
		}
	}
	a.start(loads, true)
	return held, nil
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
