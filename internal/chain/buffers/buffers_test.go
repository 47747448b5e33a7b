package buffers

import (
	"runtime"
	"testing"
)

func TestSizeClasses(t *testing.T) {
	for base := 2; base <= 4<<20; base *= 2 {
		for _, n := range []int{base - 1, base, base + 1, base * 5 / 4, base*5/4 + 1, base * 7 / 4} {
			b := Get(n)
			if len(b.Bytes) != n || cap(b.Bytes) > max(minPooled, n+n/4) {
				t.Errorf("asked for %d bytes, got %d of %d", n, len(b.Bytes), cap(b.Bytes))
			}
			b.Release()
		}
	}
}

func TestAHugeBufferIsNotOnTheHeap(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	b := Get(1 << 30)
	b.Bytes[1<<30-1] = 1
	b.Release()
	if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 1<<20 {
		t.Errorf("took %d bytes of the heap", after.TotalAlloc-before.TotalAlloc)
	}
}
