package arrayio

import (
	"github.com/zarrfs/zarrfs/internal/arrayio/route"
	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/mem"
	"github.com/zarrfs/zarrfs/internal/offload"
	"github.com/zarrfs/zarrfs/internal/panics"
)

func (a *Array) facts() route.Facts {
	e, codec := a.engine, a.Meta.Codec
	usable := e.gpuReady() && codec.Plannable() && a.narrow == nil
	return route.Facts{Usable: usable, Forced: e.cfg.Device == GPU, Light: usable && codec.Light(), Cores: int64(e.cores)}
}

func (a *Array) wantsGPU(l *load) bool {
	facts := a.facts()
	return facts.Usable && facts.Wants(l.route, int64(a.queue.backlog())*l.size)
}

// decodeOnGPU reports whether the GPU has taken over the load.
func (a *Array) decodeOnGPU(l *load) bool {
	e := a.engine
	job, ok := a.gpuJob(l.buf, l.Data, l.shape)
	if !ok || !e.gpu.Decodes(job.Plan) || !a.facts().Suits(job.Plan) {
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
			a.finish(l, content{Stamp: l.Stamp, skip: l.skip}, band)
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
	a.engine.transit.Give(l.transit)
	l.buf, l.transit, l.route = nil, 0, route.CPUOnly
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
