package arrayio

import (
	"bytes"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
)

// tiles has slabs of 512 KiB, and series is one slab of 16 MiB.
var (
	tiles  = layout{dtype: "uint8", shape: []int64{24 * 1024, 1024}, chunks: []int64{512, 128}, codecs: little + "," + lz4Codec}
	series = layout{dtype: "uint8", shape: []int64{256, 256, 256}, chunks: []int64{256, 16, 16}, codecs: little + "," + lz4Codec}
)

func TestSequentialReadsRunAheadAndRandomOnesDoNot(t *testing.T) {
	f, e := newFixture(t, tiles, nil), newEngine(t, Config{})
	r := f.open(t, e)
	for _, off := range []int{20 << 20, 0, 10 << 20} {
		f.scan(t, r, off, off+1<<20)
	}
	if e.loads.Wait(); decoded(e) != 3<<20 {
		t.Errorf("three scattered reads of 1 MiB decoded %d bytes", decoded(e))
	}

	// Two streams take turns on one handle.
	e = newEngine(t, Config{})
	r = f.open(t, e)
	for off := 0; off < 4<<20; off += 128 << 10 {
		f.scan(t, r, off, off+128<<10)
		f.scan(t, r, 12<<20+off, 12<<20+off+128<<10)
	}
	e.loads.Wait()
	before := decoded(e)
	r.Close()
	for _, off := range []int{5 << 20, 17 << 20} {
		if f.scan(t, reopen(t, r.array), off, off+4096); decoded(e) != before {
			t.Errorf("offset %d had not been read ahead", off)
		}
	}
}

func TestParallelReadersDecodeEachChunkOnce(t *testing.T) {
	onDevices(t, func(t *testing.T, cfg Config) {
		const readers = 6
		cfg.CacheBytes = 8 << 20
		f, e := newFixture(t, tiles, nil), newEngine(t, cfg)
		a, share := f.open(t, e).array, len(f.whole)/readers
		var all sync.WaitGroup
		for i := range readers {
			a.starts.add(int64(i * share)) // as if all had begun before any got far
			r := reopen(t, a)
			all.Go(func() { f.scan(t, r, i*share, (i+1)*share) })
		}
		if all.Wait(); decoded(e) > f.meta.Size()*5/4 {
			t.Errorf("decoded %d bytes to read %d", decoded(e), f.meta.Size())
		}
	})
}

func TestASlabLargerThanTheCache(t *testing.T) {
	f := newFixture(t, series, func(chunk int64) bool { return chunk%50 == 7 })
	for _, c := range []struct {
		name           string
		cache, passes  int64
		scratch, spill bool
	}{
		{name: "bands", cache: 16 << 20, passes: 2, scratch: true},
		{name: "spill", cache: 2 << 20, passes: 1, scratch: true, spill: true},
		{name: "no scratch", cache: 4 << 20, passes: 8},
	} {
		t.Run(c.name, func(t *testing.T) {
			onDevices(t, func(t *testing.T, cfg Config) {
				var log bytes.Buffer
				cfg.CacheBytes, cfg.Log = c.cache, slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn}))
				if c.scratch {
					cfg.Scratch = t.TempDir()
				}
				e := newEngine(t, cfg)
				if f.scanAll(t, f.open(t, e)); decoded(e) > c.passes*f.meta.Size()*11/10 {
					t.Errorf("%.2f passes, want %d", float64(decoded(e))/float64(f.meta.Size()), c.passes)
				}
				if spilled := e.cfg.Stats.BytesSpilled.Load(); spilled > 0 != c.spill {
					t.Errorf("spilled %d bytes", spilled)
				}
				if strings.Count(log.String(), "--cache 32M") != 1 {
					t.Errorf("the log does not advise once:\n%s", &log)
				}
			})
		})
	}
}

func TestASpilledChunkThatChangedIsNotServed(t *testing.T) {
	f := newFixture(t, series, nil)
	first := f.open(t, newEngine(t, Config{CacheBytes: 2 << 20, Scratch: t.TempDir()}))
	f.scan(t, first, 0, 3<<20)
	f.rewrite(t, 2, nil)
	f.scanAll(t, reopen(t, first.array))
}

func TestBandsOfRandomArrays(t *testing.T) {
	rng := rand.New(rand.NewPCG(4, 4))
	for round := range 12 {
		l := layout{dtype: "int16", codecs: little}
		for _, length := range [][]int64{{3, 90, 70, 61}, {1, 300, 4001}, {1_200_003}}[round%3] {
			l.shape, l.chunks = append(l.shape, length), append(l.chunks, max(1, length/(1+rng.Int64N(6))+rng.Int64N(2)))
		}
		f := newFixture(t, l, func(int64) bool { return rng.IntN(9) == 0 })
		r := f.open(t, newEngine(t, Config{CacheBytes: 128 << 10 << rng.IntN(4), Scratch: t.TempDir()}))
		var both sync.WaitGroup
		from := rng.IntN(len(f.whole))
		both.Go(func() { f.scan(t, r, from, len(f.whole)) })
		both.Go(func() { f.scanAll(t, r) })
		if both.Wait(); t.Failed() {
			t.Fatalf("round %d: %+v", round, l)
		}
	}
}
