package copier

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/cores"
	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/offload"
	"github.com/zarrfs/zarrfs/internal/offload/gputest"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/memstore"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

func pick[T any](rng *rand.Rand, items ...T) T { return items[rng.IntN(len(items))] }

func joined(numbers []int64) string {
	return strings.Trim(strings.ReplaceAll(fmt.Sprint(numbers), " ", ","), "[]")
}

func randomGrid(rng *rand.Rand, shape []int64) (chunks, shards []int64) {
	for _, length := range shape {
		chunk := pick(rng, 1+length/16, 1+rng.Int64N(length+2), 2+rng.Int64N(5), max(length, 1))
		chunks, shards = append(chunks, chunk), append(shards, chunk*(1+rng.Int64N(3)))
	}
	return chunks, shards
}

// randomSelection returns its text, and what it takes of a model.
func randomSelection(rng *rand.Rand, shape, chunks []int64, model []uint16) (text string, kept []int64, taken []uint16) {
	var items []string
	var origin, counts, steps []int64
	aligned := rng.IntN(2) == 0
	for i, length := range shape {
		lo, step := rng.Int64N(length/2+1), pick[int64](rng, 1, 1, 2, 7)
		if aligned {
			lo, step = lo/chunks[i]*chunks[i], 1
		}
		hi := pick(rng, length, lo+rng.Int64N(length-lo+1))
		count, item := grid.CeilDiv(hi-lo, step), fmt.Sprintf("%d:%d:%d", lo, hi, step)
		if lo < length && rng.IntN(6) == 0 {
			count, item = 1, fmt.Sprint(lo)
		} else {
			kept = append(kept, count)
		}
		items, origin, counts, steps = append(items, item), append(origin, lo), append(counts, count), append(steps, step)
	}
	positions(counts, func(at []int64) {
		scaled := make([]int64, len(at))
		for i := range at {
			scaled[i] = at[i] * steps[i]
		}
		taken = append(taken, model[offset(shape, origin, scaled)])
	})
	return strings.Join(items, ","), kept, taken
}

func TestCopiesAgreeWithAModel(t *testing.T) {
	codecs := []string{"zstd:1", "none", "blosc:lz4", "lz4"}
	var spilled, asStored int
	var doing string
	defer func() { t.Log("the last case was", doing) }()
	for seed := range uint64(200) {
		rng, r := rand.New(rand.NewPCG(seed, 19)), newRig(t)
		shape := pick(rng, []int64{}, []int64{900}, []int64{0, 4}, []int64{47, 60}, []int64{47, 60}, []int64{13, 14, 15}, []int64{5, 1, 9, 8})
		how := metadata.Template{Format: pick(rng, 2, 3, 3), Codec: pick(rng, codecs...)}
		if how.Chunks, how.Shards = randomGrid(rng, shape); how.Format == 2 || rng.IntN(2) == 0 {
			how.Shards = nil
		}
		if rng.IntN(2) == 0 {
			how.Dimensions = []string{"a", "b", "c", "d"}[:len(shape)]
		}
		density := pick(rng, 1, 1, 0.7, 0.1)
		want := write(t, r.from, "", shape, how, seed, func() bool { return rng.Float64() < density })
		if len(shape) > 0 && rng.IntN(2) == 0 {
			r.request.Selection, shape, want = randomSelection(rng, shape, how.Chunks, want)
		}
		r.request.Format, r.request.Codec = pick(rng, 0, 0, 2, 3), pick(rng, "", "", pick(rng, codecs...))
		chunks, shards := randomGrid(rng, shape)
		if len(shape) > 0 && rng.IntN(3) > 0 {
			r.request.Chunks = sizes(joined(chunks))
		}
		if mayShard := r.request.Format == 3 || r.request.Format == 0 && how.Format == 3; mayShard && len(shape) > 0 && rng.IntN(2) == 0 {
			r.request.Shards = sizes(pick(rng, "none", joined(shards), joined(shards)))
		}
		r.memory = pick[int64](rng, 2<<10, 8<<10, 1<<20)
		doing = fmt.Sprintf("seed %d: %+v as %+v in %d bytes", seed, how, r.request, r.memory)

		r.mustCopy(New)
		meta, got, blank := readBack(t, r.to, "")
		switch {
		case !slices.Equal(meta.Shape, shape) || !slices.Equal(got, want):
			t.Fatalf("shape %v, or its values, differ", meta.Shape)
		case blank > 0:
			t.Fatalf("%d chunks of fill values are stored", blank)
		case r.request.Chunks.sizes != nil && !slices.Equal(meta.Chunks.Largest(), chunks):
			t.Fatalf("the chunks are %v", meta.Chunks.Largest())
		case r.stats.BytesSpilled > 0:
			spilled++
		case r.stats.BytesFetched > 0 && r.stats.BytesDecodedCPU == 0:
			asStored++
		}
	}
	if spilled < 3 || asStored < 3 {
		t.Errorf("only %d copies used the scratch directory, and %d moved stored chunks into other shards", spilled, asStored)
	}
}

