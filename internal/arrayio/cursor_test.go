package arrayio

import (
	"bytes"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/arrayio/fetch"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/prefetch"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

// tiles has slabs of 512 KiB, and series is one slab of 16 MiB.
var (
	tiles  = layout{dtype: "uint8", shape: []int64{24 * 1024, 1024}, chunks: []int64{512, 128}, codecs: little + "," + lz4Codec}
	series = layout{dtype: "uint8", shape: []int64{256, 256, 256}, chunks: []int64{256, 16, 16}, codecs: little + "," + lz4Codec}
)

func TestSequentialReadsRunAheadAndRandomOnesDoNot(t *testing.T) {
	f, e := newFixture(t, tiles, nil), newEngine(t, Config{})
	r := f.open(t, e)
	for _, off := range []int{20 << 20, 1 << 20, 10 << 20} {
		f.scan(t, r, off, off+1<<20)
	}
	if e.loads.Wait(); decoded(e) != 3<<20 {
		t.Errorf("three scattered reads of 1 MiB decoded %d bytes", decoded(e))
	}

	// Two cursors take turns on one handle.
	e = newEngine(t, Config{})
	r = f.open(t, e)
	for off := 0; off < 4<<20; off += 128 << 10 {
		f.scan(t, r, off, off+128<<10)
		f.scan(t, r, 12<<20+off, 12<<20+off+128<<10)
	}
	e.loads.Wait()
	before := decoded(e)
	r.Close()
	for _, off := range []int{4 << 20, 16 << 20} {
		if f.scan(t, reopen(t, r.array), off, off+4096); decoded(e) != before {
			t.Errorf("offset %d had not been read ahead", off)
		}
	}
}

func TestARemoteFileIsReadAheadSoonAfterItsHeader(t *testing.T) {
	f, e := newFixture(t, tiles, nil), newEngine(t, Config{})
	f.makeRemote()
	r := f.open(t, e)
	f.scan(t, r, 0, 128<<10)
	if e.loads.Wait(); decoded(e) != 512<<10 {
		t.Errorf("reading a header decoded %d bytes, want one slab", decoded(e))
	}
	f.scan(t, r, 128<<10, 256<<10)
	if e.loads.Wait(); decoded(e) < 4<<20 {
		t.Errorf("reading on decoded only %d bytes", decoded(e))
	}
}

func TestParallelReadersDecodeEachChunkOnce(t *testing.T) {
	onDevices(t, func(t *testing.T, cfg Config) {
		const readers = 6
		cfg.CacheBytes = 8 << 20
		f, e := newFixture(t, tiles, nil), newEngine(t, cfg)
		if f.takeTurns(t, f.open(t, e).array, readers); decoded(e) > f.meta.Size()*5/4 {
			t.Errorf("decoded %d bytes to read %d", decoded(e), f.meta.Size())
		}
	})
}

func TestASlabLargerThanTheCache(t *testing.T) {
	f := newFixture(t, series, func(chunk int64) bool { return chunk%50 == 7 })
	for _, c := range []struct {
		name           string
		cache, passes  int64
		percent        int64
		scratch, spill bool
	}{
		{name: "bands", cache: 16 << 20, passes: 2, percent: 110, scratch: true},
		// The first pass comes before there is evidence of a scan.
		{name: "spill", cache: 2 << 20, passes: 2, percent: 110, scratch: true, spill: true},
		// In so small a cache, making room for a whole chunk can evict the read-ahead,
		// which is a quarter of a band.
		{name: "no scratch", cache: 4 << 20, passes: 8, percent: 125},
	} {
		t.Run(c.name, func(t *testing.T) {
			onDevices(t, func(t *testing.T, cfg Config) {
				var log bytes.Buffer
				cfg.CacheBytes, cfg.Log = c.cache, slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn}))
				if c.scratch {
					cfg.Scratch = t.TempDir()
				}
				e := newEngine(t, cfg)
				if f.takeTurns(t, f.open(t, e).array, 1); decoded(e) > c.passes*f.meta.Size()*c.percent/100 {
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

func TestReadersOfOneLargeSlabDoNotEvictEachOther(t *testing.T) {
	const readers = 4
	f, e := newFixture(t, series, nil), newEngine(t, Config{CacheBytes: 12 << 20, Scratch: t.TempDir()})
	f.takeTurns(t, f.open(t, e).array, readers)
	// Each takes a few passes before it is known to be a scan, and not alone.
	if passes := decoded(e) / f.meta.Size(); passes > 3*readers {
		t.Errorf("%d passes", passes)
	}
}

func TestSmallRowsOfALargeSlabInAnyStride(t *testing.T) {
	const row = 64 << 10
	f := newFixture(t, series, nil)
	for _, stride := range []int{-1, 20} {
		e := newEngine(t, Config{CacheBytes: 12 << 20})
		r := f.open(t, e)
		for off := max(0, -stride*(len(f.whole)-row)); off >= 0 && off < len(f.whole); off += stride * row {
			f.scan(t, r, off, off+row)
		}
		if passes := decoded(e) / f.meta.Size(); passes > 3 {
			t.Errorf("stride %d: %d passes for three bands", stride, passes)
		}
	}
}

func TestABackwardScanInSmallReadsKeepsBands(t *testing.T) {
	const step = 8 << 10
	f, e := newFixture(t, series, nil), newEngine(t, Config{CacheBytes: 12 << 20})
	r := f.open(t, e)
	for off := len(f.whole) - step; off >= 0; off -= step {
		f.scan(t, r, off, off+step)
	}
	if passes := decoded(e) / f.meta.Size(); passes > 6 {
		t.Errorf("%d passes for three bands", passes)
	}
}

func TestSpillsShareHalfOfTheFreeSpace(t *testing.T) {
	dir := t.TempDir()
	var fs unix.Statfs_t
	storetest.Must(t, unix.Statfs(dir, &fs))
	a := &Array{Source: new(fetch.Source), engine: newEngine(t, Config{Scratch: dir})}
	a.slabs.Bytes = int64(fs.Bavail) * fs.Bsize * 3 / 8
	a.spills.move(a, nil, []int64{0, 1})
	first, second := a.spills.find(0), a.spills.find(1)
	a.spills.move(a, []int64{0, 1}, []int64{1, 1})
	third := a.spills.find(1)
	if a.spills.move(a, []int64{1, 1}, nil); first == nil || second != nil || third == nil || len(a.spills.bySlab) > 0 {
		t.Errorf("granted: %v, then %v beside it, then %v alone; %d are left", first != nil, second != nil, third != nil, len(a.spills.bySlab))
	}
}

func TestASilentCursorLosesItsShare(t *testing.T) {
	var c shares
	of, file := divide(64), new(grid.Slabs)
	first, second := new(cursor), new(cursor)
	mine := prefetch.Use{File: file, Band: 1, Bytes: 128}
	c.report(first, prefetch.Use{File: file, Bytes: 128}, of)
	shared, _ := c.report(second, mine, of)
	first.lastRead.Store(int64(-idleAfter))
	if alone, _ := c.report(second, mine, of); shared.Slab != of.slabs/2 || alone.Slab != of.slabs {
		t.Errorf("%+v beside another and %+v alone", shared, alone)
	}
}
