package writeback

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/stats"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/memstore"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

const ample = 256 << 20

var (
	must        = storetest.Must
	wantError   = storetest.WantError
	errInjected = errors.New("injected failure")
)

// spec describes a uint16 array, unless it says otherwise.
type spec struct {
	shape, chunks, shards []int64
	dtype, fill           string
	codecs                string // after bytes
	indexAtStart          bool
}

func jsonList(v []int64) []byte {
	text, _ := json.Marshal(append([]int64{}, v...))
	return text
}

func (s spec) parse(t testing.TB) *metadata.Array {
	t.Helper()
	if s.dtype == "" {
		s.dtype = "uint16"
	}
	if s.fill == "" {
		s.fill = "0"
	}
	const little = `{"name":"bytes","configuration":{"endian":"little"}}`
	codecs, objects := little+s.codecs, s.chunks
	if s.shards != nil {
		location := map[bool]string{true: "start", false: "end"}[s.indexAtStart]
		objects = s.shards
		codecs = fmt.Sprintf(`{"name":"sharding_indexed","configuration":{"chunk_shape":%s,"codecs":[%s],
			"index_codecs":[%s,{"name":"crc32c"}],"index_location":%q}}`, jsonList(s.chunks), codecs, little, location)
	}
	return parsed(t, metadata.ParseV3(fmt.Appendf(nil, `{"zarr_format":3,"node_type":"array","shape":%s,"data_type":%q,
		"chunk_grid":{"name":"regular","configuration":{"chunk_shape":%s}},"chunk_key_encoding":{"name":"default"},
		"fill_value":%s,"codecs":[%s]}`, jsonList(s.shape), s.dtype, jsonList(objects), s.fill, codecs)))
}

func parsed(t testing.TB, m metadata.Metadata) *metadata.Array {
	t.Helper()
	must(t, m.Err)
	return m.Array
}

const withZstd = `,{"name":"zstd","configuration":{"level":1,"checksum":true}}`

// rig is one mount's view of one array.
type rig struct {
	*Array
	t       testing.TB
	store   *storetest.Faulty
	stats   *stats.Counters
	log     lockedBuffer
	current atomic.Pointer[metadata.Array]
}

type lockedBuffer struct {
	sync.Mutex
	bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	return b.Buffer.Write(p)
}

func newRig(t testing.TB, s spec, budget int64) *rig {
	t.Helper()
	return attach(t, memstore.New(), s.parse(t), budget)
}

// attach checks at the test's end that every buffer and slot was given back.
func attach(t testing.TB, s store.Store, meta *metadata.Array, budget int64) *rig {
	t.Helper()
	r := &rig{t: t, store: &storetest.Faulty{Store: s}, stats: new(stats.Counters)}
	log := slog.New(slog.NewTextHandler(&r.log, nil))
	engine, err := arrayio.NewEngine(arrayio.Config{Device: arrayio.CPU, CacheBytes: 32 << 20, Log: log, Stats: r.stats})
	must(t, err)
	pool := NewPool(Config{DirtyBytes: budget, Scratch: t.TempDir(), Log: log, Stats: r.stats})
	r.current.Store(meta)
	r.Array = pool.Open(engine.Open(r.store, "a", meta), r.check)
	t.Cleanup(func() {
		r.Discard()
		r.settle()
		pool.arena.trim(0)
		left := [...]int64{pool.arena.resident, pool.budget.used.Load(), pool.budget.draining, pool.budget.overhead,
			int64(pool.budget.resting.Len()), int64(pool.scratch.inUse), pool.DirtyBytes(), int64(len(pool.arrays))}
		if left != [len(left)]int64{} {
			t.Errorf("resident, used, draining, overhead, resting, slots, dirty, arrays = %v; want none", left)
		}
		pool.Close()
		must(t, engine.Close())
	})
	return r
}

func (r *rig) check(context.Context, time.Time) ([]int64, error) {
	if now := r.current.Load(); now != nil {
		return now.Shape, nil
	}
	return nil, ErrOutdated
}

// settle waits for background work. Nothing may be writing.
func (r *rig) settle() { r.pool.workers.Wait() }

func (r *rig) write(p []byte, off int64) {
	r.t.Helper()
	must(r.t, r.WriteAt(p, off))
}

func (r *rig) stream(p []byte, off int64, step int) {
	r.t.Helper()
	for at := 0; at < len(p); at += step {
		r.write(p[at:min(at+step, len(p))], off+int64(at))
	}
}

func (r *rig) flush() {
	r.t.Helper()
	must(r.t, r.Flush(r.t.Context()))
}

func (r *rig) read(off, n int64) ([]byte, error) {
	reader := r.base.NewReader()
	defer reader.Close()
	p := bytes.Repeat([]byte{0xee}, int(n))
	return p, r.ReadAt(r.t.Context(), reader, p, off)
}

func (r *rig) wantRead(want []byte, off int64) {
	r.t.Helper()
	got, err := r.read(off, int64(len(want)))
	must(r.t, err)
	wantBytes(r.t, "read", got, want)
}

func (r *rig) failOn(ops ...string) {
	r.store.SetHook(func(op, _ string) error {
		for _, failing := range ops {
			if op == failing {
				return errInjected
			}
		}
		return nil
	})
}

