// Package kernels holds the GPU's kernels and the layout of their operations.
//
// Each kernel takes a table of operations, so one launch serves a whole batch.
// Block column x runs operation x, and the blocks of a column share its bytes.
// The structs here and in kernels.cu must agree.
//
// The PTX is committed so that a build needs only Go. It is made by CUDA 12.0's
// nvcc, because a driver cannot load PTX that is newer than itself.
package kernels

import (
	_ "embed"

	"github.com/zarrfs/zarrfs/internal/gpu/cuda"
)

//go:generate nvcc --ptx -O3 -arch=compute_70 -o kernels.ptx kernels.cu

// PTX is kernels.cu, compiled.
//
//go:embed kernels.ptx
var PTX string

// Threads is the size of every kernel's blocks.
const Threads = 256

// The kernels, and their two parameters.
const (
	CopyKernel      = "copy"      // []Copy, []Dim
	RearrangeKernel = "rearrange" // []Rearrange, unused
	SumKernel       = "sum"       // []Sum, a uint32 result for each; one block an operation
)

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

// Rearrange permutes Size bytes, at most 2^31, within blocks of BlockSize.
type Rearrange struct {
	Src, Dst                        cuda.Ptr
	Size, BlockSize, TypeSize, Mode int64
}

// Sum is a checksum of a codec.Checksum kind. XXH64 needs an address that 8 divides.
type Sum struct {
	Src        cuda.Ptr
	Size, Kind int64
}
