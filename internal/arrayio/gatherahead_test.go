package arrayio

import (
	"bytes"
	"errors"
	"testing"

	"github.com/zarrfs/zarrfs/internal/arrayio/fetch"
)

// narrow has two slabs of 12 MiB, in runs of 256 bytes.
var narrow = layout{dtype: "uint8", shape: []int64{6 * 1024, 4096}, chunks: []int64{3 * 1024, 256}, codecs: little + "," + lz4Codec}

const request = 256 << 10

// borrow reads a range as the kernel's direct requests do, checks it, and returns
// how many bytes were lent.
func (f *fixture) borrow(t *testing.T, r *Reader, from, to int) (lent int) {
	t.Helper()
	for off := from; off < to; off += request {
		want := f.whole[off:min(off+request, to)]
		buf, loan := make([]byte, len(want)), Loan{}
		err := r.Lend(t.Context(), buf, int64(off), f.meta.Chunks.Whole(), &loan)
		if err != nil || !bytes.Equal(bytes.Join(loan.Slices(buf), nil), want) {
			t.Errorf("%d bytes at %d are wrong: %v", len(want), off, err)
		}
		for _, run := range loan.runs {
			lent += len(run.bytes)
		}
		loan.Release()
	}
	return lent
}

func engineWith(t *testing.T, cores int) *Engine {
	t.Helper()
	e := newEngine(t, Config{CacheBytes: 128 << 20})
	e.cores = cores
	return e
}

func TestIdleCoresGatherAhead(t *testing.T) {
	f := newFixture(t, narrow, func(chunk int64) bool { return chunk%7 == 3 })
	for cores, want := range map[int]bool{2: false, 4: true} {
		e := engineWith(t, cores)
		r := f.open(t, e)
		// The requests straddle the slabs.
		if lent := f.borrow(t, r, 1000, len(f.whole)); lent > 14<<20 != want || lent > 0 != want {
			t.Errorf("with %d cores, %d bytes were gathered ahead", cores, lent)
		}
		r.Close()
		if e.loads.Wait(); decoded(e) > f.meta.Size() || e.CacheBytes() > f.meta.Size() {
			t.Errorf("%d bytes were decoded, and %d are cached", decoded(e), e.CacheBytes())
		}
	}
}

func TestWhatWasGatheredAheadIsNotServedOnceOutdated(t *testing.T) {
	for name, outdate := range map[string]func(*fixture, *Array){
		"by a write": func(f *fixture, a *Array) {
			f.rewrite(t, 2, nil)
			for object := range f.meta.Chunks.Len() {
				a.Changed(object)
			}
		},
		"by eviction": func(_ *fixture, a *Array) { a.engine.cache.Purge() },
	} {
		f, e := newFixture(t, narrow, nil), engineWith(t, 4)
		r := f.open(t, e)
		if f.borrow(t, r, 0, 10<<20) == 0 {
			t.Fatal("nothing was gathered ahead")
		}
		e.loads.Wait()
		if outdate(f, r.array); f.borrow(t, r, 10<<20, 10<<20+request) > 0 {
			t.Errorf("%s: the gathered bytes were served", name)
		}
	}
}

func TestAnErrorWhileGatheringAheadComesInItsPlace(t *testing.T) {
	// The damaged chunk is first needed at 12 MiB, within the only slab.
	f := newFixture(t, layout{dtype: "uint8", shape: []int64{2, 4096, 4096}, chunks: []int64{2, 3072, 256}, codecs: little + "," + zstdSummed}, nil)
	const bad = 16
	f.damage(t, bad, func(stored []byte) []byte { return stored[:len(stored)/2] })
	r := f.open(t, engineWith(t, 4))
	if f.borrow(t, r, 0, 12<<20) == 0 {
		t.Fatal("nothing was gathered ahead")
	}
	var loan Loan
	defer loan.Release()
	err := r.Lend(t.Context(), make([]byte, request), 12<<20, f.meta.Chunks.Whole(), &loan)
	if e, ok := errors.AsType[*fetch.ChunkError](err); !ok || e.Key != f.key(bad) {
		t.Errorf("got %v", err)
	}
}
