package arrayio

import (
	"bytes"
	"errors"
	"testing"

	"github.com/zarrfs/zarrfs/internal/arrayio/fetch"
)

// blocks is one slab of 16 MiB, and each chunk is eight Blosc blocks.
var blocks = layout{
	dtype: "uint16", shape: []int64{128, 256, 256}, chunks: []int64{128, 32, 32},
	codecs: little + "," + blosc("zstd", "bitshuffle", 2, 32<<10),
}

func TestABandTakesOnlyItsBlocks(t *testing.T) {
	sharded := blocks
	sharded.shards = []int64{128, 64, 128}
	for _, c := range []struct {
		layout         layout
		cache, percent int64
	}{
		{sharded, 8 << 20, 110}, // bands of two whole blocks
		{blocks, 12 << 20, 135}, // bands that end inside blocks
	} {
		f := newFixture(t, c.layout, func(chunk int64) bool { return chunk%20 == 7 })
		onDevices(t, func(t *testing.T, cfg Config) {
			cfg.CacheBytes = c.cache
			e := newEngine(t, cfg)
			if f.takeTurns(t, f.open(t, e).array, 1); decoded(e) > f.meta.Size()*c.percent/100 {
				t.Errorf("a cache of %d decoded %d bytes to read %d", c.cache, decoded(e), f.meta.Size())
			}
			if cpu := e.cfg.Stats.BytesDecodedCPU.Load(); cfg.Device == GPU && cpu > 0 {
				t.Errorf("the CPU decoded %d bytes", cpu)
			}
		})
	}
}

func TestADamagedBlockIsNamedAsPartOfItsChunk(t *testing.T) {
	f := newFixture(t, blocks, nil)
	f.damage(t, 3, func(stored []byte) []byte {
		last := bytes.LastIndex(stored, []byte("\x28\xb5\x2f\xfd")) // where the last block's zstd frame starts
		stored[last]++
		return stored
	})
	r := f.open(t, newEngine(t, Config{CacheBytes: 8 << 20}))
	f.scan(t, r, 0, 12<<20)
	err := r.ReadAt(t.Context(), make([]byte, 1<<20), 12<<20)
	if e, ok := errors.AsType[*fetch.ChunkError](err); !ok || e.Key != f.key(3) || !bytes.Contains([]byte(err.Error()), []byte("block 7")) {
		t.Errorf("got %v", err)
	}
}

func TestOnlyAFirstScanOfALargeArrayIsRecycled(t *testing.T) {
	const size, readers = 144 << 20, 3
	f := newFixture(t, layout{dtype: "uint8", shape: []int64{size >> 12, 4096}, chunks: []int64{256, 2048}, codecs: little}, nil)
	const recycled = 8 << 20
	a := f.open(t, newEngine(t, Config{CacheBytes: size - 16<<20})).array
	if f.takeTurns(t, a, readers); a.engine.CacheBytes() > recycled || decoded(a.engine) > size*21/20 {
		t.Errorf("a first scan decoded %d bytes and left %d", decoded(a.engine), a.engine.CacheBytes())
	}
	if f.takeTurns(t, a, readers); a.engine.CacheBytes() <= recycled {
		t.Errorf("a second scan left only %d bytes", a.engine.CacheBytes())
	}
	a = f.open(t, newEngine(t, Config{CacheBytes: 2 * size})).array
	if f.takeTurns(t, a, readers); a.engine.CacheBytes() < size {
		t.Errorf("an array that fits left only %d bytes", a.engine.CacheBytes())
	}
}

func TestAScanThatStepsBackFindsItsChunks(t *testing.T) {
	const size, step = 96 << 20, 512 << 10
	f := newFixture(t, layout{dtype: "uint8", shape: []int64{size >> 12, 4096}, chunks: []int64{256, 2048}, codecs: little}, nil)
	e := newEngine(t, Config{CacheBytes: size - 1<<20})
	r := f.open(t, e)
	for off := 0; off < size; off += step {
		f.scan(t, r, max(0, off-step), off+step)
	}
	if e.loads.Wait(); decoded(e) > size {
		t.Errorf("decoded %d bytes to read %d", decoded(e), size)
	}
}

func TestAScanReusesEachSlabsMemoryForTheNext(t *testing.T) {
	const slab = 32 << 20
	f := newFixture(t, layout{dtype: "uint8", shape: []int64{4 * slab >> 12, 4096}, chunks: []int64{slab >> 12, 256}, codecs: little}, nil)
	e := newEngine(t, Config{CacheBytes: 3 * slab})
	e.cores = 1
	r := f.open(t, e)
	f.scan(t, r, 0, 2*slab+slab/2)
	if e.loads.Wait(); e.CacheBytes() > slab+slab/2 {
		t.Errorf("%d bytes are cached for one slab and its read-ahead", e.CacheBytes())
	}
}
