package arrayio

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/zarrfs/zarrfs/internal/arrayio/fetch"
	"github.com/zarrfs/zarrfs/internal/arrayio/route"
	"github.com/zarrfs/zarrfs/internal/chain/buffers"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/mem"
	"github.com/zarrfs/zarrfs/internal/panics"
)

// A chunk of up to maxInPlace keeps its buffer. Queueing for a second took 16 cores as long
// as all else.
const maxInPlace = 64 << 10

// content describes a cache entry. With neither an error nor a buffer, the chunk
// is missing.
type content struct {
	fetch.Stamp
	skip     int64 // bytes of the chunk that precede a band's buffer
	length   int64 // of an encoded chunk; zero if it did not fit its buffer
	err      error
	failedAt time.Time
}

func (c *content) staleFor(need int64) bool {
	return c.Checked < need || c.err != nil && time.Since(c.failedAt) > fetch.FailureMemory
}

type entry = mem.Entry[content]

// load fills one cache entry, to which it holds a reference. Read-ahead takes its
// reference only when it starts: it may wait for as long as readers keep the queue
// busy, and must not keep a chunk that they have finished with from being evicted.
type load struct {
	fetch.Fetch
	entry *entry
	need  int64
	route route.Wish
	by    *atomic.Int64 // counts what is decoded for its reader
	spill *spill        // of the chunk's slab, or nil
	// abandoned is set for read-ahead, which claims its entry only when it
	// starts, so that a waiting reader can overtake it.
	abandoned *atomic.Bool

	// What is decoded is size bytes from first in the chunk: all of it, or an excerpt.
	// The entry takes keep bytes from skip.
	excerpt     bool
	shape       []int64
	first, size int64
	skip, keep  int64

	buf     *mem.Buffer // the encoded bytes, and then the decoded ones
	transit int64
}

// start queues loads.
func (a *Array) start(loads []*load, urgent bool) {
	for _, set := range fetch.Groups(a.Source, loads, func(l *load) int64 { return l.Chunk }) {
		a.engine.loads.Add(len(set))
		a.queue.push(func() { a.run(set) }, urgent)
	}
}

// withSlack is the size of the buffers for a chunk. The encoded bytes are fetched
// into one and the GPU decodes them in place, so it has slack for data that did
// not compress.
func withSlack(size int64) int64 { return size + size/128 + 64 }

// run ends each of the loads, which share an object, or hands it to the GPU.
func (a *Array) run(set []*load) {
	loads := a.admit(set)
	if a.narrow != nil {
		for _, l := range loads {
			a.publish(l, panics.Run(func() error { return a.assemble(a.engine.ctx, l) }))
		}
		return
	}
	err := panics.Run(func() error { a.fetchLoads(loads); return nil })
	for _, l := range loads {
		if err != nil || l.Err != nil || l.Missing || l.entry.Key.Encoded {
			a.publish(l, errors.Join(err, l.Err))
			continue
		}
		a.checkGrain(l)
		l.by.Add(l.size)
		switch {
		case a.wantsGPU(l) && a.decodeOnGPU(l):
		case a.Remote:
			// The next request need not wait. The load's share of transit bounds these.
			go a.publishFromCPU(l)
		default:
			a.publishFromCPU(l)
		}
	}
}

// fetchLoads gives each load a buffer, and fetches into it.
func (a *Array) fetchLoads(loads []*load) {
	fetches, need := make([]*fetch.Fetch, 0, len(loads)), int64(0)
	for _, l := range loads {
		if a.wantsExcerpt(l) && a.fetchExcerpt(l) {
			continue
		}
		l.buf = a.engine.cache.Alloc(withSlack(l.size))
		l.Into, fetches, need = l.buf.Bytes, append(fetches, &l.Fetch), max(need, l.need)
	}
	if len(fetches) > 0 {
		a.Fetch(a.engine.ctx, need, fetches...)
	}
}

