package arrayio

import (
	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/mem"
	"github.com/zarrfs/zarrfs/internal/offload"
	"github.com/zarrfs/zarrfs/internal/panics"
)

// A GPU batch takes tens of milliseconds, and a core decodes one chunk sooner.
// So Auto gives the GPU only work whose latency is hidden or would be worse on
// the CPU.
const (
	// gpuLead is how far ahead of its reader a chunk is far enough,
	// also for the first batches, which wait for their memory to be pinned.
	gpuLead = 112 << 20
	// gpuScans is how many scans leave no core to spare.
	gpuScans = 3
	// lightCores can decode LZ4 for fewer scans than that, and need no pinned memory.
	lightCores = 8
	// gpuBacklog is how many bytes, for each core, can be waiting before the CPU
	// takes longer than a batch.
	gpuBacklog = 16 << 20
)

// route says where a load would be decoded under Auto.
type route uint8

const (
	cpuUnlessBusy route = iota
	gpuIfSuited
	cpuOnly // under any device
)

// offloads reports whether far read-ahead goes to the GPU, among so many scans.
func (a *Array) offloads(scans int64) bool {
	e := a.engine
	coresSuffice := e.cfg.Device == Auto && scans < gpuScans && e.cores >= lightCores && a.Meta.Codec.Light()
	return e.gpuReady() && a.Meta.Codec.Plannable() && a.narrow == nil && !coresSuffice
}

// routeFor is for a load that is needed after so many other bytes.
func (a *Array) routeFor(scans, lead int64) route {
	if lead >= gpuLead && a.offloads(scans) || scans >= gpuScans {
		return gpuIfSuited
	}
	return cpuUnlessBusy
}

func (a *Array) wantsGPU(l *load) bool {
	e := a.engine
	if l.route == cpuOnly || !e.gpuReady() {
		return false
	}
	return e.cfg.Device == GPU || l.route == gpuIfSuited || int64(a.queue.backlog())*l.size > gpuBacklog*int64(e.cores)
}

// longestStream is the most that Auto gives the GPU in one stream. A stream is
// decoded serially, and a longer one would outlast the window.
var longestStream = map[chain.Format]int64{chain.Zstd: 8 << 20, chain.LZ4: 2 << 20, chain.Deflate: 1 << 20}

func suitsGPU(plan chain.Plan) bool {
	compressed := false
	for _, s := range plan.Streams {
		if s.Format != chain.Stored {
			if compressed = true; s.DstLen > longestStream[s.Format] {
				return false
			}
		}
	}
	return compressed
}

// decodeOnGPU reports whether the GPU has taken over the load.
func (a *Array) decodeOnGPU(l *load) bool {
	e := a.engine
	job, ok := a.gpuJob(l.buf, l.data, l.shape)
	if !ok || !e.gpu.Decodes(job.Plan) || e.cfg.Device == Auto && !suitsGPU(job.Plan) {
		return false
	}
	// Only a band comes back, unless the rest is to be spilled.
	var band *mem.Buffer
	out, skip, size := l.buf, int64(0), l.size
	if l.keep < l.size && l.spill == nil {
		skip, size = l.skip-l.first, l.keep
		if band = e.cache.TryAlloc(size); band == nil {
			return false
		}
		out = band
	}
	e.gpu.Decode(job, out, skip, size, func(err error) {
		if err != nil {
			e.cache.Free(band)
			a.retryOnCPU(l)
			return
		}
		e.cfg.Stats.BytesDecodedGPU.Add(l.size)
		e.cfg.Stats.BytesDownloaded.Add(size)
		switch {
		case band != nil:
			a.finish(l, content{stamp: l.stamp, skip: l.skip}, band)
		case l.spill == nil:
			a.publish(l, nil)
		default:
			// Spilling is too slow for the GPU's goroutine, and the queue's may all
			// be waiting for this load's share of transit.
			go a.publish(l, nil)
		}
	})
	return true
}

// retryOnCPU starts again from the store and with the whole chunk, because the GPU
// may have overwritten the encoded bytes.
func (a *Array) retryOnCPU(l *load) {
	a.engine.cache.Free(l.buf)
	a.engine.transit.give(l.transit)
	l.buf, l.transit, l.route = nil, 0, cpuOnly
	a.queue.push(func() { a.run([]*load{l}) }, true)
}

// gpuJob describes a fetched chunk to the GPU, if the GPU can take it.
func (a *Array) gpuJob(buf *mem.Buffer, data []byte, shape []int64) (job offload.Job, ok bool) {
	_, inArena := buf.Offset()
	if !inArena || !startsAt(data, buf.Bytes) {
		return job, false
	}
	var plan chain.Plan
	_ = panics.Run(func() error { // a panic leaves ok false, and the CPU then reports the chunk
		if !a.engine.cfg.Strict || a.Meta.Codec.Checksummed(data) {
			plan, ok = a.Meta.Codec.Plan(data, shape)
		}
		return nil
	})
	return offload.Job{Buffer: buf, Length: int64(len(data)), Plan: plan}, ok
}