func TestSlicesBecomeSeriesWithFewDecodes(t *testing.T) {
	shape := []int64{96, 60, 100}
	r := newRig(t)
	want := write(t, r.from, "", shape, metadata.Template{Chunks: []int64{1, 60, 100}, Codec: "lz4"}, 0, nil)
	size := int64(2 * len(want))
	for _, c := range []struct {
		memory int64
		shards string
		spills bool
	}{{64 << 20, "none", false}, {256 << 10, "none", true}, {256 << 10, "-1,30,50", true}} {
		r.memory, r.request.Chunks, r.request.Shards = c.memory, sizes("-1,6,10"), sizes(c.shards)
		r.mustCopy(Overwrite)
		r.expect("", want)
		if s := r.stats; s.BytesDecodedCPU > 2*size || s.BytesSpilled > size || c.spills != (s.BytesSpilled > 0) || r.warnings.Len() > 0 {
			t.Errorf("%+v: of %d bytes, %d were decoded and %d spilled. %s", c, size, s.BytesDecodedCPU, s.BytesSpilled, &r.warnings)
		}
	}
	r.scratch, r.memory = r.scratch+"/missing", 1<<20
	r.request.Shards = Sizes{}
	r.mustCopy(Overwrite)
	if r.expect("", want); !strings.Contains(r.warnings.String(), "--scratch") {
		t.Errorf("with no scratch directory, the warnings are %q", &r.warnings)
	}
}

func TestAChunkBeyondTheCacheIsNotDecodedOverAndOver(t *testing.T) {
	r := newRig(t)
	want := write(t, r.from, "", []int64{800, 500}, metadata.Template{Chunks: []int64{400, 500}, Codec: "lz4"}, 0, nil)
	r.memory, r.request.Chunks = 512<<10, sizes("20,100")
	r.mustCopy(New)
	if r.expect("", want); r.stats.BytesDecodedCPU > int64(2*2*len(want)) {
		t.Errorf("%d bytes were decoded for %d", r.stats.BytesDecodedCPU, 2*len(want))
	}
}

func TestUnchangedChunksAreNotDecoded(t *testing.T) {
	for name, c := range map[string]struct {
		request Request
		decoded int64
	}{
		"nothing":         {},
		"the same again":  {request: Request{Chunks: sizes("4,5"), Codec: "zstd", Format: 3}},
		"other shards":    {request: Request{Shards: sizes("12,5")}},
		"no shards":       {request: Request{Shards: sizes("none")}},
		"format 2":        {request: Request{Format: 2}},
		"whole chunks":    {request: Request{Selection: "4:12,10:"}},
		"some are cut":    {request: Request{Selection: "4:13,:10"}, decoded: 2 * 40},
		"another codec":   {request: Request{Codec: "gzip"}, decoded: 5 * 5 * 40},
		"a tiny --cache ": {},
	} {
		r := newRig(t)
		write(t, r.from, "", []int64{18, 23}, metadata.Template{Chunks: []int64{4, 5}, Shards: []int64{8, 10}}, 0, nil)
		if r.request = c.request; strings.Contains(name, "tiny") {
			r.memory = 512
		}
		if r.mustCopy(New); r.stats.BytesDecodedCPU != c.decoded {
			t.Errorf("%s: %d bytes were decoded", name, r.stats.BytesDecodedCPU)
		}
	}
}

func TestAbsentChunksCostNothing(t *testing.T) {
	r := newRig(t)
	write(t, r.from, "", []int64{4, 4, 4}, metadata.Template{Chunks: []int64{4, 4, 4}}, 0, nil)
	objects := contents(t, r.from, "")
	huge := strings.Replace(strings.Join(strings.Fields(objects["zarr.json"]), ""), `"shape":[4,4,4]`, `"shape":[400000,400000,400000]`, 1)
	must(r.from.Put(t.Context(), "zarr.json", store.Any, []byte(huge)))
	must(r.from.Put(t.Context(), "c/99999/5000/77", store.Any, []byte(objects["c/0/0/0"])))
	r.from.SetHook(func(op, key string) error {
		if (op == storetest.OpGet || op == storetest.OpStat) && strings.HasPrefix(key, "c/") && key != "c/0/0/0" && key != "c/99999/5000/77" {
			t.Errorf("%s of %s", op, key)
		}
		return nil
	})
	for chunks, want := range map[string]int{"4,4,4": 2, "2,4,2": 8, "1000,2,2": 8, "8,8,8": 2} {
		r.request.Chunks = sizes(chunks)
		r.mustCopy(Overwrite)
		if got := len(contents(t, r.to, "c")); got != want {
			t.Errorf("chunks of %s: %d are stored", chunks, got)
		}
	}
}

