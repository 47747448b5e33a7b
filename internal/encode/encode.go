// Package encode makes the stored form of chunks, on the CPU or the GPU.
package encode

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/mem"
	"github.com/zarrfs/zarrfs/internal/offload"
	"github.com/zarrfs/zarrfs/internal/stats"
)

const (
	// gpuBytes in flight keep the GPU's encoder busy. With more, it would end after the cores.
	gpuBytes = 128 << 20
	// trialEvery is how many slow chunks pass before the sizes are compared again.
	trialEvery = 64
)

// SlowByte is the time for each byte beyond which a core gains by leaving a chunk to the
// GPU. It has still to copy the result and decode it again. Tests change it.
var SlowByte = 8 * time.Nanosecond

var errNoRoom = errors.New("no room in the cache")

// Encoder serves all the arrays of one cache.
type Encoder struct {
	Context context.Context // ends with the cache
	GPU     *offload.Client
	Forced  bool
	Cores   int64
	Buffers mem.Allocator
	Transit mem.Budget
	Stats   *stats.Counters
	Log     *slog.Logger

	busy atomic.Int64 // cores
}

// Array encodes the chunks of one array. Unless the GPU is forced, it gets only those for
// which no core is free, and only while a trial shows that it makes them as small.
type Array struct {
	*Encoder
	Path       string
	Codec      *chain.Chain
	ChunkBytes int64

	slow  atomic.Int64 // chunks
	helps atomic.Bool
}

func (a *Array) hasGPU() bool {
	_, offloadable := a.Codec.Offloadable()
	return offloadable && a.GPU.Ready()
}

// Width returns how many concurrent calls of Chunk keep the devices busy.
func (a *Array) Width() int {
	if !a.Forced && !a.helps.Load() || !a.hasGPU() {
		return int(a.Cores)
	}
	return int(a.Cores + min(512, min(gpuBytes, a.Transit.Size())/a.ChunkBytes))
}

// Chunk appends the stored form of a decoded chunk to dst. Concurrent calls share GPU batches.
func (a *Array) Chunk(dst, chunk []byte, shape []int64) ([]byte, error) {
	if (a.Forced || a.helps.Load() && a.busy.Load() >= a.Cores) && a.hasGPU() {
		encoded, err := a.onGPU(a.Codec, dst, chunk, shape)
		if err == nil {
			a.Stats.BytesEncodedGPU.Add(int64(len(chunk)))
			return encoded, nil
		}
		a.Log.Debug("encoding a chunk on the CPU instead", "array", a.Path, "reason", err)
	}
	encoded, slow, err := a.onCPU(dst, chunk, shape)
	if err == nil && slow && !a.Forced && a.hasGPU() && a.slow.Add(1)%trialEvery == 1 {
		trial, err := a.onGPU(a.Codec, nil, chunk, shape)
		a.helps.Store(err == nil && len(trial) <= (len(encoded)-len(dst))*102/100)
	}
	return encoded, err
}

// onCPU also reports whether the chunk was slow, and had the last of the cores.
func (a *Array) onCPU(dst, chunk []byte, shape []int64) (encoded []byte, slow bool, err error) {
	last, began := a.busy.Add(1) >= a.Cores, time.Now()
	defer a.busy.Add(-1)
	a.Stats.BytesEncodedCPU.Add(int64(len(chunk)))
	encoded, err = a.Codec.Encode(dst, chunk, shape)
	return encoded, last && time.Since(began) >= SlowByte*time.Duration(len(chunk)), err
}

func (e *Encoder) onGPU(codec *chain.Chain, dst, chunk []byte, shape []int64) ([]byte, error) {
	held, err := e.Transit.Take(e.Context, int64(len(chunk)))
	if err != nil {
		return nil, err
	}
	defer e.Transit.Give(held)
	// The compressed streams live in these until the chunk has been assembled.
	var bufs []*mem.Buffer
	defer func() {
		for _, buf := range bufs {
			e.Buffers.Free(buf)
		}
	}()
	return codec.EncodeWith(dst, chunk, shape, func(format chain.Format, streams [][]byte) ([][]byte, error) {
		buf, compressed, err := e.compress(format, streams)
		bufs = append(bufs, buf)
		return compressed, err
	})
}

// compress returns streams that point into the buffer, which the caller frees
// even after an error.
func (e *Encoder) compress(format chain.Format, streams [][]byte) (*mem.Buffer, [][]byte, error) {
	var job offload.Job
	for _, s := range streams {
		job.Plan.Streams = append(job.Plan.Streams, chain.Stream{Format: format, Src: job.Length, SrcLen: int64(len(s))})
		job.Length += int64(len(s))
	}
	buf := e.Buffers.TryAlloc(job.Length + job.Length/128 + 64 + 32*int64(len(streams)))
	if buf == nil {
		return nil, nil, errNoRoom
	}
	job.Buffer = buf
	for i, s := range streams {
		copy(buf.Bytes[job.Plan.Streams[i].Src:], s)
	}
	sizes, err := e.GPU.Compress(job)
	if err != nil {
		return buf, nil, err
	}
	compressed, rest := make([][]byte, len(sizes)), buf.Bytes
	for i, size := range sizes {
		compressed[i], rest = rest[:size:size], rest[size:]
	}
	return buf, compressed, nil
}
