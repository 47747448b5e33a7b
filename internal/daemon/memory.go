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
	heapSlack  = 64 << 20
	// minGarbage makes collections rare while the live heap is small. More would
	// only make a long read take more memory than a short one.
	minGarbage = 16 << 20
	// minLive is the runtime's own floor for the heap that its percentage applies to.
	minLive = 4 << 20
)

// TuneGC holds the Go runtime to heapTarget. A fixed limit would have it collect
// without pause once huge chunks kept more than that alive, so after each
// collection the limit moves to stay above what is live. The room that it leaves follows
// what a collection has to scan: large buffers cost it nothing, and may not be resident.
func TuneGC() {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	followHeap(struct{}{})
}

func followHeap(struct{}) {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/total:bytes"}}
	metrics.Read(samples)
	live, scanned := max(minLive, int64(samples[0].Value.Uint64())), int64(samples[1].Value.Uint64())
	room := scanned/4 + heapSlack
	// This may run a collection late, when much less is live. The percentage then holds the
	// garbage to its room, where the limit would let it fill all that was freed.
	debug.SetGCPercent(int(max(1, 100*min(max(live, minGarbage), room)/live)))
	debug.SetMemoryLimit(max(heapTarget, live+room))
	// The object holds a pointer so that it is not batched with longer-lived ones.
	runtime.AddCleanup(new(*byte), followHeap, struct{}{})
}
