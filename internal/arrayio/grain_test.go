package arrayio

import (
	"bytes"
	"log/slog"
	"testing"
)

func withSmallGrain(t *testing.T) {
	t.Helper()
	old := minGrain
	minGrain = 32 << 10
	t.Cleanup(func() { minGrain = old })
}

// inBlocks has four slabs of 4 MiB, in chunks of 64 KiB.
func inBlocks(blockSize int) layout {
	l := blocks
	l.chunks, l.codecs = []int64{32, 32, 32}, little+","+blosc("zstd", "bitshuffle", 2, blockSize)
	return l
}

func TestAReadPaysOnlyForItsBlocksIfThatIsFree(t *testing.T) {
	withSmallGrain(t)
	const pageTouches = 8 * 64 << 10
	for blockSize, want := range map[int]int64{32 << 10: pageTouches / 2, 24 << 10: pageTouches, 64 << 10: pageTouches} {
		var log bytes.Buffer
		f := newFixture(t, inBlocks(blockSize), func(chunk int64) bool { return chunk == 70 })
		e := newEngine(t, Config{Log: slog.New(slog.NewTextHandler(&log, nil))})
		r := f.open(t, e)
		if f.scan(t, r, 11<<20, 11<<20+4096); decoded(e) != want {
			t.Errorf("blocks of %d: a page decoded %d bytes, want %d", blockSize, decoded(e), want)
		}
		f.scanAll(t, r)
		if e.loads.Wait(); decoded(e) > f.meta.Size() || log.Len() > 0 {
			t.Errorf("blocks of %d: decoded %d bytes to read %d, and logged %q", blockSize, decoded(e), f.meta.Size(), &log)
		}
	}
}

func TestChunksAreKeptWholeIfTheBlocksAreNotAsTheSettingsSay(t *testing.T) {
	withSmallGrain(t)
	f, e := newFixture(t, inBlocks(64<<10), nil), newEngine(t, Config{})
	f.meta = inBlocks(32 << 10).parse(t)
	if f.takeTurns(t, f.open(t, e).array, 1); decoded(e) > f.meta.Size()*3/2 {
		t.Errorf("decoded %d bytes to read %d", decoded(e), f.meta.Size())
	}
}

func TestAPromisedScanOfChunksOfManyBlocksDecodesThemOnce(t *testing.T) {
	withSmallGrain(t)
	stored := func(blockSize int) layout {
		return layout{dtype: "uint8", shape: []int64{2, 320, 32 << 10}, chunks: []int64{1, 320, 32 << 10}, codecs: little + "," + blosc("zstd", "noshuffle", 1, blockSize)}
	}
	for blockSize, passes := range map[int]int64{32 << 10: 1, 5 << 20: 2} {
		f, e := newFixture(t, stored(blockSize), nil), newEngine(t, Config{CacheBytes: 128 << 20})
		f.meta = stored(32 << 10).parse(t)
		r := f.open(t, e)
		r.Promise(f.meta.Chunks.Whole())
		f.scanAll(t, r)
		if e.loads.Wait(); decoded(e) > passes*f.meta.Size() {
			t.Errorf("blocks of %d: %d passes", blockSize, decoded(e)/f.meta.Size())
		}
	}
}
