package copier

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/dustin/go-humanize"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/cores"
	"github.com/zarrfs/zarrfs/internal/encode"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/mem"
	"github.com/zarrfs/zarrfs/internal/scratch"
	"github.com/zarrfs/zarrfs/internal/store"
)

const (
	// requests is how many are made of a store at once. On a disk, most wait for fsync.
	requests = 64
	// Reading runs ahead of encoding by nearAhead for each core, or by farAhead for a
	// server or a GPU. More would only be more memory to touch.
	nearAhead, farAhead = 16 << 20, 1 << 30
	// maxEngineBytes is enough for those reads. Hardly a chunk is wanted again.
	maxEngineBytes = 2 << 30
	// gpuRepaid is what a core copies in about the second that CUDA takes to start and end.
	gpuRepaid = 256 << 20
	// valueBytes is a guess at the memory of a variable-length element.
	valueBytes = 128
)

// EngineBytes returns the part of a copy's memory that its engine's cache should have.
func EngineBytes(memory int64) int64 { return min(memory/4, maxEngineBytes) }

// RepaysGPU reports whether the copy has enough to decode to start a GPU for.
func (j *Job) RepaysGPU() bool {
	var decoded float64
	for _, a := range j.arrays {
		if from := a.from.meta; !a.asStored && from.Codec.Plannable() {
			decoded += float64(len(a.from.chunks)) * float64(grid.Volume(from.Chunks.Largest())*from.Type.Size)
		}
	}
	return decoded >= float64(cores.Count())*gpuRepaid
}

// mover moves chunks, for all the arrays of a copy. One goroutine hands the work out, and
// takes its limiters' shares in the order in which they are declared.
type mover struct {
	*crew
	Resources
	log   *slog.Logger
	to    store.Store
	arena *mem.Cache[struct{}]

	spills   *limiter // the one span in the scratch directory
	shards   *limiter // encoded chunks that wait for the rest of their tile
	ahead    *limiter // blocks and slabs, as far as they are of use,
	blocks   *limiter // and as far as there is memory
	chunks   *limiter // being gathered, encoded and stored
	encoders *limiter
}

func newMover(ctx context.Context, from, to store.Store, r Resources, log *slog.Logger) (*mover, error) {
	eighth, n := r.Memory/8, int64(cores.Count())
	arena, err := mem.NewArena(max(4*eighth, 2<<20), false)
	if err != nil {
		return nil, err
	}
	ahead := n * nearAhead
	if from.Traits().Remote || to.Traits().Remote || r.Engine.Config().Device != arrayio.CPU && r.Engine.GPU().Missing() == nil {
		ahead = max(ahead, farAhead)
	}
	tasks := max(requests, 4*n)
	return &mover{
		crew: newCrew(ctx), Resources: r, log: log, to: to, arena: mem.New[struct{}](arena),
		spills: newLimiter(0, 1), shards: newLimiter(3*eighth/2, tasks), ahead: newLimiter(ahead, 2*tasks),
		blocks: newLimiter(3*eighth, 2*tasks), chunks: newLimiter(eighth, tasks), encoders: newLimiter(1<<20, 1<<20),
	}, nil
}

func (m *mover) close() error { return errors.Join(m.wait(), m.arena.Close()) }

// startBlock starts a task that holds so many bytes. There is room for two at least, so
// that one is read while the other is encoded.
func (m *mover) startBlock(group *sync.WaitGroup, size int64, task func() error) {
	give := m.take(m.ahead, min(size, m.ahead.size/2))
	if give != nil && !m.start(group, m.blocks, size, func() error { defer give(); return task() }) {
		give()
	}
}

// transfer is the moving of one array.
type transfer struct {
	*mover
	*array
	plan     plan
	itemSize int64
	done     []int64 // the copy's objects that were stored before, in order
	reader   *arrayio.Reader
	encoder  *encode.Array
	// compressors are for variable-length elements that must be encoded.
	compressors func() (*chain.Chain, error)
}

func (m *mover) newTransfer(a *array) *transfer {
	t := &transfer{mover: m, array: a, itemSize: a.Array.Type.Size, compressors: sync.OnceValues(a.Compressors)}
	r := room{block: m.blocks.size / 2, scratch: scratch.Free(m.Scratch) / 4 * 3}
	if a.Array.Type.IsVariable() {
		t.itemSize, r.scratch = valueBytes, 0
	}
	t.plan = problem{a.from.window, a.Array, t.itemSize, a.asStored, a.from.absent > int64(len(a.from.chunks))}.plan(r)
	if t.plan.wanted > 0 && r.scratch < t.plan.wanted && !a.Array.Type.IsVariable() {
		m.log.Warn(fmt.Sprintf("%s is decoded %.1f times over: to avoid that, give --scratch a directory with %s free, or raise --cache",
			a.label, t.plan.passes, humanize.IBytes(uint64(t.plan.wanted/3*4))))
	}
	return t
}

func (t *transfer) bytes(box grid.Box) int64 { return grid.Volume(box.Shape) * t.itemSize }

