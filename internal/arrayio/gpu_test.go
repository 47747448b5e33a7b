package arrayio

import (
	"bytes"
	"cmp"
	"errors"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/zarrfs/zarrfs/internal/arrayio/fetch"
	"github.com/zarrfs/zarrfs/internal/offload"
	"github.com/zarrfs/zarrfs/internal/offload/cuda"
	"github.com/zarrfs/zarrfs/internal/offload/gputest"
	"github.com/zarrfs/zarrfs/internal/offload/wire"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

var gpuCodecs = map[string]string{
	"zstd": zstdSummed, "zstd without checksum": zstdBare, "gzip": gzipCodec, "zlib": zlibCodec, "lz4": lz4Codec,
	"blosc lz4":  blosc("lz4", "shuffle", 2, 0),
	"blosc zstd": blosc("zstd", "bitshuffle", 2, 0),
	"blosc zlib": blosc("zlib", "shuffle", 2, 10001),
}

func rowsOf(codec string) layout {
	return layout{dtype: "uint16", shape: []int64{16, 100_003}, chunks: []int64{1, 100_003}, codecs: little + "," + codec}
}

func TestTheGPUDecodesEveryFormat(t *testing.T) {
	onGPUs(t, func(t *testing.T, cfg Config) {
		e := newEngine(t, cfg)
		var size int64
		for _, codec := range gpuCodecs {
			f := newFixture(t, rowsOf(codec), nil)
			got := make([]byte, len(f.whole))
			if err := f.open(t, e).ReadAt(t.Context(), got, 0); err != nil || !bytes.Equal(got, f.whole) {
				t.Errorf("%s is wrong: %v", codec, err)
			}
			size += f.meta.Size()
		}
		status := e.gpu.Status()
		if onGPU := e.cfg.Stats.BytesDecodedGPU.Load(); onGPU != size {
			t.Errorf("%d of %d bytes on the GPU: %+v", onGPU, size, status)
		}
		if status.PinnedBytes == 0 || status.PinnedBytes >= e.cfg.CacheBytes {
			t.Errorf("%d bytes pinned to read %d", status.PinnedBytes, size)
		}
	})
}

// Short and aligned copies are a kernel's, and the others the driver's. The largest
// chunks also cross from one pinned segment into the next.
func TestChunksOfAnySizeCrossTheBus(t *testing.T) {
	onGPUs(t, func(t *testing.T, cfg Config) {
		for _, c := range []struct{ rows, width, cache int64 }{
			{1, 15, 0}, {1, 1001, 0}, {1, 1<<20 - 1, 0}, {1, 7<<20 + 3, 0},
			{602, 1001, 4 << 20}, // bands that start at odd bytes
		} {
			l := layout{dtype: "uint8", shape: []int64{c.rows, 4 * c.width}, chunks: []int64{c.rows, c.width}}
			cfg.CacheBytes = c.cache
			f, e := newFixture(t, l, nil), newEngine(t, cfg)
			f.scanAll(t, f.open(t, e))
			if status := e.gpu.Status(); status.Fallbacks > 0 || e.cfg.Stats.BytesDecodedGPU.Load() < f.meta.Size() {
				t.Errorf("%+v: %d bytes on the GPU: %+v", c, e.cfg.Stats.BytesDecodedGPU.Load(), status)
			}
		}
	})
}

func TestChunksThatWaitForALaneShareABatch(t *testing.T) {
	f := newFixture(t, layout{dtype: "uint16", shape: square.shape, chunks: []int64{16, 16}}, nil)
	server := f.makeRemote()
	var requests atomic.Pointer[queue]
	allSubmitted := func() bool {
		q, fetched := requests.Load(), int64(server.Calls(storetest.OpGet))
		q.mu.Lock()
		defer q.mu.Unlock()
		return fetched == f.meta.Chunks.Len() && q.running == 0
	}
	fake := &gputest.GPU{Fault: func(cuda.Batch) gputest.Fault {
		for !allSubmitted() {
			time.Sleep(time.Millisecond)
		}
		return gputest.None
	}}
	e := newEngine(t, Config{Device: GPU, GPU: fake.Config()})
	requests.Store(e.remote)
	if f.scanAll(t, f.open(t, e)); e.gpu.Status().Batches > wire.Lanes+1 || e.cfg.Stats.BytesDecodedCPU.Load() > 0 {
		t.Errorf("%d chunks: %+v", f.meta.Chunks.Len(), e.gpu.Status())
	}
}

func TestStrictKeepsUnsummedChunksOnTheCPU(t *testing.T) {
	e := newEngine(t, Config{Device: GPU, GPU: new(gputest.GPU).Config(), Strict: true})
	for _, codec := range []string{zstdBare, zstdSummed, lz4Codec} {
		f := newFixture(t, rowsOf(codec), nil)
		f.scanAll(t, f.open(t, e))
	}
	if cpu, onGPU := e.cfg.Stats.BytesDecodedCPU.Load(), e.cfg.Stats.BytesDecodedGPU.Load(); cpu != 2*onGPU {
		t.Errorf("%d bytes on the CPU and %d on the GPU, want two arrays and one", cpu, onGPU)
	}
}

func TestOnlyLZ4IsLight(t *testing.T) {
	e := newEngine(t, Config{Device: Auto, GPU: new(gputest.GPU).Config()})
	storetest.Must(t, e.gpu.Wait(t.Context()))
	for name, codec := range gpuCodecs {
		if facts := newFixture(t, rowsOf(codec), nil).open(t, e).array.facts(); !facts.Usable || facts.Light != strings.Contains(name, "lz4") {
			t.Errorf("%s: %+v", name, facts)
		}
	}
}

// A damaged chunk may decode to wrong bytes only if it has no checksum, and its
// neighbours in the batch never may.
func TestDamageStaysInItsChunk(t *testing.T) {
	onDevices(t, func(t *testing.T, cfg Config) {
		cfg.GPU.Deadline = cmp.Or(cfg.GPU.Deadline, time.Second) // damage can make nvCOMP loop for ever
		rng, e := rand.New(rand.NewPCG(5, 5)), newEngine(t, cfg)
		for name, codec := range gpuCodecs {
			f := newFixture(t, rowsOf(codec), nil)
			for round := range 8 {
				bad, truncate := rng.Int64N(16), round == 0
				var sound []byte
				f.damage(t, bad, func(b []byte) []byte {
					if sound = bytes.Clone(b); truncate {
						return b[:rng.IntN(len(b))]
					}
					b[rng.IntN(len(b))] ^= 1 << rng.IntN(8)
					return b
				})
				mustNotice := truncate || name == "zstd" || name == "gzip" || name == "zlib"
				checkAroundDamage(t, f, f.open(t, e), bad, mustNotice)
				f.damage(t, bad, func([]byte) []byte { return sound })
				t.Logf("%s: %+v", name, e.gpu.Status())
				if cfg.Device == GPU && e.gpu.Wait(t.Context()) != nil {
					e = newEngine(t, cfg) // the damage killed too many workers
				}
			}
		}
	})
}

func checkAroundDamage(t *testing.T, f *fixture, r *Reader, bad int64, mustNotice bool) {
	t.Helper()
	_ = r.ReadAt(t.Context(), make([]byte, len(f.whole)), 0) // puts all chunks in one batch
	row := make([]byte, len(f.whole)/16)
	for chunk := range int64(16) {
		off := chunk * int64(len(row))
		err := r.ReadAt(t.Context(), row, off)
		var named *fetch.ChunkError
		switch right := err == nil && bytes.Equal(row, f.whole[off:][:len(row)]); {
		case right:
		case chunk != bad:
			t.Errorf("%v: damage to chunk %d reached chunk %d: %v", f.meta.Codec.Names(), bad, chunk, err)
		case err == nil && mustNotice:
			t.Errorf("%v: a damaged chunk gave wrong bytes", f.meta.Codec.Names())
		case err != nil && (!errors.As(err, &named) || named.Key != f.key(bad)):
			t.Errorf("%q does not name the chunk", err)
		}
	}
}

func TestEveryMisbehaviourFallsBackToTheCPU(t *testing.T) {
	for name, c := range map[string]struct {
		fault    gputest.Fault
		codec    string
		restarts int64
	}{
		"crash":         {gputest.Crash, zstdBare, 1},
		"wrong in zstd": {gputest.WrongByte, zstdSummed, 0},
		"wrong in gzip": {gputest.WrongByte, gzipCodec, 0},
		"wrong in zlib": {gputest.WrongByte, gpuCodecs["blosc zlib"], 0},
		"short":         {gputest.ShortOutput, lz4Codec, 0},
		"refusal":       {gputest.Refusal, lz4Codec, 0},
		"overrun":       {gputest.Overrun, lz4Codec, 0},
	} {
		t.Run(name, func(t *testing.T) {
			var calls atomic.Int64
			cfg := (&gputest.GPU{Fault: func(cuda.Batch) gputest.Fault {
				if calls.Add(1) == 1 {
					return c.fault
				}
				return gputest.None
			}}).Config()
			f, e := newFixture(t, rowsOf(c.codec), nil), newEngine(t, Config{Device: GPU, GPU: cfg})
			f.scanAll(t, f.open(t, e))
			wantRecovery(t, f, e, c.restarts)
			if status := e.gpu.Status(); status.Fallbacks == 0 || status.Reason == "" {
				t.Errorf("the fallback is not reported: %+v", status)
			}
		})
	}
}

func TestAHungBatchFallsBackToTheCPU(t *testing.T) {
	cfg := (&gputest.GPU{Fault: func(cuda.Batch) gputest.Fault { return gputest.Hang }}).Config()
	cfg.Deadline = 100 * time.Millisecond
	f, e := newFixture(t, square, nil), newEngine(t, Config{Device: GPU, GPU: cfg})
	f.scan(t, f.open(t, e), 0, 2)
	if status := e.gpu.Status(); status.Fallbacks == 0 || !strings.Contains(status.Reason, "deadline") {
		t.Errorf("status %+v", status)
	}
}

func wantRecovery(t *testing.T, f *fixture, e *Engine, restarts int64) {
	t.Helper()
	storetest.Must(t, e.gpu.Wait(t.Context()))
	e.loads.Wait()
	before := e.cfg.Stats.BytesDecodedCPU.Load()
	f.scanAll(t, f.open(t, e))
	if status := e.gpu.Status(); status.Restarts != restarts || e.cfg.Stats.BytesDecodedCPU.Load() != before {
		t.Errorf("the GPU is not back in use after %d restarts: %+v", restarts, status)
	}
}

func TestAWorkerKilledMidBatch(t *testing.T) {
	onGPUs(t, func(t *testing.T, cfg Config) {
		f, e := newFixture(t, tiles, nil), newEngine(t, cfg)
		pid := e.gpu.Status().WorkerPID
		var killer sync.WaitGroup
		killer.Go(func() {
			for e.gpu.Status().Batches < 3 {
				time.Sleep(100 * time.Microsecond)
			}
			if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
				t.Error(err)
			}
		})
		for e.gpu.Status().Restarts == 0 && !t.Failed() {
			r := f.open(t, e)
			f.scanAll(t, r)
			r.Close()
		}
		killer.Wait()
		wantRecovery(t, f, e, 1)
	})
}

