package daemon

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// The cache and the dirty data live outside the Go heap, and everything else
// must fit in 256 MiB. These figures are guesses that leave room for the
// program's text, its threads and the kernel's buffers.
const (
	heapTarget = 160 << 20
	heapSlack  = 32 << 20
	// minGarbage makes collections rare while the live heap is small. More would
	// only make a long read take more memory than a short one.
	minGarbage = 16 << 20
	// minLive is the runtime's own floor for the heap that its percentage applies to.
	minLive = 4 << 20
)

// TuneGC holds the Go runtime to heapTarget. A fixed limit would have it collect
// without pause once huge chunks kept more than that alive, so after each
// collection the limit moves to stay well above what is live.
func TuneGC() {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	followHeap(struct{}{})
}

func followHeap(struct{}) {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(samples)
	live := max(minLive, int64(samples[0].Value.Uint64()))
	debug.SetGCPercent(int(max(100, 100*minGarbage/live)))
	debug.SetMemoryLimit(max(heapTarget, live*5/4+heapSlack))
	// The object holds a pointer so that it is not batched with longer-lived ones.
	runtime.AddCleanup(new(*byte), followHeap, struct{}{})
}