// admit returns the loads that need a fetch, each claimed, and ends the others.
func (a *Array) admit(set []*load) []*load {
	e := a.engine
	var wanted []*load
	var total int64
	for _, l := range set {
		if l.abandoned != nil && (l.abandoned.Load() || e.ctx.Err() != nil || l.entry.Claimed() || !e.cache.Retain(l.entry)) {
			e.loads.Done()
			continue
		}
		l.shape, l.size = a.geometry(l.Chunk)
		l.excerpt, l.first, l.keep, l.transit = false, 0, l.size, l.size
		if l.entry.Key.Hi > 0 {
			l.skip, l.keep = a.slabs.BandIn(grid.Rows{Lo: l.entry.Key.Lo, Hi: l.entry.Key.Hi}, l.shape)
			l.spill = a.spills.find(l.Chunk / a.slabs.Chunks)
			// The chunk takes room beside the band, unless only the band's blocks are decoded.
			if l.transit += l.keep; a.grain.Load() > 0 && a.wantsExcerpt(l) {
				l.transit = 2 * l.keep
			}
		}
		wanted, total = append(wanted, l), total+l.transit
	}
	// Taking the whole set's share at once cannot deadlock. It fails only at
	// Close, and then so does the fetch.
	granted, _ := e.transit.Take(e.ctx, total)
	loads := wanted[:0]
	for _, l := range wanted {
		l.transit = min(l.transit, granted)
		granted -= l.transit
		switch {
		case l.abandoned != nil && !l.entry.Claim():
			a.end(l)
		case a.reuse(l):
		default:
			if l.entry.Value.err != nil {
				l.route = route.CPUOnly // it might crash the GPU's worker
			}
			l.abandoned = nil
			loads = append(loads, l)
		}
	}
	return loads
}

// reuse ends a load without decoding, if what the entry held before or the
// spilled chunk is still current.
func (a *Array) reuse(l *load) bool {
	if old := l.entry.Value; old.Checked > 0 && old.err == nil {
		var current bool
		if old.Stamp, current = a.Confirm(l.Chunk, old.Stamp, l.need); current {
			a.finish(l, old, l.entry.Buffer)
			return true
		}
	}
	if l.spill == nil {
		return false
	}
	band, stamp := l.spill.read(l.Chunk, l.need, l.skip, l.keep)
	if band != nil {
		a.finish(l, content{Stamp: stamp, skip: l.skip}, band)
	}
	return band != nil
}

func (a *Array) publishFromCPU(l *load) {
	e := a.engine
	e.decoders <- struct{}{}
	var encoded *mem.Buffer
	if l.size > maxInPlace {
		encoded, l.buf = l.buf, e.cache.Alloc(withSlack(l.size))
	} else {
		aside := buffers.Get(len(l.Data))
		defer aside.Release()
		l.Data = aside.Bytes[:copy(aside.Bytes, l.Data)]
	}
	err := panics.Run(func() error { return a.decode(l.buf.Bytes[:l.size:l.size], l.Data, l.shape) })
	<-e.decoders
	if e.cache.Free(encoded); err != nil && l.excerpt {
		a.retryOnCPU(l)
	} else {
		a.publish(l, err)
	}
}

func (a *Array) decode(dst, stored []byte, shape []int64) error {
	a.engine.cfg.Stats.BytesDecodedCPU.Add(int64(len(dst)))
	return fetch.Corrupt(a.Meta.Codec.Decode(dst, stored, shape))
}

func startsAt(data, buf []byte) bool { return len(data) > 0 && &data[0] == &buf[0] }

// publish ends a load with its error, as missing, or with the chunk in l.buf.
func (a *Array) publish(l *load, err error) {
	c := content{Stamp: l.Stamp, skip: l.skip}
	var buf *mem.Buffer
	switch {
	case err != nil:
		c.Checked, c.err, c.failedAt = max(c.Checked, l.need), a.ChunkError(l.Chunk, err), time.Now()
	case l.Missing:
	case l.entry.Key.Encoded:
		if buf, l.buf = l.buf, nil; startsAt(l.Data, buf.Bytes) {
			c.length = int64(len(l.Data))
		}
	case l.size-l.keep <= l.keep/4 && l.spill == nil: // a copy would save little
		buf, l.buf, c.skip = l.buf, nil, l.first
	default:
		if l.spill != nil {
			l.spill.write(l.Chunk, l.Stamp, l.buf.Bytes[:l.size])
		}
		buf = a.engine.cache.Alloc(l.keep)
		copy(buf.Bytes, l.buf.Bytes[l.skip-l.first:])
	}
	a.finish(l, c, buf)
}

func (a *Array) finish(l *load, c content, buf *mem.Buffer) {
	a.engine.cache.Finish(l.entry, c, buf)
	a.end(l)
}

func (a *Array) end(l *load) {
	e := a.engine
	e.cache.Free(l.buf)
	e.cache.Release(l.entry)
	e.transit.Give(l.transit)
	e.loads.Done()
}
