// Package kernels holds the GPU's kernels and the layout of their operations.
//
// Each kernel takes a table of operations, so one launch serves a whole batch.
// Block column x runs operation x, and the blocks of a column share its bytes.
// The structs here and in the CUDA sources must agree.
//
// The PTX is committed so that a build needs only Go. It is made by CUDA 12.0's
// nvcc, because a driver cannot load PTX that is newer than itself.
package kernels

import (
	_ "embed"

	"github.com/zarrfs/zarrfs/internal/offload/cuda"
)

//go:generate nvcc --ptx -O3 -std=c++17 -arch=compute_70 -o kernels.ptx kernels.cu

// PTX is kernels.cu, compiled.
//
//go:embed kernels.ptx
var PTX string

// The sizes of blocks.
const (
	Threads = 256

	// The screens have their own.
	ZstdTeam, LZ4Team, DeflateTeam = 32, 64, 128
)

// The kernels, and their two parameters.
const (
	CopyKernel      = "copy"      // []Copy, []Dim
	RearrangeKernel = "rearrange" // []Rearrange, unused
	SumKernel       = "sum"       // []Sum, a uint32 result for each; one block an operation
)

// A stream is sound if the CPU would decode it to its size, leaving any checksum aside.
// The screens find that out by following its every code, without writing output. They
// are safe on any bytes that chain.Chain.Plan lets through.
//
// They take n Screens, one block each, and then these side by side: the n addresses and
// the n sizes that nvCOMP will read, a StandIn, and n int64 verdicts. For a sound stream
// they set the verdict to 1. For any other they put the stand-in in its place, which
// keeps it from nvCOMP with no round trip to the host.
const (
	ScreenLZ4Kernel     = "screen_lz4"
	ScreenDeflateKernel = "screen_deflate"
	ScreenZstdKernel    = "screen_zstd"
)

// Two kernels leave the notes that ScreenZstdKernel judges, in this order.
const (
	NoteLiteralsKernel  = "note_literals"  // []Screen, unused
	NoteSequencesKernel = "note_sequences" // the start and the end of the notes; one block a Group of them

	NoteSize = 104
	Group    = 8
)

// Screen is a stream of Size bytes that should decode to Decoded. For zstd, Notes is
// room for a note on each of its Blocks.
type Screen struct {
	Src                   cuda.Ptr
	Size, Decoded, Blocks int64
	Notes                 cuda.Ptr
}

// Margin is how far a screen may read beyond each end of a stream.
const Margin = 128

// StandIn is a sound stream.
type StandIn struct {
	Size  int64
	Bytes [16]byte
}

// Copy moves runs of bytes, repeated along Rank dimensions that start at index
// FirstDim, innermost first. It moves Word bytes at a time, which must divide
// every address, stride and run, and fewer than 2^32 words in all.
type Copy struct {
	Src, Dst              cuda.Ptr
	Word, RunWords, Words int64
	FirstDim, Rank        int64
}

// Dim is one dimension of a Copy.
type Dim struct {
	Count, SrcStride, DstStride int64
}

// The modes of a Rearrange.
const (
	Unshuffle = iota + 1
	BitUnshuffle
	Swap
)

// Rearrange permutes Size bytes, at most 2^31, within blocks of BlockSize. It needs
// addresses that 8 divides.
type Rearrange struct {
	Src, Dst                        cuda.Ptr
	Size, BlockSize, TypeSize, Mode int64
}

// Sum is a checksum of a chain.Checksum kind. XXH64 needs an address that 8 divides.
type Sum struct {
	Src        cuda.Ptr
	Size, Kind int64
}
