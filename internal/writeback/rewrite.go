package writeback

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/zarrfs/zarrfs/internal/arrayio/fetch"
	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/panics"
	"github.com/zarrfs/zarrfs/internal/store"
)

const (
	// maxFetchBuffer is the largest stored object that is read outside the heap.
	maxFetchBuffer = 1 << 30
	// shardSlack allows for the unused space that other writers leave in shards.
	shardSlack = 64 << 20
)

// errDamaged marks a stored object that cannot be merged with. It is never taken
// for fill values: only writing all of it replaces it.
var errDamaged = fmt.Errorf("a partial write cannot keep %w", fetch.ErrCorrupt)

// rewrite makes an object's next content from its stored one and its edits. An
// object without shards is treated as a shard of one chunk with no index.
type rewrite struct {
	*Array
	object int64
	key    string
	frame  frame
	counts []int64 // of a shard's chunks
	chunks []*chunk

	zeros   []*zeroed
	edits   []edit
	unsaved int64 // bytes in the edits
	blind   bool  // they replace every element
	guarded bool  // they zero a gap, unless another writer has been there
}

func (a *Array) newRewrite(object int64, chunks []*chunk, zeros []*zeroed) *rewrite {
	r := &rewrite{Array: a, object: object, key: a.keyOf(object), frame: frameOf(a.meta.Objects, object), chunks: chunks}
	if a.meta.Sharding != nil {
		r.counts = a.meta.ShardCounts(object)
	}
	r.plan(zeros)
	return r
}

func (r *rewrite) plan(zeros []*zeroed) {
	r.zeros, r.edits = zeros, r.editsOf(r.object, r.chunks, zeros)
	r.unsaved, r.blind = 0, len(r.edits) == r.chunksIn(r.object)
	for _, e := range r.edits {
		r.unsaved += e.unsaved
		r.blind = r.blind && e.covered
	}
	r.guarded = slices.ContainsFunc(r.edits, func(e edit) bool { return e.zeroes }) &&
		slices.ContainsFunc(zeros, func(z *zeroed) bool { return z.since != nil })
}

// attempt is one try's idea of the object.
type attempt struct {
	found                 // with the version store.Any if the store was not asked
	slots        [][]byte // encoded chunks; nil for one that is not stored
	keepsPadding bool
	cleanup      []func()
}

// newAttempt returns an attempt that the caller frees.
func (r *rewrite) newAttempt() *attempt {
	return &attempt{found: found{key: r.key}, slots: make([][]byte, grid.Volume(r.counts))}
}

func (d *attempt) free() {
	for _, f := range d.cleanup {
		f()
	}
}

func (r *rewrite) attempt(ctx context.Context, asked time.Time) error {
	d := r.newAttempt()
	defer d.free()
	loadErr := r.prepare(ctx, d)
	if r.isContested() {
		// A program that appends changes the shape first. Any of its data in the
		// version that was just seen is therefore known to a look that starts now.
		asked = time.Now()
	}
	shape, err := r.check(ctx, asked)
	if err == nil && r.grownInto(r.frame, shape) {
		err = ErrOutdated
	}
	// A changed array explains a loadErr too.
	if err := cmp.Or(err, loadErr); err != nil || len(r.edits) == 0 {
		return err
	}
	done := make([]func(), len(r.edits))
	err = r.inParallel(len(r.edits), func(i int) (err error) {
		e := &r.edits[i]
		d.slots[e.slot], done[i], err = r.apply(e, d.slots[e.slot], d.keepsPadding)
		return err
	})
	d.cleanup = append(d.cleanup, slices.DeleteFunc(done, func(f func()) bool { return f == nil })...)
	if err != nil {
		return err
	}
	return r.put(ctx, d)
}

// isContested reports whether the object may have become part of a longer array.
func (r *rewrite) isContested() bool { return r.appends || r.frame.padded() }