func TestOnlyMuchDecodingRepaysAGPU(t *testing.T) {
	const chunkBytes = 1 << 20
	s, chunks := memstore.New(), int64(cores.Count())*gpuRepaid/chunkBytes
	for name, text := range must((&metadata.Template{Chunks: []int64{1, chunkBytes}}).NewTexts([]int64{4 * chunks, chunkBytes}, must(dtype.Parse("|u1")), false)) {
		must(s.Put(t.Context(), name, store.Any, text))
	}
	for n := range chunks {
		must(s.Put(t.Context(), fmt.Sprintf("c/%d/0", n), store.Any, []byte("never read")))
	}
	for selection, want := range map[string]bool{"": true, ":1": false, "1:": false} {
		for _, request := range []Request{{Selection: selection}, {Selection: selection, Codec: "gzip"}} {
			job := must(Prepare(t.Context(), catalog.New(s, nil), request, slog.New(slog.DiscardHandler)))
			if got := job.RepaysGPU(); got != (want && request.Codec != "") {
				t.Errorf("%+v: %v", request, got)
			}
		}
	}
}

func TestTheGPUDecodesAndEncodes(t *testing.T) {
	t.Run("fake", func(t *testing.T) { copyOnGPU(t, new(gputest.GPU).Config()) })
	t.Run("real", func(t *testing.T) {
		gputest.RequireReal(t)
		copyOnGPU(t, offload.Config{})
	})
}

func copyOnGPU(t *testing.T, gpu offload.Config) {
	for _, device := range []arrayio.Device{arrayio.GPU, arrayio.Auto} {
		r := newRig(t)
		r.engine = arrayio.Config{Device: device, GPU: gpu}
		want := write(t, r.from, "", []int64{8, 100, 100}, metadata.Template{Chunks: []int64{1, 100, 100}}, 0, nil)
		r.memory, r.request.Chunks = 64<<20, sizes("8,50,50")
		r.mustCopy(New)
		if r.expect("", want); r.stats.BytesDecodedGPU == 0 || device == arrayio.GPU && r.stats.BytesEncodedGPU == 0 {
			t.Errorf("under %s, the GPU was left out: %+v", device, r.stats)
		}
	}
}

// Planning needs no data, so these are arrays as large as people have.
func TestPlansStayWithinTheirRoom(t *testing.T) {
	describe := func(shape, chunks, shards []int64) *metadata.Array {
		doc := must(metadata.Template{Chunks: chunks, Shards: shards}.NewArray(shape, must(dtype.Parse("f4")), false))
		return metadata.ParseV3As(doc.Text, "").Array
	}
	for _, c := range [][4][]int64{
		{{87600, 721, 1440}, {1, 721, 1440}, {8760, 10, 10}},
		{{87600, 721, 1440}, {8760, 10, 10}, {1, 721, 1440}},
		{{87600, 721, 1440}, {24, 121, 240}, {8760, 10, 10}, {8760, 100, 100}},
		{{1000, 37, 721, 1440}, {1, 37, 721, 1440}, {1000, 1, 16, 16}},
		{{9000, 9000, 9000}, {100, 100, 100}, {128, 128, 128}, {1024, 1024, 1024}},
		{{1 << 40}, {1 << 26}, {1001}},
	} {
		from := &catalog.Node{Array: describe(c[0], c[1], nil)}
		for _, limit := range []int64{32 << 20, 1 << 30} {
			p := problem{window: windowOf(from), to: describe(c[0], c[2], c[3]), itemSize: 4}
			pl, block := p.plan(room{block: limit, scratch: 1 << 40}), slices.Clone(c[2])
			for i := range block {
				block[i] *= pl.block[i]
			}
			if pl.passes > mostPasses || p.bytes(block) > limit {
				t.Errorf("%v in %d bytes: blocks of %v, and %.2f passes", c, limit, block, pl.passes)
			}
		}
	}
}
