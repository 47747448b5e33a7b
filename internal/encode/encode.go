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
	Context context.Context // ends with the cache
	GPU     *offload.Client
	// Forced is the only way to the GPU. With its result verified on the CPU, it was not
	// faster than 16 cores, alone or beside them.
	Forced  bool
	Cores   int
	Buffers mem.Allocator
	Transit mem.Budget
	Stats   *stats.Counters
	Log     *slog.Logger
}

// Array encodes the chunks of one array.
type Array struct {
	*Encoder
	Path       string
	Codec      *chain.Chain
	ChunkBytes int64
}

func (a *Array) usesGPU() bool {
	_, offloadable := a.Codec.Offloadable()
	return offloadable && a.Forced && a.GPU.Ready()
}

// Width returns how many concurrent calls of Chunk keep the device busy.
func (a *Array) Width() int {
	if !a.usesGPU() {
		return a.Cores
	}
	return max(a.Cores, int(min(512, min(gpuBytes, a.Transit.Size())/a.ChunkBytes)))
}

// Chunk appends the stored form of a decoded chunk to dst. Concurrent calls share GPU batches.
func (a *Array) Chunk(dst, chunk []byte, shape []int64) ([]byte, error) {
	if a.usesGPU() {
		encoded, err := a.onGPU(a.Codec, dst, chunk, shape)
		if err == nil {
			a.Stats.BytesEncodedGPU.Add(int64(len(chunk)))
			return encoded, nil
		}
		a.Log.Debug("encoding a chunk on the CPU instead", "array", a.Path, "reason", err)
	}
	a.Stats.BytesEncodedCPU.Add(int64(len(chunk)))
	return a.Codec.Encode(dst, chunk, shape)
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