// spans yields those that have anything to store, without a look at the others.
func (t *transfer) spans() iter.Seq[grid.Box] {
	return func(yield func(grid.Box) bool) {
		g := t.plan.spans
		if t.from.absent == 0 || t.fillsIn {
			for n := int64(0); n < g.Len() && yield(g.Clipped(n)); n++ {
			}
			return
		}
		touched := map[int64]bool{}
		for _, chunk := range t.from.chunks {
			box, _ := t.from.boxOf(t.from.meta.Chunks, chunk)
			for n := range chunksIn(g, box) {
				touched[n] = true
			}
		}
		for _, n := range slices.Sorted(maps.Keys(touched)) {
			if !yield(g.Clipped(n)) {
				return
			}
		}
	}
}

// holds reports whether a box may have anything but the copy's fill value.
func (t *transfer) holds(box grid.Box) bool { return t.fillsIn || t.from.holds(box) }

// wants reports whether any of a box is still to be stored.
func (t *transfer) wants(box grid.Box) bool {
	if len(t.done) == 0 {
		return t.holds(box)
	}
	for n := range chunksIn(t.Array.Objects, box) {
		if _, done := slices.BinarySearch(t.done, n); !done && t.holds(t.Array.Objects.Clipped(n).Intersect(box)) {
			return true
		}
	}
	return false
}

// run hands out all of the array's work, and does not wait for the last of it.
func (t *transfer) run() {
	t.reader = t.Engine.Open(t.from, t.from.path, t.from.meta).NewReader()
	t.reader.Early = true
	t.encoder = t.Engine.Open(t.to, t.path, t.Array).Encoder
	var tiles sync.WaitGroup
	for span := range t.spans() {
		switch {
		case !t.wants(span):
			t.Advanced(t.bytes(span))
		case t.plan.slab != nil:
			t.spill(&tiles, span)
		default:
			t.copyTile(&tiles, span, t.read)
		}
		if t.failed() {
			break
		}
	}
	t.start(nil, nil, 0, func() error {
		tiles.Wait()
		t.reader.Close()
		return nil
	})
}

// copyTile adds to the group a task that ends when the tile is stored.
func (t *transfer) copyTile(group *sync.WaitGroup, tile grid.Box, load loader) {
	if t.asStored && t.SameObjects && !t.fillsIn {
		if number, ok := t.from.exactly(t.from.meta.Objects, tile); ok {
			t.copyObject(group, tile, number)
			return
		}
	}
	out := t.newOutput(tile)
	if out == nil {
		return
	}
	blocks := new(sync.WaitGroup)
	for _, block := range cut(tile, every(t.Array.Chunks, t.plan.block)).touching(tile) {
		if t.failed() {
			break
		} else if !t.wants(block) {
			t.Advanced(t.share(block))
			continue
		}
		t.startBlock(blocks, t.bytes(block), func() error {
			defer t.Advanced(t.share(block))
			return t.copyBlock(out, block, load)
		})
	}
	t.start(group, nil, 0, func() error {
		blocks.Wait()
		return out.finish()
	})
}

// share is how much progress a block makes. Spilling it makes the rest.
func (t *transfer) share(block grid.Box) int64 {
	if t.plan.slab != nil {
		return t.bytes(block) / 2
	}
	return t.bytes(block)
}

// copyObject copies an object as it is stored.
func (t *transfer) copyObject(group *sync.WaitGroup, tile grid.Box, number int64) {
	was, _ := t.from.find(number)
	size, limit := max(was.size, 0), t.blocks.size/2
	t.startBlock(group, min(size, limit), func() error {
		defer t.Advanced(t.bytes(tile))
		buf, key, own := t.arena.Alloc(min(size, limit)), t.from.key(number), first(chunksIn(t.Array.Objects, tile))
		defer t.arena.Free(buf)
		get := func(r store.Request) ([]byte, error) {
			r.Buffer = buf.Bytes
			data, _, err := t.from.Get(t.ctx, key, r)
			if err != nil {
				return nil, fmt.Errorf("%s: chunk %q: %w", t.label, key, err)
			}
			return data, nil
		}
		if size <= limit {
			data, err := get(store.Request{Limit: limit})
			if err != nil {
				return err
			}
			return t.put(own, data)
		}
		s, err := newSpool(t.Scratch)
		if err != nil {
			return err
		}
		defer s.close()
		for at := int64(0); at < size; at += limit {
			data, err := get(store.Request{Offset: at, Length: min(limit, size-at)})
			if err == nil {
				_, err = s.add(data)
			}
			if err != nil {
				return err
			}
		}
		return s.view(func(all []byte) error { return t.put(own, all) })
	})
}

func first[T any](items iter.Seq[T]) (item T) {
	for item = range items {
		break
	}
	return item
}

// put stores one of the copy's objects, where nothing may be yet.
func (t *transfer) put(object int64, parts ...[]byte) error {
	return putNew(t.ctx, t.to, store.Join(t.path, t.Array.Key(object)), parts...)
}

func putNew(ctx context.Context, s store.Store, key string, parts ...[]byte) error {
	if _, err := s.Put(ctx, key, store.Absent, parts...); err != nil {
		return fmt.Errorf("%s: %w", s, err)
	}
	return nil
}
