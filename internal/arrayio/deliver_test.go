package arrayio

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/zarrfs/zarrfs/internal/arrayio/fetch"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/offload"
	"github.com/zarrfs/zarrfs/internal/offload/cuda"
	"github.com/zarrfs/zarrfs/internal/offload/gputest"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

var wholeSquare = []grid.Box{{Origin: []int64{0, 0}, Shape: square.shape}}

// deliverTo checks that the boxes arrive, and that the bytes around them stay.
func deliverTo(t *testing.T, fake *gputest.GPU, ordinal int, f *fixture, r *Reader, boxes []grid.Box) {
	t.Helper()
	margin := bytes.Repeat([]byte{0xee}, 33)
	want := slices.Clone(margin)
	for _, box := range boxes {
		want = append(want, f.slice(box)...)
	}
	want = append(want, margin...)
	got := bytes.Repeat(margin[:1], len(want))
	dst := fake.Export(got, ordinal)
	dst.Offset, dst.Length = int64(len(margin)), int64(len(want)-2*len(margin))
	if err := r.Deliver(t.Context(), dst, boxes, nil); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("%v: boxes %v are wrong: %v", f.meta.Codec.Names(), boxes, err)
	}
}

func TestRandomBoxesReachEitherGPU(t *testing.T) {
	fake, rng := new(gputest.GPU), rand.New(rand.NewPCG(6, 6))
	e := newEngine(t, Config{Device: Auto, GPU: fake.Config(), CacheBytes: 4 << 20})
	for round := range 100 {
		f := newFixture(t, randomLayout(rng), func(int64) bool { return rng.IntN(5) == 0 })
		deliverTo(t, fake, round%2, f, f.open(t, e), []grid.Box{f.randomBox(rng), f.randomBox(rng), f.randomBox(rng)})
	}
	if open, crossed := fake.Imports.Load(), e.cfg.Stats.BytesDownloaded.Load(); open != 0 || crossed != 0 {
		t.Errorf("%d buffers are still open, and %d bytes crossed to the host", open, crossed)
	}
}

func TestADeliveryDecodesOnlyWhatItTouches(t *testing.T) {
	fake := new(gputest.GPU)
	f, e := newFixture(t, square, nil), newEngine(t, Config{Device: GPU, GPU: fake.Config()})
	box := grid.Box{Origin: []int64{60, 1}, Shape: []int64{5, 5}}
	deliverTo(t, fake, 0, f, f.open(t, e), []grid.Box{box, box})
	if decoded(e) != 2*64*64*2 || e.cfg.Stats.BytesUploaded.Load() != 0 {
		t.Errorf("decoded %d bytes for two chunks", decoded(e))
	}
}

func TestADeliveryFetchesAgainOnlyWhatChanged(t *testing.T) {
	fake := new(gputest.GPU)
	f, e := newFixture(t, square, nil), newEngine(t, Config{Device: GPU, GPU: fake.Config()})
	server := f.makeRemote()
	first := f.open(t, e)
	deliverTo(t, fake, 0, f, first, wholeSquare)
	before := server.Calls(storetest.OpGet)
	if deliverTo(t, fake, 0, f, reopen(t, first.array), wholeSquare); server.Calls(storetest.OpGet) != before {
		t.Error("unchanged chunks were fetched again")
	}
	f.scanAll(t, first)
	f.rewrite(t, 2, func(chunk int64) bool { return chunk == 1 })
	deliverTo(t, fake, 0, f, reopen(t, first.array), wholeSquare)
}

