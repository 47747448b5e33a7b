// Package route decides whether a chunk is decoded on the CPU or the GPU. It does no I/O.
//
// A GPU batch takes tens of milliseconds, and a core decodes one chunk sooner. So unless
// the GPU is forced, it gets only work whose latency is hidden or would be worse on the CPU.
package route

import "github.com/zarrfs/zarrfs/internal/chain"

const (
	// farLead is how far ahead of its reader a chunk is far enough, also for the first
	// batches, which wait for their memory to be pinned.
	farLead = 112 << 20
	// manyScans leave no core to spare.
	manyScans = 3
	// lightCores can decode LZ4 for fewer scans than that, and need no pinned memory.
	lightCores = 8
	// maxBacklog is how many bytes, for each core, can be waiting before the CPU takes
	// longer than a batch.
	maxBacklog = 16 << 20
)

// longestStream is the most that the GPU is given in one stream. A stream is decoded
// serially, and a longer one would outlast the window.
var longestStream = map[chain.Format]int64{chain.Zstd: 8 << 20, chain.LZ4: 2 << 20, chain.Deflate: 1 << 20}

// Wish says where a load should go, as far as is known when it is queued.
type Wish uint8

// The wishes.
const (
	CPUUnlessBusy Wish = iota
	GPUIfSuited
	CPUOnly // even if the GPU is forced
)

// Facts is what the choices for one array depend on.
type Facts struct {
	Usable bool // the GPU is ready, and takes the array's codecs
	Forced bool
	Light  bool // the codecs cost a core little
	Cores  int64
}

// Offloads reports whether far read-ahead goes to the GPU, among so many scans.
func (f Facts) Offloads(scans int64) bool {
	return f.Usable && (f.Forced || scans >= manyScans || f.Cores < lightCores || !f.Light)
}

// Wish is for a load that is needed after so many other bytes.
func (f Facts) Wish(scans, lead int64) Wish {
	if f.Offloads(scans) && (lead >= farLead || scans >= manyScans) {
		return GPUIfSuited
	}
	return CPUUnlessBusy
}

// Wants reports whether a fetched chunk is for the GPU, with so many bytes waiting behind it.
func (f Facts) Wants(w Wish, backlog int64) bool {
	return f.Usable && w != CPUOnly && (f.Forced || w == GPUIfSuited || backlog > maxBacklog*f.Cores)
}

// Suits reports whether the GPU gains anything on a chunk's streams.
func (f Facts) Suits(plan chain.Plan) bool {
	compressed, short := false, true
	for _, s := range plan.Streams {
		if s.Format != chain.Stored {
			compressed, short = true, short && s.DstLen <= longestStream[s.Format]
		}
	}
	return f.Forced || compressed && short
}

// Brief reports whether the cores decode so many bytes before the first batches would end.
func (f Facts) Brief(bytes int64) bool { return !f.Forced && bytes <= 2*maxBacklog*f.Cores }
