package writeback

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/zarrfs/zarrfs/internal/codec"
	"github.com/zarrfs/zarrfs/internal/grid"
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
var errDamaged = errors.New("the stored data that a partial write must keep is damaged")

// rewrite makes an object's next content from its stored one and its edits. An
// object without shards is treated as a shard of one chunk with no index.
type rewrite struct {
	*Array
	object  int64
	key     string
	frame   frame
	counts  []int64 // of a shard's chunks
	edits   []edit
	unsaved int64 // bytes in the edits
	blind   bool  // they replace every element
}

func (a *Array) newRewrite(object int64, chunks []*chunk, zeros []*zeroed) *rewrite {
	r := &rewrite{
		Array:  a,
		object: object,
		key:    store.Join(a.base.Path, a.meta.Key(object)),
		frame:  frameOf(a.meta.Objects, object),
		edits:  a.editsOf(object, chunks, zeros),
	}
	if a.meta.Sharding != nil {
		r.counts = a.meta.ShardCounts(object)
	}
	r.blind = len(r.edits) == a.chunksIn(object)
	for _, e := range r.edits {
		r.unsaved += e.unsaved
		r.blind = r.blind && e.covered
	}
	return r
}

// draft is one attempt's idea of the object.
type draft struct {
	slots   [][]byte // encoded chunks; nil for one that is not stored
	version store.Version
	cleanup []func()
}

func (r *rewrite) attempt(ctx context.Context, asked time.Time) error {
	d := &draft{slots: make([][]byte, grid.Volume(r.counts)), version: store.Any}
	defer func() {
		for _, f := range d.cleanup {
			f()
		}
	}()
	shape, err := r.prepare(ctx, d, asked)
	if err != nil {
		return err
	}
	done := make([]func(), len(r.edits))
	err = r.inParallel(len(r.edits), func(i int) (err error) {
		e := &r.edits[i]
		d.slots[e.slot], done[i], err = r.apply(e, d.slots[e.slot], r.grownInto(e.frame, shape))
		return err
	})
	d.cleanup = append(d.cleanup, slices.DeleteFunc(done, func(f func()) bool { return f == nil })...)
	if err != nil {
		return err
	}
	return r.put(ctx, d)
}

// prepare loads as much of the stored object as is kept, and returns the array's
// current shape.
func (r *rewrite) prepare(ctx context.Context, d *draft, asked time.Time) ([]int64, error) {
	var loadErr error
	if !r.blind {
		loadErr = r.load(ctx, d)
	}
	if r.frame.padded() {
		// A program that appends changes the shape first. Any of its data in what
		// was just loaded is therefore known to a look that starts now.
		asked = time.Now()
	}
	shape, err := r.watch.check(ctx, asked)
	if err != nil {
		return nil, err // it explains a loadErr too
	}
	if r.blind && r.grownInto(r.frame, shape) {
		loadErr = r.load(ctx, d)
	}
	return shape, loadErr
}

// load reads the object from the store, never from the cache, which may be old.
func (r *rewrite) load(ctx context.Context, d *draft) error {
	request := store.Request{Limit: r.sizeLimit(len(d.slots))}
	if n := roomFor(r.bytesIn(r.frame.stored)); n <= maxFetchBuffer {
		room, buf, err := r.pool.arena.borrow(n)
		if err != nil {
			return err
		}
		d.cleanup = append(d.cleanup, func() { r.pool.arena.put(buf) })
		request.Buffer = room
	}
	data, info, err := r.base.Store.Get(ctx, r.key, request)
	switch {
	case errors.Is(err, store.ErrNotFound):
		d.version = store.Absent
		return nil
	case err != nil:
		return err
	case len(data) == 0:
		return fmt.Errorf("%w: it is empty", errDamaged)
	}
	r.pool.stats.BytesFetched.Add(int64(len(data)))
	d.version = info.Version
	if r.meta.Sharding == nil {
		d.slots[0] = data
	} else if err := r.split(d.slots, data); err != nil {
		return fmt.Errorf("%w: %w", errDamaged, err)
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
	defer contain(&err)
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
		if e != codec.Missing {
			slots[slot] = shard[e.Offset : e.Offset+e.Length]
		}
	}
	return nil
}

func (r *rewrite) put(ctx context.Context, d *draft) (err error) {
	if !slices.ContainsFunc(d.slots, func(chunk []byte) bool { return chunk != nil }) {
		if d.version == store.Absent {
			return nil
		}
		if err := r.base.Store.Delete(ctx, r.key, d.version); !errors.Is(err, store.ErrUnsafeDelete) {
			return err
		}
		// This server would delete even a rival's newer object, so fill is stored.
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
	_, err = r.base.Store.Put(ctx, r.key, d.version, parts...)
	return err
}

func (r *rewrite) encodeFill() (_ []byte, err error) {
	defer contain(&err)
	return r.base.Encode(nil, bytes.Repeat(r.meta.Fill, int(grid.Volume(r.frame.stored))), r.frame.stored)
}
