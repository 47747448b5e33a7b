package arrayio

import (
	"errors"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/mem"
	"github.com/zarrfs/zarrfs/internal/offload"
)

// gpuEncodeBytes is how much must be in flight to keep the GPU's encoder busy.
const gpuEncodeBytes = 512 << 20

var errNoRoom = errors.New("no room in the cache")

// encodesOnGPU is false under Auto: with its result verified on the CPU, the GPU
// was not faster for one writer, nor for twelve.
func (a *Array) encodesOnGPU() bool {
	_, offloadable := a.Meta.Codec.Offloadable()
	return offloadable && a.engine.cfg.Device == GPU && a.engine.gpuReady()
}

// EncodeWidth returns how many concurrent Encode calls keep the device busy.
func (a *Array) EncodeWidth() int {
	e := a.engine
	if !a.encodesOnGPU() {
		return e.cores
	}
	return max(e.cores, int(min(512, min(gpuEncodeBytes, e.transit.size)/a.slabs.ChunkBytes)))
}

// Encode appends the stored form of a decoded chunk to dst, using the CPU or
// the GPU. Concurrent calls share GPU batches.
func (a *Array) Encode(dst, chunk []byte, shape []int64) ([]byte, error) {
	e := a.engine
	if a.encodesOnGPU() {
		encoded, err := a.encodeOnGPU(dst, chunk, shape)
		if err == nil {
			return encoded, nil
		}
		e.cfg.Log.Debug("encoding a chunk on the CPU instead", "array", a.Path, "reason", err)
	}
	e.cfg.Stats.BytesEncodedCPU.Add(int64(len(chunk)))
	return a.Meta.Codec.Encode(dst, chunk, shape)
}

func (a *Array) encodeOnGPU(dst, chunk []byte, shape []int64) ([]byte, error) {
	e := a.engine
	held, err := e.transit.take(e.ctx, int64(len(chunk)))
	if err != nil {
		return nil, err
	}
	defer e.transit.give(held)
	// The compressed streams live in these until the chunk has been assembled.
	var bufs []*mem.Buffer
	defer func() {
		for _, buf := range bufs {
			e.cache.Free(buf)
		}
	}()
	encoded, err := a.Meta.Codec.EncodeWith(dst, chunk, shape, func(format chain.Format, streams [][]byte) ([][]byte, error) {
		buf, compressed, err := e.compress(format, streams)
		bufs = append(bufs, buf)
		return compressed, err
	})
	if err == nil {
		e.cfg.Stats.BytesEncodedGPU.Add(int64(len(chunk)))
	}
	return encoded, err
}

// compress returns streams that point into the buffer, which the caller frees
// even after an error.
func (e *Engine) compress(format chain.Format, streams [][]byte) (*mem.Buffer, [][]byte, error) {
	var job offload.Job
	for _, s := range streams {
		job.Plan.Streams = append(job.Plan.Streams, chain.Stream{Format: format, Src: job.Length, SrcLen: int64(len(s))})
		job.Length += int64(len(s))
	}
	buf := e.cache.TryAlloc(withSlack(job.Length) + 32*int64(len(streams)))
	if buf == nil {
		return nil, nil, errNoRoom
	}
	job.Buffer = buf
	for i, s := range streams {
		copy(buf.Bytes[job.Plan.Streams[i].Src:], s)
	}
	sizes, err := e.gpu.Compress(job)
	if err != nil {
		return buf, nil, err
	}
	compressed, rest := make([][]byte, len(sizes)), buf.Bytes
	for i, size := range sizes {
		compressed[i], rest = rest[:size:size], rest[size:]
	}
	return buf, compressed, nil
}
