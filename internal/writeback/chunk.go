package writeback

import (
	"container/list"
	"errors"
	"sync"

	"github.com/zarrfs/zarrfs/internal/grid"
)

// recordSize is roughly the heap that a chunk's records take, garbage included.
const recordSize = 1 << 10

// chunk is the unsaved bytes of one chunk: those of raw that are in written,
// over all those of sealed.
type chunk struct {
	array  *Array
	object *object
	id     int64
	place  *list.Element // in budget.resting, under its lock

	mu      sync.Mutex
	raw     *blob // tight
	written set
	// sealed is nil, or the encoding of the chunk as it was when complete. It is
	// empty if that equals the fill value.
	sealed *blob
	// since is nil outside a commit. During one it collects the bytes that stay
	// unsaved afterwards, and sealed is neither replaced nor spilled.
	since   *set
	claims  int // by queued tasks and commits; a claimed chunk does not spill
	dropped bool

	usage   usage // as charged
	unsaved int64 // as counted
}

// write needs c.mu. put changes some or all of the piece's bytes of the tight
// chunk, and marks those.
func (c *chunk) write(p grid.Piece, put func(tight []byte, mark func(grid.Piece))) error {
	defer c.account()
	if c.raw == nil {
		c.raw = c.array.pool.newBlob(c.written.size)
	}
	h := hull(p)
	tight, err := c.raw.open(h.lo, h.hi, p.Size() == h.hi-h.lo)
	if err != nil {
		return err
	}
	wasComplete := c.written.full()
	put(tight, c.mark)
	if c.written.full() && !wasComplete {
		c.array.enqueue(c)
	}
	return nil
}

func (c *chunk) mark(p grid.Piece) {
	addPiece(&c.written, p)
	if c.since != nil {
		addPiece(c.since, p)
	}
}

// whole needs c.mu. It reports whether every byte of the chunk is unsaved.
func (c *chunk) whole() bool { return c.sealed != nil || c.written.full() }

// account needs c.mu, and follows every change to the chunk.
func (c *chunk) account() {
	now, unsaved := usage{}, c.written.count
	if c.sealed != nil {
		unsaved = c.written.size
	}
	if !c.dropped {
		now = usage{pages: c.raw.resident() + c.sealed.resident(), overhead: recordSize + c.written.memory(), busy: c.claims > 0}
	}
	if c.since != nil {
		now.overhead += c.since.memory()
	}
	c.array.pool.budget.charge(c, now)
	c.array.addUnsaved(unsaved - c.unsaved)
	c.unsaved = unsaved
}

// claim adds n, which may be negative, to the chunk's claims.
func (c *chunk) claim(n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.claims += n
	c.account()
}

// setSealed needs c.mu.
func (c *chunk) setSealed(b *blob) {
	if c.sealed != nil {
		c.sealed.free()
		c.object.sealed.Add(-1)
	}
	if c.sealed = b; b != nil {
		c.object.sealed.Add(1)
	}
}

// clearRaw needs c.mu.
func (c *chunk) clearRaw() {
	c.raw.free()
	c.raw = nil
	c.written.reset()
}

// drop needs c.mu. Whoever finds the chunk dropped looks it up again.
func (c *chunk) drop() {
	if c.dropped {
		return
	}
	c.dropped = true
	c.clearRaw()
	c.setSealed(nil)
	c.account()
	c.array.forget(c)
}

// dropIfEmpty needs c.mu, and is for a chunk that no commit can have begun on.
func (c *chunk) dropIfEmpty() {
	if c.unsaved == 0 {
		c.drop()
	}
}

// relieve needs c.mu. It spills a chunk that was filled without waiting for room.
func (c *chunk) relieve() {
	if c.array.pool.budget.spent() {
		_ = c.raw.spill() // if scratch is full it stays here, and writers are told
		c.account()
	}
}

// evict moves the chunk's pages to scratch, unless they are about to be used.
func (c *chunk) evict() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.claims > 0 || c.dropped {
		return nil
	}
	defer c.account()
	c.array.noteSpill()
	return errors.Join(c.raw.spill(), c.sealed.spill())
}

// seal encodes the chunk if it is complete, and reports whether that brought
// bytes back from scratch.
func (c *chunk) seal() (loaded bool, err error) {
	a := c.array
	a.encoders.enter(a.base.Encoder.Width())
	defer a.encoders.leave()
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.written.full() || c.since != nil {
		return false, nil
	}
	tight, done, err := c.raw.view(0, c.raw.size)
	if err != nil {
		return false, err
	}
	sealed, err := a.encodeTight(tight, frameOf(a.meta.Chunks, c.id))
	done()
	if err != nil {
		return false, err
	}
	loaded = c.raw.hasSpilled()
	c.setSealed(sealed)
	c.clearRaw()
	c.account()
	return loaded, nil
}

// begin starts a commit's hold on the chunk.
func (c *chunk) begin() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.since = &set{size: c.written.size}
}

// end follows begin. If the commit saved the chunk, only later writes remain.
func (c *chunk) end(saved bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	since := c.since
	c.since = nil
	if saved {
		if since.count == 0 {
			c.drop()
			return
		}
		c.setSealed(nil)
		if c.written = *since; c.written.full() {
			c.array.enqueue(c)
		}
	}
	c.account()
}

// read passes apply the chunk's unsaved data within a span, layer by layer from
// the bottom up: the tight bytes, and which of them count.
func (c *chunk) read(within span, apply func(tight []byte, valid *set)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.layers(within, apply)
}

// layers is read for a caller that has c.mu.
func (c *chunk) layers(within span, apply func(tight []byte, valid *set)) error {
	if c.sealed != nil && !c.written.covers(within.lo, within.hi) {
		tight, buf, err := c.array.pool.arena.borrow(c.written.size)
		if err != nil {
			return err
		}
		defer c.array.pool.arena.put(buf)
		if err := c.array.unseal(tight, c.sealed, frameOf(c.array.meta.Chunks, c.id)); err != nil {
			return err
		}
		all := set{size: c.written.size}
		all.add(0, all.size)
		apply(tight, &all)
	}
	if c.written.overlaps(within.lo, within.hi) {
		tight, done, err := c.raw.view(within.lo, within.hi)
		if err != nil {
			return err
		}
		defer done()
		apply(tight, &c.written)
	}
	return nil
}