// prepare learns as much of the stored object as the commit depends on.
func (r *rewrite) prepare(ctx context.Context, d *attempt) (err error) {
	if r.blind && (r.guarded || r.isContested()) {
		if d.found, err = r.stat(ctx, r.key); err != nil {
			return err
		}
	}
	spared := func(z *zeroed) bool { return r.guarded && z.since != nil && !z.since.holds(d.found) }
	if !r.blind || slices.ContainsFunc(r.zeros, spared) {
		if err := r.load(ctx, d); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(r.zeros, spared) {
		r.plan(slices.DeleteFunc(slices.Clone(r.zeros), spared))
	}
	if len(r.edits) == 0 {
		return nil
	}
	if d.keepsPadding, err = r.mayHoldSteps(ctx, d); err != nil {
		return err
	}
	if !r.blind {
		return r.divide(d)
	}
	if d.keepsPadding && !d.loaded {
		err = r.load(ctx, d)
	}
	if d.keepsPadding && err == nil {
		err = r.divide(d)
	}
	if errors.Is(err, errDamaged) { // No append has stored that, and the edits mend it.
		return nil
	}
	return err
}

// load reads the object from the store, never from the cache, which may be old.
func (r *rewrite) load(ctx context.Context, d *attempt) (err error) {
	request := store.Request{Limit: r.sizeLimit(len(d.slots))}
	if n := roomFor(r.bytesIn(r.frame.stored)); n <= maxFetchBuffer {
		room, buf, err := r.pool.arena.borrow(n)
		if err != nil {
			return err
		}
		d.cleanup = append(d.cleanup, func() { r.pool.arena.put(buf) })
		request.Buffer = room
	}
	content, info, err := r.base.Store.Get(ctx, r.key, request)
	switch {
	case errors.Is(err, store.ErrNotFound):
		info = store.Info{Version: store.Absent}
	case errors.Is(err, store.ErrTooLarge):
		return fmt.Errorf("%w: %w", errDamaged, err)
	case err != nil:
		return err
	}
	d.loaded, d.content, d.info = true, content, info
	r.pool.stats.BytesFetched.Add(int64(len(content)))
	return nil
}

// divide fills the slots from the loaded object.
func (r *rewrite) divide(d *attempt) error {
	switch {
	case d.info.Version == store.Absent:
	case len(d.content) == 0:
		return fmt.Errorf("%w: it is empty", errDamaged)
	case r.meta.Sharding == nil:
		d.slots[0] = d.content
	default:
		if err := r.split(d.slots, d.content); err != nil {
			return fmt.Errorf("%w: %w", errDamaged, err)
		}
	}
	return nil
}

func (r *rewrite) sizeLimit(slots int) int64 {
	limit := r.meta.Codec.EncodedLimit(r.meta.Chunks.Largest())
	if r.meta.Sharding == nil {
		return limit
	}
	limit, err := grid.Product(limit, int64(slots), 2)
	if err != nil {
		return grid.MaxProduct
	}
	return limit + r.meta.Sharding.IndexSize(r.counts) + shardSlack
}

// split finds a shard's chunks, and leaves them encoded.
func (r *rewrite) split(slots [][]byte, shard []byte) (err error) {
	defer panics.Contain(&err)
	sharding := r.meta.Sharding
	size, indexSize := int64(len(shard)), sharding.IndexSize(r.counts)
	if size < indexSize {
		return fmt.Errorf("the shard has %d bytes, and its index alone needs %d", size, indexSize)
	}
	index := shard[size-indexSize:]
	if sharding.IndexAtStart {
		index = shard[:indexSize]
	}
	extents, err := sharding.DecodeIndex(index, r.counts, size)
	if err != nil {
		return err
	}
	for slot, e := range extents {
		if e != chain.Missing {
			slots[slot] = shard[e.Offset : e.Offset+e.Length]
		}
	}
	return nil
}

func (r *rewrite) put(ctx context.Context, d *attempt) (err error) {
	// Merging took time, in which the array may have been seen to go.
	if _, err := r.check(ctx, time.Time{}); err != nil {
		return err
	}
	if !r.storesFill && !slices.ContainsFunc(d.slots, func(chunk []byte) bool { return chunk != nil }) {
		// Only with a version can the store tell whether a removal is safe.
		if d.info.Version == store.Any {
			if d.found, err = r.stat(ctx, r.key); err != nil {
				return err
			}
		}
		if r.announce(d); d.info.Version == store.Absent && !r.base.Store.Traits().Remote {
			return nil
		}
		if err := r.base.Store.Delete(ctx, r.key, d.info.Version); !errors.Is(err, store.ErrUnsafeDelete) {
			return err
		}
		// It could take a rival's newer object, or be undone by a late put, so fill is stored.
	}
	parts := d.slots
	if r.meta.Sharding != nil {
		parts, err = r.meta.Sharding.Assemble(d.slots, r.counts)
	} else if parts[0] == nil {
		parts[0], err = r.encodeFill()
	}
	if err != nil {
		return err
	}
	r.announce(d, parts...)
	_, err = r.base.Store.Put(ctx, r.key, d.info.Version, parts...)
	return err
}

// announce tells the baselines that the object's next content is not another writer's.
func (r *rewrite) announce(d *attempt, parts ...[]byte) {
	baselines := r.liveBaselines()
	if len(baselines) == 0 {
		return
	}
	next := digest(r.key, parts...)
	for _, m := range baselines {
		if r.blind || m.holds(d.found) {
			m.addOwn(next)
		}
	}
}

func (r *rewrite) encodeFill() (_ []byte, err error) {
	defer panics.Contain(&err)
	return r.base.Encoder.Chunk(nil, bytes.Repeat(r.meta.Fill, int(grid.Volume(r.frame.stored))), r.frame.stored)
}