func TestRepeatedDeathsLeaveTheCPUInCharge(t *testing.T) {
	crashing := &gputest.GPU{Fault: func(cuda.Batch) gputest.Fault { return gputest.Crash }}
	f, e := newFixture(t, square, nil), newEngine(t, Config{Device: GPU, GPU: crashing.Config()})
	for e.gpu.Wait(t.Context()) == nil && e.gpu.Status().Restarts < 10 {
		f.scanAll(t, f.open(t, e))
	}
	f.scanAll(t, f.open(t, e))
	if status := e.gpu.Status(); status.State != offload.Unavailable || !strings.Contains(status.Reason, "launch failure") {
		t.Errorf("status %+v", status)
	}
}

func TestAFullGPUIsUsedAgainOnceItHasRoom(t *testing.T) {
	fake := new(gputest.GPU)
	fake.Full.Store(true)
	f, e := newFixture(t, square, nil), newEngine(t, Config{Device: GPU, GPU: fake.Config()})
	if f.scanAll(t, f.open(t, e)); !strings.Contains(e.gpu.Status().Reason, "out of memory") {
		t.Errorf("status %+v", e.gpu.Status())
	}
	fake.Full.Store(false)
	wantRecovery(t, f, e, 0)
}

func TestBatchesStayWithinTheMemoryBudget(t *testing.T) {
	onGPUs(t, func(t *testing.T, cfg Config) {
		cfg.GPU.Memory = 8 << 20
		e := newEngine(t, cfg)
		for _, l := range []layout{tiles, {dtype: "uint8", shape: []int64{4 << 20}, chunks: []int64{4 << 20}}} {
			f := newFixture(t, l, nil)
			f.scanAll(t, f.open(t, e))
		}
		if status := e.gpu.Status(); status.MemoryBytes > cfg.GPU.Memory || e.cfg.Stats.BytesDecodedCPU.Load() != 4<<20 {
			t.Errorf("%d bytes on the CPU, want only the large chunk: %+v", e.cfg.Stats.BytesDecodedCPU.Load(), status)
		}
	})
}

