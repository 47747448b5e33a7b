package arrayio

import (
	"github.com/zarrfs/zarrfs/internal/arrayio/route"
	"github.com/zarrfs/zarrfs/internal/mem"
	"github.com/zarrfs/zarrfs/internal/offload"
	"github.com/zarrfs/zarrfs/internal/panics"
)

func (a *Array) facts() route.Facts {
	e, codec := a.engine, a.Meta.Codec
	usable := e.gpu.Ready() && codec.Plannable() && a.narrow == nil
	return route.Facts{Usable: usable, Forced: e.cfg.Device == GPU, Light: usable && codec.Light(), Cores: int64(e.cores)}
}

func (a *Array) wantsGPU(l *load) bool {
	facts := a.facts()
	if !facts.Usable {
		return false // without the queue's lock
	}
	urgent, _ := a.queue.backlog()
	return facts.Wants(l.route, urgent*l.size)
}

// decodeOnGPU reports whether the GPU has taken over the load.
func (a *Array) decodeOnGPU(l *load) bool {
	e := a.engine
	job := a.gpuJob(l.buf, l.Data, l.shape)
	if job.Buffer == nil || !e.gpu.Decodes(job.Plan) || !a.facts().Suits(job.Plan) {
		return false
	}
	e.gpu.Decode(job, func(err error) {
		if err != nil {
			a.retryOnCPU(l)
			return
		}
		e.cfg.Stats.BytesDecodedGPU.Add(l.size)
		e.cfg.Stats.BytesDownloaded.Add(l.size)
		// Cutting a band or spilling is too slow for the GPU's goroutine, and the queue's
		// may all be waiting for this load's share of transit.
		go a.publish(l, nil)
	})
	return true
}

// retryOnCPU starts again from the store and with the whole chunk, because the GPU
// may have overwritten the encoded bytes.
func (a *Array) retryOnCPU(l *load) {
	a.engine.cache.Free(l.buf)
	a.engine.transit.Give(l.transit)
	l.buf, l.transit, l.route = nil, 0, route.CPUOnly
	a.queue.push(func() { a.run([]*load{l}) }, true)
}

// gpuJob describes a fetched chunk to the GPU. The job is zero if the GPU cannot take it.
func (a *Array) gpuJob(buf *mem.Buffer, data []byte, shape []int64) (job offload.Job) {
	if _, inArena := buf.Offset(); !inArena || !startsAt(data, buf.Bytes) {
		return job
	}
	_ = panics.Run(func() error { // after a panic, the CPU reports the chunk
		if a.engine.cfg.Strict && !a.Meta.Codec.Checksummed(data) {
			return nil
		}
		if plan, ok := a.Meta.Codec.Plan(data, shape); ok {
			job = offload.Job{Buffer: buf, Length: int64(len(data)), Plan: plan}
		}
		return nil
	})
	return job
}
