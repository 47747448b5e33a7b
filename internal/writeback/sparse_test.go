package writeback

import (
	"bytes"
	"testing"

	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

func TestAGapCostsWhatIsStored(t *testing.T) {
	for name, s := range map[string]spec{
		"chunks": {shape: []int64{1 << 40}, chunks: []int64{16}},
		"nested": {shape: []int64{1 << 20, 1 << 20}, chunks: []int64{2, 16}},
		"shards": {shape: []int64{1 << 20, 1 << 20}, chunks: []int64{2, 16}, shards: []int64{4, 32}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, s, ample)
			ones := bytes.Repeat([]byte{1}, 8)
			for _, off := range []int64{0, r.size / 3, r.size - 8} {
				r.write(ones, off)
			}
			r.flush()
			must(t, r.WriteZeros(4, r.size-8, nil))
			r.flush()
			r.wantRead([]byte{1, 1, 1, 1, 0, 0, 0, 0}, 0)
			r.wantRead(make([]byte, 8), r.size/3)
			r.wantRead([]byte{0, 0, 0, 0, 1, 1, 1, 1}, r.size-8)
			r.wantCalls(storetest.OpDelete, 1)
		})
	}
}

func TestAGapThatNoListingCanShorten(t *testing.T) {
	const objects = 2 * listAbove
	for name, c := range map[string]struct {
		fill  string
		lists int64
	}{"another fill value": {"7", 0}, "the listing fails": {"0", 1}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, spec{shape: []int64{objects}, chunks: []int64{1}, fill: c.fill}, ample)
			r.write([]byte{1, 1}, r.size-2)
			r.flush()
			r.failOn(storetest.OpList)
			must(t, r.WriteZeros(0, r.size, nil))
			r.flush()
			r.wantCalls(storetest.OpList, c.lists)
			r.wantRead(make([]byte, r.size), 0)
		})
	}
}