func TestAMissingLibraryIsNamed(t *testing.T) {
	t.Setenv("ZARRFS_NVCOMP", "/nonexistent/libnvcomp.so.5")
	_, err := NewEngine(Config{Device: GPU, CacheBytes: 1 << 20})
	if storetest.WantError(t, err, offload.ErrUnavailable); !strings.Contains(err.Error(), "conda install") {
		t.Errorf("%q does not say how to get nvCOMP", err)
	}
	f, e := newFixture(t, square, nil), newEngine(t, Config{Device: Auto})
	if f.scanAll(t, f.open(t, e)); e.gpu.Status().State != offload.Unavailable {
		t.Errorf("status %+v", e.gpu.Status())
	}
}

func encodeRows(t *testing.T, f *fixture, e *Engine) {
	t.Helper()
	a, shape, size := f.open(t, e).array, f.meta.Chunks.Largest(), len(f.whole)/16
	copy(f.whole, storetest.Noise(size))
	clear(f.whole[size : 2*size])
	var all sync.WaitGroup
	for i := range 16 {
		all.Go(func() {
			row, back := f.whole[i*size:][:size], make([]byte, size)
			encoded, err := a.Encoder.Chunk(nil, row, shape)
			if err == nil {
				err = f.meta.Codec.Decode(back, encoded, shape)
			}
			if err != nil || !bytes.Equal(back, row) || i == 1 && len(encoded) > size/10 {
				t.Errorf("%v: row %d, in %d bytes, is wrong: %v", f.meta.Codec.Names(), i, len(encoded), err)
			}
		})
	}
	all.Wait()
}

func TestTheGPUEncodes(t *testing.T) {
	onGPUs(t, func(t *testing.T, cfg Config) {
		e := newEngine(t, cfg)
		for _, name := range []string{"zstd", "zstd without checksum", "lz4", "blosc lz4", "blosc zstd"} {
			encodeRows(t, newFixture(t, rowsOf(gpuCodecs[name]), nil), e)
			if onCPU := e.cfg.Stats.BytesEncodedCPU.Swap(0); onCPU > 0 {
				t.Errorf("%s: %d bytes were encoded on the CPU: %+v", name, onCPU, e.gpu.Status())
			}
		}
	})
}

func TestAWrongEncodingIsNeverReturned(t *testing.T) {
	spoiled := storetest.Expect(t, "a wrong encoding")
	faulty := &gputest.GPU{Fault: func(cuda.Batch) gputest.Fault { spoiled(); return gputest.WrongByte }}
	e := newEngine(t, Config{Device: GPU, GPU: faulty.Config()})
	if encodeRows(t, newFixture(t, rowsOf(zstdBare), nil), e); e.cfg.Stats.BytesEncodedCPU.Load() == 0 {
		t.Error("nothing was redone on the CPU")
	}
}
