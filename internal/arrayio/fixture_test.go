package arrayio

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/zarrfs/zarrfs/internal/arrayio/fetch"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/offload"
	"github.com/zarrfs/zarrfs/internal/offload/gputest"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/memstore"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

func TestMain(m *testing.M) {
	gputest.RunIfWorker()
	idleAfter, fetch.FailureMemory = time.Hour, time.Hour // so that no test depends on its speed
	os.Exit(m.Run())
}

const (
	little      = `{"name":"bytes","configuration":{"endian":"little"}}`
	big         = `{"name":"bytes","configuration":{"endian":"big"}}`
	zstdSummed  = `{"name":"zstd","configuration":{"level":1,"checksum":true}}`
	zstdBare    = `{"name":"zstd","configuration":{"level":1,"checksum":false}}`
	gzipCodec   = `{"name":"gzip","configuration":{"level":1}}`
	zlibCodec   = `{"name":"numcodecs.zlib","configuration":{"level":1}}`
	lz4Codec    = `{"name":"numcodecs.lz4"}`
	crc32cCodec = `{"name":"crc32c"}`
)

func blosc(name, shuffle string, typeSize, blockSize int) string {
	return fmt.Sprintf(`{"name":"blosc","configuration":{"cname":%q,"clevel":5,"shuffle":%q,"typesize":%d,"blocksize":%d}}`,
		name, shuffle, typeSize, blockSize)
}

// layout is how a fixture is stored. The zero codecs are checksummed zstd.
type layout struct {
	dtype                 string
	shape, chunks, shards []int64
	codecs                string
}

// fixture is an array in a memory store, beside its content as a plain file.
type fixture struct {
	store store.Store
	meta  *metadata.Array
	whole []byte
}

func list(values []int64) []byte {
	text, _ := json.Marshal(append([]int64{}, values...))
	return text
}

func (l layout) parse(t *testing.T) *metadata.Array {
	t.Helper()
	if l.codecs == "" {
		l.codecs = little + "," + zstdSummed
	}
	if l.shards != nil {
		l.codecs = fmt.Sprintf(`{"name":"sharding_indexed","configuration":{"chunk_shape":%s,"codecs":[%s],"index_codecs":[%s,%s]}}`,
			list(l.chunks), l.codecs, little, crc32cCodec)
		l.chunks = l.shards
	}
	parsed := metadata.ParseV3(fmt.Appendf(nil, `{"zarr_format":3,"node_type":"array","shape":%s,"data_type":%q,"fill_value":42,
		"chunk_grid":{"name":"regular","configuration":{"chunk_shape":%s}},"chunk_key_encoding":{"name":"default"},"codecs":[%s]}`,
		list(l.shape), l.dtype, list(l.chunks), l.codecs))
	storetest.Must(t, parsed.Err)
	return parsed.Array
}

// newFixture stores compressible noise, except in the chunks that missing names.
func newFixture(t *testing.T, l layout, missing func(chunk int64) bool) *fixture {
	t.Helper()
	f := &fixture{store: memstore.New(), meta: l.parse(t)}
	f.rewrite(t, 1, missing)
	return f
}

func (f *fixture) rewrite(t *testing.T, seed uint64, missing func(chunk int64) bool) {
	t.Helper()
	m, rng := f.meta, rand.New(rand.NewPCG(seed, 0))
	f.whole = make([]byte, m.Size())
	period := f.whole[:min(len(f.whole), 4<<20+19)] // prime to every layout
	for i := range period {
		period[i] = byte(i/4096) + byte(rng.Uint32())&3<<(i%2*2)
	}
	grid.Repeat(f.whole, period)
	objects := map[int64][][]byte{}
	for chunk := range m.Chunks.Len() {
		object, slot := m.Locate(chunk)
		if objects[object] == nil {
			objects[object] = make([][]byte, grid.Volume(m.ShardCounts(object)))
		}
		bounds, inside := m.Chunks.Bounds(chunk), m.Chunks.Clipped(chunk)
		if missing != nil && missing(chunk) {
			f.piece(inside).FromElement(m.Type.Size).Gather(f.whole, m.Fill)
			continue
		}
		decoded := make([]byte, grid.Volume(bounds.Shape)*m.Type.Size)
		inside.Within(bounds, m.Type.Size).Gather(decoded, f.slice(inside))
		var err error
		objects[object][slot], err = m.Codec.Encode(nil, decoded, bounds.Shape)
		storetest.Must(t, err)
	}
	for object, parts := range objects {
		var err error
		if m.Sharding != nil {
			parts, err = m.Sharding.Assemble(parts, m.ShardCounts(object))
			storetest.Must(t, err)
		} else if parts[0] == nil {
			storetest.Must(t, f.store.Delete(t.Context(), f.key(object), store.Any))
			continue
		}
		_, err = f.store.Put(t.Context(), f.key(object), store.Any, parts...)
		storetest.Must(t, err)
	}
}

