package arrayio

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

func TestAScanByBoxesKeepsBands(t *testing.T) {
	f, e := newFixture(t, series, nil), newEngine(t, Config{CacheBytes: 12 << 20})
	r := f.open(t, e)
	for step := int64(0); step < 256; step += 2 {
		box := grid.Box{Origin: []int64{step, 0, 0}, Shape: []int64{2, 256, 256}}
		got := make([]byte, 2<<16)
		if storetest.Must(t, r.ReadBoxes(t.Context(), got, box)); !bytes.Equal(got, f.slice(box)) {
			t.Fatalf("%v is wrong", box)
		}
		e.loads.Wait()
	}
	if passes := decoded(e) / f.meta.Size(); passes > 4 {
		t.Errorf("%d passes for three bands", passes)
	}
}

func TestAPromisedBoxDecodesOnlyItsChunks(t *testing.T) {
	f, rng := newFixture(t, layout{dtype: "int16", shape: []int64{90, 100, 110}, chunks: []int64{7, 30, 20}}, nil), rand.New(rand.NewPCG(6, 6))
	for range 10 {
		e, box := newEngine(t, Config{}), f.randomBox(rng)
		r, want := f.open(t, e), f.slice(box)
		r.Promise(box.Region())
		for _, i := range rng.Perm(int(grid.CeilDiv(int64(len(want)), 9999))) {
			got := make([]byte, min(9999, len(want)-i*9999))
			if storetest.Must(t, r.Lend(t.Context(), got, int64(i*9999), box.Region(), nil)); !bytes.HasPrefix(want[i*9999:], got) {
				t.Fatalf("part %d of %v is wrong", i, box)
			}
		}
		e.loads.Wait()
		if touched := len(slices.Collect(f.meta.Chunks.Pieces(2, box))); decoded(e) != int64(touched)*7*30*20*2 || r.Decoded() != decoded(e) {
			t.Errorf("%v touches %d chunks, and decoded %d bytes; the reader counts %d", box, touched, decoded(e), r.Decoded())
		}
	}
}

func TestALargePromisedReadIsKeptOnlyTheSecondTime(t *testing.T) {
	const size = 96 << 20
	f := newFixture(t, layout{dtype: "uint8", shape: []int64{size >> 12, 4096}, chunks: []int64{256, 2048}, codecs: little}, nil)
	a := f.open(t, newEngine(t, Config{CacheBytes: 2 * size})).array
	for _, kept := range []bool{false, true} {
		r := reopen(t, a)
		r.Promise(f.meta.Chunks.Whole())
		f.scanAll(t, r)
		if a.engine.loads.Wait(); a.engine.CacheBytes() > size/8 != kept {
			t.Errorf("%d bytes of %d are cached", a.engine.CacheBytes(), size)
		}
	}
}

func TestALonePlaneTakesOnlyItsBlocksAndARunOfThemWholeChunks(t *testing.T) {
	const steps, plane = 16, 2 << 20
	l := layout{dtype: "uint8", shape: []int64{steps, 2048, 1024}, chunks: []int64{steps, 64, 1024}, codecs: little + "," + blosc("zstd", "noshuffle", 1, 96<<10)}
	f, e := newFixture(t, l, nil), newEngine(t, Config{CacheBytes: 128 << 20})
	r := f.open(t, e)
	for step := range int64(steps) {
		box := grid.Box{Origin: []int64{step, 0, 0}, Shape: []int64{1, 2048, 1024}}
		r.Promise(box.Region())
		got := make([]byte, plane)
		if storetest.Must(t, r.Lend(t.Context(), got, 0, box.Region(), nil)); !bytes.Equal(got, f.slice(box)) {
			t.Fatalf("plane %d is wrong", step)
		}
		if e.loads.Wait(); decoded(e) > min(step, 1)*f.meta.Size()+3*plane/2 {
			t.Fatalf("%d planes decoded %d bytes", step+1, decoded(e))
		}
	}
}

func TestSmallNeighboursInALocalShardShareARead(t *testing.T) {
	f := newFixture(t, layout{dtype: "uint8", shape: []int64{64, 4096}, chunks: []int64{1, 4096}, shards: []int64{64, 4096}}, nil)
	counted := f.makeRemote().Faulty
	f.store = counted
	got := make([]byte, f.meta.Size())
	if storetest.Must(t, f.open(t, newEngine(t, Config{})).ReadAt(t.Context(), got, 0)); !bytes.Equal(got, f.whole) || counted.Calls(storetest.OpGet) != 2 {
		t.Errorf("an index and 64 chunks took %d reads", counted.Calls(storetest.OpGet))
	}
}

func TestASlabOfVeryManyChunksIsDecodedAboutOnce(t *testing.T) {
	const across, bad = maxNeighbours + 1000, 4
	l := layout{dtype: "uint8", shape: []int64{6, 2 * across}, chunks: []int64{6, 2}, codecs: little + "," + crc32cCodec}
	f, e := newFixture(t, l, func(chunk int64) bool { return chunk%9 == 0 }), newEngine(t, Config{})
	r := f.open(t, e)
	if f.scanAll(t, r); r.cursors[0].array == r.array || decoded(e) > 2*f.meta.Size() {
		t.Errorf("decoded %d bytes to read %d", decoded(e), f.meta.Size())
	}

	// A bad chunk's neighbours in its bundle stay readable.
	f.damage(t, bad, func(stored []byte) []byte { return stored[1:] })
	r.array.Changed(bad)
	f.scan(t, r, 2*across, 2*across+2*bad)
	if err := r.ReadAt(t.Context(), make([]byte, 1), 2*across+2*bad); err == nil {
		t.Error("the damaged chunk was read")
	}
}
