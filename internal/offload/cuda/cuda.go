// Package cuda is the small part of the CUDA driver and of nvCOMP that the
// worker uses. Both libraries are loaded at run time, so one binary runs with
// and without a GPU.
package cuda

import (
	"errors"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/offload/wire"
)

// ErrOutOfMemory is the one failure of a batch that leaves CUDA sound.
var ErrOutOfMemory = errors.New("the GPU is out of memory")

// Ptr is an address on the device.
type Ptr uint64

// Add returns the address n bytes further.
func (p Ptr) Add(n int64) Ptr { return p + Ptr(n) }

// Device describes the GPU that a Driver has opened.
type Device struct {
	Name   string
	Memory int64
	UUIDs  [][16]byte // of all visible GPUs, by ordinal
}

// Driver is one GPU. After Open, every goroutine that uses it locks itself to
// its thread and calls Bind.
type Driver interface {
	// Exclusive reports whether a GPU admits only one process. It makes no context.
	Exclusive(ordinal int) bool
	// Open makes a context and loads the kernels.
	Open(ordinal int, ptx string) (Device, error)
	Bind() error
	Alloc(size int64) (Ptr, error)
	Free(p Ptr) error
	// Pin locks host memory for the rest of the process, and returns where kernels
	// reach it, or zero. A copy must not cross from one pinned range into another.
	Pin(host []byte) (Ptr, error)
	NewQueue() (Queue, error)
	// Import opens another process's allocation and returns its real size.
	Import(handle [64]byte) (Ptr, int64, error)
	CloseImport(p Ptr) error
}

// Queue is a CUDA stream: its work runs in order. Copies with unpinned memory finish
// with that memory before they return.
type Queue interface {
	Upload(dst Ptr, src []byte) error
	Download(dst []byte, src Ptr) error
	// Launch runs x by y blocks of a kernel whose parameters are two pointers.
	Launch(kernel string, x, y, threads int, a, b Ptr) error
	// Wait sleeps until all queued work has ended.
	Wait() error
	Handle() uintptr
}

// Batch is the arguments of one nvCOMP call. The Ptrs are of arrays on the device.
type Batch struct {
	Format   chain.Format
	Compress bool
	// Count, and the largest and total size of the uncompressed streams.
	Count, Largest, Total int64
	Blocks                int64 // of all zstd frames that are to be decoded

	Inputs, InputSizes Ptr
	Outputs            Ptr
	Capacities         Ptr // of the outputs, when decompressing
	OutputSizes        Ptr
	Statuses           Ptr // int32 each; zero is success
	Scratch            Ptr
	ScratchSize        int64
}

// Compressor is nvCOMP's batched interface.
type Compressor interface {
	Limits() wire.Limits
	// Alignments returns what the addresses of inputs and outputs must divide by.
	Alignments(f chain.Format, compress bool) (input, output int64)
	// ScratchSize needs only the batch's format, direction and sizes.
	ScratchSize(b Batch) (int64, error)
	// Bound returns the room that compressing size bytes may need.
	Bound(f chain.Format, size int64) (int64, error)
	Run(b Batch, s Queue) error
}

// Loader finds both libraries without touching the GPU. They are usable if every
// finding is OK.
type Loader func() (Driver, Compressor, []wire.Finding)