func TestADeliveryKeepsOnlyTheLocalChunksThatItTookPartOf(t *testing.T) {
	const rows = 64
	fake := new(gputest.GPU)
	f := newFixture(t, layout{dtype: "uint8", shape: []int64{2048, 2048}, chunks: []int64{rows, 2048}, shards: []int64{1024, 2048}}, nil)
	for _, cache := range []int64{64 << 20, 3 << 20} {
		e := newEngine(t, Config{Device: GPU, GPU: fake.Config(), CacheBytes: cache})
		deliverTo(t, fake, 0, f, f.open(t, e), []grid.Box{{Origin: []int64{0, 0}, Shape: []int64{2047, 2048}}})
		if e.loads.Wait(); e.CacheBytes() != withSlack(rows*2048) || e.cfg.Stats.BytesUploaded.Load() > 0 {
			t.Errorf("%d bytes of %d are cached, and %d went through the host", e.CacheBytes(), cache, e.cfg.Stats.BytesUploaded.Load())
		}
	}
}

func TestADeliverySurvivesTheGPUsFaults(t *testing.T) {
	for _, fault := range []gputest.Fault{gputest.Crash, gputest.WrongByte} {
		var calls atomic.Int64
		fake := &gputest.GPU{Fault: func(cuda.Batch) gputest.Fault {
			if calls.Add(1) == 1 {
				return fault
			}
			return gputest.None
		}}
		f, e := newFixture(t, square, nil), newEngine(t, Config{Device: GPU, GPU: fake.Config()})
		deliverTo(t, fake, 0, f, f.open(t, e), wholeSquare)
		if status := e.gpu.Status(); status.Fallbacks == 0 || (status.Restarts > 0) != (fault == gputest.Crash) {
			t.Errorf("fault %d left no trace: %+v", fault, status)
		}
	}
}

func TestBadDeliveriesAreRefused(t *testing.T) {
	fake := new(gputest.GPU)
	f, e := newFixture(t, square, nil), newEngine(t, Config{Device: GPU, GPU: fake.Config()})
	r, mem := f.open(t, e), make([]byte, len(f.whole))
	for name, spoil := range map[string]func(*offload.Foreign){
		"beyond the allocation": func(b *offload.Foreign) { b.Offset = 1 },
		"before it":             func(b *offload.Foreign) { b.Offset = -1 },
		"overflowing":           func(b *offload.Foreign) { b.Offset = 1<<63 - 1 },
		"short":                 func(b *offload.Foreign) { b.Length-- },
		"unknown handle":        func(b *offload.Foreign) { b.Handle[3] = 9 },
		"unknown GPU":           func(b *offload.Foreign) { b.Device[0] = 9 },
	} {
		dst := fake.Export(mem, 0)
		spoil(&dst)
		if err := r.Deliver(t.Context(), dst, wholeSquare, nil); !errors.Is(err, offload.ErrBadBuffer) {
			t.Errorf("%s: %v", name, err)
		}
	}
	if bytes.Count(mem, []byte{0}) != len(mem) || fake.Imports.Load() != 0 {
		t.Error("a refused buffer was written or left open")
	}
	f.damage(t, 2, func(b []byte) []byte { b[len(b)-1]++; return b })
	if err := reopen(t, r.array).Deliver(t.Context(), fake.Export(mem, 0), wholeSquare, nil); !errors.As(err, new(*fetch.ChunkError)) {
		t.Errorf("a corrupt chunk gave %v", err)
	}
	onCPU := f.open(t, newEngine(t, Config{Device: CPU}))
	storetest.WantError(t, onCPU.Deliver(t.Context(), fake.Export(mem, 0), wholeSquare, nil), offload.ErrUnavailable)
}

func TestCollectReturnsTheBuffer(t *testing.T) {
	fake, mem := new(gputest.GPU), storetest.Noise(1<<20)
	e := newEngine(t, Config{Device: GPU, GPU: fake.Config(), CacheBytes: 4 << 20})
	src := fake.Export(mem, 0)
	src.Offset, src.Length = 5, src.Length-12
	got := make([]byte, src.Length)
	storetest.Must(t, e.Courier().Collect(t.Context(), src, func(part []byte, off int64) error { copy(got[off:], part); return nil }))
	if !bytes.Equal(got, mem[5:len(mem)-7]) {
		t.Error("the bytes differ")
	}
}
