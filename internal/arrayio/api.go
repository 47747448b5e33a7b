// Package arrayio reads arrays: it fetches chunks, decodes them on the CPU or
// the GPU, caches them, and reads ahead.
package arrayio

import (
	"context"
	"log/slog"

	"github.com/zarrfs/zarrfs/internal/codec"
	"github.com/zarrfs/zarrfs/internal/gpu"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/stats"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/zarr"
)

// Device says where chunks are decoded and encoded.
type Device string

// The values of --device.
const (
	Auto Device = "auto"
	GPU  Device = "gpu"
	CPU  Device = "cpu"
)

// Config sets up an Engine.
type Config struct {
	Device     Device
	CacheBytes int64
	GPU        gpu.Config
	Strict     bool   // chunks with no checksum are decoded on the CPU
	Scratch    string // directory for decoded slabs that exceed the cache; "" for none
	Log        *slog.Logger
	Stats      *stats.Counters
}

// Engine is the cache and the decoders that all arrays of a mount share.
type Engine struct{}

// NewEngine fails if the device is GPU and there is no usable one.
func NewEngine(cfg Config) (*Engine, error) { panic("unwritten") }

// Close stops all work. No call may be in progress.
func (e *Engine) Close() error { panic("unwritten") }

// CacheBytes returns how much of the cache is in use.
func (e *Engine) CacheBytes() int64 { panic("unwritten") }

// GPUStatus says whether the GPU is in use, and if not, why.
func (e *Engine) GPUStatus() gpu.Status { panic("unwritten") }

// Array is one array under one version of its metadata. It needs no closing.
// Callers keep one for each array, because cached chunks belong to it.
type Array struct {
	Store store.Store
	Path  string
	Meta  *zarr.Array
}

// Open returns a new Array. It reads nothing.
func (e *Engine) Open(s store.Store, path string, meta *zarr.Array) *Array { panic("unwritten") }

// Changed tells the array that an object was just replaced or removed. Reads
// that start afterwards see the new one.
func (a *Array) Changed(object int64) { panic("unwritten") }

// Encode appends the stored form of a decoded chunk to dst, using the CPU or
// the GPU. Concurrent calls share GPU batches.
func (a *Array) Encode(dst, chunk []byte, shape []int64) ([]byte, error) { panic("unwritten") }

// EncodeWidth returns how many concurrent Encode calls keep the device busy.
func (a *Array) EncodeWidth() int { panic("unwritten") }

// ChunkError is a failure to read one chunk.
type ChunkError struct {
	Array, Key string
	Slot       int // in the shard, or -1
	Err        error
}

func (e *ChunkError) Error() string { panic("unwritten") }
func (e *ChunkError) Unwrap() error { return e.Err }

// Reader is one open handle. It sees everything that was stored before it was
// made, and is safe for concurrent use.
type Reader struct{}

// NewReader returns a Reader, which the caller closes.
func (a *Array) NewReader() *Reader { panic("unwritten") }

// ReadAt fills p with the array's C-order bytes from off, or fails. The range
// must lie inside the array. Cancelling ctx ends the wait, not the shared work.
func (r *Reader) ReadAt(ctx context.Context, p []byte, off int64) error { panic("unwritten") }

// ReadBox fills p with a box in C order. It decodes only the chunks touched.
func (r *Reader) ReadBox(ctx context.Context, p []byte, box grid.Box) error { panic("unwritten") }

// Stored returns a chunk's encoded bytes, or store.ErrNotFound. It bypasses the
// cache. Other errors are a *ChunkError.
func (r *Reader) Stored(ctx context.Context, chunk int64) ([]byte, error) { panic("unwritten") }

// Close ends the reader's read-ahead.
func (r *Reader) Close() { panic("unwritten") }

// Unsaved is written data that is not in the store yet.
type Unsaved interface {
	// Touches reports whether any of the chunk's bytes differ from the store's.
	Touches(chunk int64) bool
	// ReadBox is Reader.ReadBox with those bytes laid over the stored ones.
	ReadBox(ctx context.Context, r *Reader, p []byte, box grid.Box) error
}

// Deliver places boxes in another process's GPU memory, each in C order and one
// after another. Their total size must equal the buffer's Length. unsaved may
// be nil. Errors include gpu.ErrUnavailable and gpu.ErrBadBuffer.
func (r *Reader) Deliver(ctx context.Context, dst gpu.Foreign, boxes []grid.Box, unsaved Unsaved) error {
	panic("unwritten")
}

// Collect copies the bytes of another process's GPU buffer to the host, and
// passes them to use in order, in parts. A part is
// valid only during its call.
func (e *Engine) Collect(ctx context.Context, src gpu.Foreign, use func(part []byte, off int64) error) error {
	panic("unwritten")
}

var _ codec.Format
