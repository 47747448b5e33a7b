// Package encode makes the stored form of chunks, on the CPU or the GPU.
package encode

import (
	"context"
	"errors"
	"log/slog"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/mem"
	"github.com/zarrfs/zarrfs/internal/offload"
	"github.com/zarrfs/zarrfs/internal/stats"
)

// gpuBytes is how much must be in flight to keep the GPU's encoder busy.
const gpuBytes = 512 << 20

var errNoRoom = errors.New("no room in the cache")

// Encoder serves all the arrays of one cache.
type Encoder struct {
	// GPU is nil unless it is forced: with its result verified on the CPU, it was not
	// faster for one writer, nor for twelve.
	GPU     *offload.Client
	Cores   int
	Buffers mem.Allocator
	Transit mem.Budget
	Stats   *stats.Counters
	Log     *slog.Logger
}

func (e *Encoder) usesGPU(codec *chain.Chain) bool {
	_, offloadable := codec.Offloadable()
	return offloadable && e.GPU != nil && e.GPU.Ready()
}

// Width returns how many concurrent calls of Chunk keep the device busy.
func (e *Encoder) Width(codec *chain.Chain, chunkBytes int64) int {
	if !e.usesGPU(codec) {
		return e.Cores
	}
	return max(e.Cores, int(min(512, min(gpuBytes, e.Transit.Size())/chunkBytes)))
}

// Chunk appends the stored form of a decoded chunk to dst. Concurrent calls share GPU batches.
func (e *Encoder) Chunk(ctx context.Context, array string, codec *chain.Chain, dst, chunk []byte, shape []int64) ([]byte, error) {
	if e.usesGPU(codec) {
		encoded, err := e.onGPU(ctx, codec, dst, chunk, shape)
		if err == nil {
			return encoded, nil
		}
		e.Log.Debug("encoding a chunk on the CPU instead", "array", array, "reason", err)
	}
	e.Stats.BytesEncodedCPU.Add(int64(len(chunk)))
	return codec.Encode(dst, chunk, shape)
}

func (e *Encoder) onGPU(ctx context.Context, codec *chain.Chain, dst, chunk []byte, shape []int64) ([]byte, error) {
	held, err := e.Transit.Take(ctx, int64(len(chunk)))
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
	encoded, err := codec.EncodeWith(dst, chunk, shape, func(format chain.Format, streams [][]byte) ([][]byte, error) {
		buf, compressed, err := e.compress(format, streams)
		bufs = append(bufs, buf)
		return compressed, err
	})
	if err == nil {
		e.Stats.BytesEncodedGPU.Add(int64(len(chunk)))
	}
	return encoded, err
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