func (r *rig) wantCalls(op string, want int64) {
	r.t.Helper()
	if got := r.store.Calls(op); int64(got) != want {
		r.t.Errorf("%d calls of %s, want %d", got, op, want)
	}
}

func (r *rig) wantEncodedOnce() {
	r.t.Helper()
	want := r.meta.Chunks.Len() * r.bytesIn(r.meta.Chunks.Largest())
	if got := r.stats.BytesEncodedCPU.Load(); got != want {
		r.t.Errorf("encoded %d bytes, want %d", got, want)
	}
	r.wantCalls(storetest.OpPut, r.meta.Objects.Len())
	r.wantCalls(storetest.OpGet, 0)
}

// storedChunk returns nil for a chunk that is not stored.
func (r *rig) storedChunk(chunk int64) []byte {
	r.t.Helper()
	object, slot := r.meta.Locate(chunk)
	data, _, err := r.store.Store.Get(r.t.Context(), "a/"+r.meta.Key(object), store.Request{})
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	must(r.t, err)
	sharding := r.meta.Sharding
	if sharding == nil {
		return data
	}
	counts := r.meta.ShardCounts(object)
	index := data[:sharding.IndexSize(counts)]
	if !sharding.IndexAtStart {
		index = data[len(data)-len(index):]
	}
	if len(index) == len(data) {
		r.t.Fatalf("shard %d is stored with nothing in it", object)
	}
	extents, err := sharding.DecodeIndex(index, counts, int64(len(data)))
	must(r.t, err)
	if extents[slot] == chain.Missing {
		return nil
	}
	return data[extents[slot].Offset:][:extents[slot].Length]
}

// wantStored reads the store element by element, with none of the package's
// arithmetic. Padding must be the fill value, and no chunk may be all of it.
func (r *rig) wantStored(want []byte) {
	r.t.Helper()
	meta, got := r.meta, filled(r.meta)
	for chunk := range meta.Chunks.Len() {
		stored := r.storedChunk(chunk)
		if stored == nil {
			continue
		}
		box := meta.Chunks.Bounds(chunk)
		decoded := make([]byte, r.bytesIn(box.Shape))
		must(r.t, meta.Codec.Decode(decoded, stored, box.Shape))
		if !meta.FillIsNull && bytes.Equal(decoded, bytes.Repeat(meta.Fill, int(grid.Volume(box.Shape)))) {
			r.t.Fatalf("chunk %d is stored although it equals the fill value", chunk)
		}
		eachElement(meta, box, func(inBox, inFile int64) {
			element := decoded[inBox:][:r.item]
			if inFile >= 0 {
				copy(got[inFile:], element)
			} else if !bytes.Equal(element, meta.Fill) {
				r.t.Fatalf("the padding of chunk %d holds %v", chunk, element)
			}
		})
	}
	wantBytes(r.t, "the store", got, want)
}

// eachElement gives the byte offsets of a box's elements; -1 is outside the array.
func eachElement(meta *metadata.Array, box grid.Box, f func(inBox, inFile int64)) {
	for n := range grid.Volume(box.Shape) {
		rest, index, stride, inside := n, int64(0), int64(1), true
		for i := len(box.Shape) - 1; i >= 0; i-- {
			x := box.Origin[i] + rest%box.Shape[i]
			rest, index, stride = rest/box.Shape[i], index+x*stride, stride*meta.Shape[i]
			inside = inside && x < meta.Shape[i]
		}
		if inside {
			f(n*meta.Type.Size, index*meta.Type.Size)
		} else {
			f(n*meta.Type.Size, -1)
		}
	}
}

func filled(meta *metadata.Array) []byte {
	return bytes.Repeat(meta.Fill, int(grid.Volume(meta.Shape)))
}

func noise(rng *rand.Rand, n int64) []byte {
	p := make([]byte, n)
	for i := range p {
		p[i] = byte(rng.Uint32())
	}
	return p
}

func seeded(seed int) *rand.Rand { return rand.New(rand.NewPCG(uint64(seed), 1)) }

func wantBytes(t testing.TB, what string, got, want []byte) {
	t.Helper()
	if bytes.Equal(got, want) {
		return
	}
	at := 0
	for got[at] == want[at] {
		at++
	}
	t.Fatalf("%s has %#x at byte %d of %d, want %#x", what, got[at], at, len(want), want[at])
}

// holdNext makes the next call of an operation wait. It returns a function that
// waits for that call, and one that lets it go on.
func (r *rig) holdNext(op string) (arrived, release func()) {
	reached, released := make(chan struct{}), make(chan struct{})
	var taken atomic.Bool
	r.store.SetHook(func(called, _ string) error {
		if called == op && !taken.Swap(true) {
			close(reached)
			<-released
		}
		return nil
	})
	release = sync.OnceFunc(func() { close(released) })
	r.t.Cleanup(release)
	return func() {
		select {
		case <-reached:
		case <-time.After(time.Minute):
			r.t.Fatalf("%s was never called", op)
		}
	}, release
}

// flushAside starts a Flush, and returns a function that waits for its success.
func (r *rig) flushAside() (wait func()) {
	done := make(chan error, 1)
	go func() { done <- r.Flush(context.Background()) }()
	return func() {
		r.t.Helper()
		must(r.t, <-done)
	}
}
