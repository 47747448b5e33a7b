package copier

import (
	"bytes"
	"cmp"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/objects"
	"github.com/zarrfs/zarrfs/internal/offload/gputest"
	"github.com/zarrfs/zarrfs/internal/stats"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/memstore"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

// The model of an array is its uint16 elements in C order. It shares no arithmetic with the copy.
const fill = 7

func TestMain(m *testing.M) {
	gputest.RunIfWorker()
	os.Exit(m.Run())
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// positions yields each index of a shape, in C order and in one slice.
func positions(shape []int64, visit func(at []int64)) {
	at := make([]int64, len(shape))
	for n := range grid.Volume(shape) {
		for i := len(shape) - 1; i >= 0; i-- {
			n, at[i] = n/shape[i], n%shape[i]
		}
		visit(at)
	}
}

// offset returns the place of origin+at in a shape, or -1.
func offset(shape, origin, at []int64) (n int64) {
	for i := range shape {
		if origin[i]+at[i] >= shape[i] {
			return -1
		}
		n = n*shape[i] + origin[i] + at[i]
	}
	return n
}

// write stores an array of random values, less the chunks that are not kept, and returns its model.
func write(t *testing.T, s store.Store, path string, shape []int64, how metadata.Template, seed uint64, keep func() bool) []uint16 {
	how.Fill = fmt.Sprint(fill)
	typ, rng := must(dtype.Parse([]string{"<u2", ">u2"}[seed%2])), rand.New(rand.NewPCG(seed, 1))
	for name, text := range must(how.NewTexts(shape, typ, seed%3 == 2 && how.Shards == nil)) {
		must(s.Put(t.Context(), store.Join(path, name), store.Any, text))
	}
	meta := must(catalog.New(s, nil).Lookup(t.Context(), path)).Array
	model, shards := slices.Repeat([]uint16{fill}, int(grid.Volume(shape))), map[int64][][]byte{}
	for chunk := range meta.Chunks.Len() {
		if keep != nil && !keep() {
			continue
		}
		box, decoded := meta.Chunks.Bounds(chunk), []byte{}
		positions(box.Shape, func(at []int64) {
			v := uint16(100 + rng.IntN(60000))
			if n := offset(shape, box.Origin, at); n >= 0 {
				model[n] = v
			}
			decoded = append(decoded, byte(v), byte(v>>8))
		})
		object, slot := meta.Locate(chunk)
		if shards[object] == nil {
			shards[object] = make([][]byte, grid.Volume(meta.ShardCounts(object)))
		}
		shards[object][slot] = must(meta.Codec.Encode(nil, decoded, box.Shape))
	}
	for object, parts := range shards {
		if meta.Sharding != nil {
			parts = must(meta.Sharding.Assemble(parts, meta.ShardCounts(object)))
		}
		must(s.Put(t.Context(), store.Join(path, meta.Key(object)), store.Any, parts...))
	}
	return model
}

// readBack decodes an array chunk by chunk, and counts the stored chunks that hold only the fill value.
func readBack(t *testing.T, s store.Store, path string) (meta *metadata.Array, model []uint16, blank int) {
	meta = must(catalog.New(s, nil).Lookup(t.Context(), path)).Array
	model = slices.Repeat([]uint16{uint16(meta.Fill[0]) | uint16(meta.Fill[1])<<8}, int(grid.Volume(meta.Shape)))
	stored := must(objects.List(t.Context(), s, path, meta, math.MaxInt64))
	for chunk := range meta.Chunks.Len() {
		object, slot := meta.Locate(chunk)
		if _, found := slices.BinarySearch(stored, object); !found {
			continue
		}
		data, _, _ := s.Get(t.Context(), store.Join(path, meta.Key(object)), store.Request{})
		if meta.Sharding != nil {
			counts, size := meta.ShardCounts(object), int64(len(data))
			at := must(meta.Sharding.DecodeIndex(data[size-meta.Sharding.IndexSize(counts):], counts, size))[slot]
			if at.Length < 0 {
				continue
			}
			data = data[at.Offset:][:at.Length]
		}
		box := meta.Chunks.Bounds(chunk)
		decoded := make([]byte, 2*grid.Volume(box.Shape))
		if err := meta.Codec.Decode(decoded, data, box.Shape); err != nil {
			t.Fatal(err)
		}
		if bytes.Equal(decoded, bytes.Repeat(meta.Fill, len(decoded)/2)) {
			blank++
		}
		positions(box.Shape, func(at []int64) {
			if n := offset(meta.Shape, box.Origin, at); n >= 0 {
				model[n] = uint16(decoded[0]) | uint16(decoded[1])<<8
			}
			decoded = decoded[2:]
		})
	}
	return meta, model, blank
}

// rig is a source and a destination.
type rig struct {
	t        *testing.T
	from, to *storetest.Faulty
	request  Request
	memory   int64
	scratch  string
	engine   arrayio.Config

	// These are of the last copy.
	stats    stats.Snapshot
	warnings bytes.Buffer
}

func newRig(t *testing.T) *rig {
	return &rig{t: t, from: &storetest.Faulty{Store: memstore.New()}, to: &storetest.Faulty{Store: memstore.New()},
		request: Request{Source: "source"}, memory: 8 << 20, scratch: t.TempDir()}
}

func sizes(text string) (s Sizes) {
	if err := s.Set(text); err != nil {
		panic(err)
	}
	return s
}

func (r *rig) copy(mode Mode) error {
	counters, cfg := new(stats.Counters), r.engine
	cfg.Device, cfg.CacheBytes, cfg.Stats = cmp.Or(cfg.Device, arrayio.CPU), max(EngineBytes(r.memory), 1<<18), counters
	engine := must(arrayio.NewEngine(cfg))
	defer engine.Close()
	if cfg.Device != arrayio.CPU {
		if err := engine.GPU().Wait(r.t.Context()); err != nil {
			return err
		}
	}
	var left atomic.Int64
	r.warnings.Reset()
	log := slog.New(slog.NewTextHandler(&r.warnings, nil))
	job, err := Prepare(r.t.Context(), catalog.New(r.from, nil), r.request, log)
	if err == nil {
		err = job.Run(r.t.Context(), catalog.New(r.to, nil), mode, Resources{
			Memory: r.memory, Engine: engine, Scratch: r.scratch,
			Planned: func(n int64) { left.Add(n) }, Advanced: func(n int64) { left.Add(-n) },
		})
	}
	if r.stats = counters.Snapshot(); err == nil && left.Load() != 0 {
		r.t.Errorf("the progress ends %d bytes short", left.Load())
	}
	return err
}

func (r *rig) mustCopy(mode Mode) {
	r.t.Helper()
	if err := r.copy(mode); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) expect(path string, want []uint16) {
	r.t.Helper()
	if _, got, _ := readBack(r.t, r.to.Store, path); !slices.Equal(got, want) {
		r.t.Fatalf("the copy of %q has other values", path)
	}
}

// contents returns all objects by key.
func contents(t *testing.T, s store.Store, prefix string) map[string]string {
	all := map[string]string{}
	for _, e := range must(s.List(t.Context(), prefix)) {
		if key := store.Join(prefix, e.Name); e.IsDir {
			for key, data := range contents(t, s, key) {
				all[key] = data
			}
		} else {
			data, _, _ := s.Get(t.Context(), key, store.Request{})
			all[key] = string(data)
		}
	}
	return all
}
