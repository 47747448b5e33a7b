package arrayio

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

// Freed memory is poisoned, so a run that outlives its chunk shows as wrong bytes.
func TestLoansKeepTheirBytesThroughEviction(t *testing.T) {
	const cacheBytes, header, maxIovecs = 4 << 20, 128, 1022
	for name, chunks := range map[string][]int64{"whole rows": {1, 65536}, "runs": {8, 20000}, "bands": {128, 16384}, "short runs": {64, 100}} {
		t.Run(name, func(t *testing.T) {
			l := layout{dtype: "uint8", shape: []int64{128, 65536}, chunks: chunks}
			f := newFixture(t, l, func(chunk int64) bool { return chunk%7 == 3 })
			e, rng := newEngine(t, Config{CacheBytes: cacheBytes}), rand.New(rand.NewPCG(5, 5))
			r, lentRuns := f.open(t, e), 0
			for off := 0; off < len(f.whole); {
				want := f.whole[off:min(off+1+rng.IntN(2<<20), len(f.whole))]
				buf := make([]byte, header+len(want))
				var loan Loan
				storetest.Must(t, r.Lend(t.Context(), buf[header:], int64(off), f.meta.Chunks.Whole(), &loan))
				if lent := e.lent.Load(); lent > cacheBytes/8 {
					t.Errorf("%d bytes are lent", lent)
				}
				e.cache.Purge()
				parts := loan.Slices(buf)
				if len(parts) > maxIovecs || !bytes.Equal(bytes.Join(parts, nil), append(make([]byte, header), want...)) {
					t.Errorf("the %d parts of %d bytes at %d are wrong, or too many", len(parts), len(want), off)
				}
				lentRuns, off = lentRuns+len(loan.runs), off+len(want)
				loan.Release()
			}
			if (lentRuns > 0) != (chunks[1] >= minLentRun) || e.lent.Load() != 0 {
				t.Errorf("%d runs were lent, and %d bytes still are", lentRuns, e.lent.Load())
			}
		})
	}
}