func (f *fixture) key(object int64) string { return "a/" + f.meta.Key(object) }

func (f *fixture) piece(box grid.Box) grid.Piece {
	return box.Within(grid.Box{Origin: make([]int64, len(box.Shape)), Shape: f.meta.Shape}, f.meta.Type.Size)
}

func (f *fixture) slice(box grid.Box) []byte {
	content := make([]byte, grid.Volume(box.Shape)*f.meta.Type.Size)
	f.piece(box).Scatter(content, f.whole)
	return content
}

func (f *fixture) randomBox(rng *rand.Rand) (box grid.Box) {
	for _, length := range f.meta.Shape {
		origin := rng.Int64N(length)
		box.Origin, box.Shape = append(box.Origin, origin), append(box.Shape, 1+rng.Int64N(length-origin))
	}
	return box
}

// damage replaces a stored object with what change makes of it.
func (f *fixture) damage(t *testing.T, object int64, change func([]byte) []byte) {
	t.Helper()
	data, _, err := f.store.Get(t.Context(), f.key(object), store.Request{})
	storetest.Must(t, err)
	_, err = f.store.Put(t.Context(), f.key(object), store.Any, change(data))
	storetest.Must(t, err)
}

func (f *fixture) open(t *testing.T, e *Engine) *Reader {
	t.Helper()
	return reopen(t, e.Open(f.store, "a", f.meta))
}

func reopen(t *testing.T, a *Array) *Reader {
	t.Helper()
	r := a.NewReader()
	t.Cleanup(r.Close)
	return r
}

// scan reads a range front to back, as a program would, and checks every byte.
func (f *fixture) scan(t *testing.T, r *Reader, from, to int) {
	t.Helper()
	buf := make([]byte, 128<<10)
	for off := from; off < to; off += len(buf) {
		want := f.whole[off:min(off+len(buf), to)]
		if err := r.ReadAt(t.Context(), buf[:len(want)], int64(off)); err != nil || !bytes.Equal(buf[:len(want)], want) {
			t.Errorf("%d bytes at %d are wrong: %v", len(want), off, err)
			return
		}
	}
}

func (f *fixture) scanAll(t *testing.T, r *Reader) {
	t.Helper()
	f.scan(t, r, 0, len(f.whole))
}

// takeTurns has each of some readers scan its own part of the array. Read-ahead
// ends between their reads, so what is decoded does not depend on timing.
func (f *fixture) takeTurns(t *testing.T, a *Array, readers int) {
	t.Helper()
	const step = 128 << 10
	all, part := make([]*Reader, readers), len(f.whole)/readers
	for i := range all {
		all[i] = reopen(t, a)
	}
	for off := 0; off < part; off += step {
		for i, r := range all {
			f.scan(t, r, i*part+off, i*part+off+step)
			a.engine.loads.Wait()
		}
	}
}

// newEngine's cleanup fails the test if a buffer was never released.
func newEngine(t *testing.T, cfg Config) *Engine {
	t.Helper()
	if cfg.CacheBytes == 0 {
		cfg.CacheBytes = 64 << 20
	}
	e, err := NewEngine(cfg)
	storetest.Must(t, err)
	t.Cleanup(func() {
		if err := e.Close(); err != nil {
			t.Error(err)
		}
	})
	return e
}

func decoded(e *Engine) int64 {
	return e.cfg.Stats.BytesDecodedCPU.Load() + e.cfg.Stats.BytesDecodedGPU.Load()
}

// onGPUs runs a test with the fake GPU, in a real worker process, and with a real one.
func onGPUs(t *testing.T, test func(t *testing.T, cfg Config)) {
	t.Helper()
	t.Run("fake", func(t *testing.T) { test(t, Config{Device: GPU, GPU: gputest.ChildConfig()}) })
	t.Run("real", func(t *testing.T) {
		gputest.RequireReal(t)
		test(t, Config{Device: GPU, GPU: offload.Config{}})
	})
}

func onDevices(t *testing.T, test func(t *testing.T, cfg Config)) {
	t.Helper()
	t.Run("cpu", func(t *testing.T) { test(t, Config{Device: CPU}) })
	onGPUs(t, test)
}
