package gputest

import (
	"github.com/zarrfs/zarrfs/internal/codec"
	"github.com/zarrfs/zarrfs/internal/gpu/cuda"
	"github.com/zarrfs/zarrfs/internal/gpu/kernels"
)

// summarised is what the fake notes about every zstd block.
const summarised = 1

// screenKernel returns nil if the kernel is none of the screens.
func (d *driver) screenKernel(kernel string) func(ops, verdicts cuda.Ptr, count int64) {
	if kernel == kernels.SummariseZstdKernel {
		return d.summarise
	}
	format, ok := map[string]codec.Format{
		kernels.ScreenZstdKernel: codec.Zstd, kernels.ScreenLZ4Kernel: codec.LZ4, kernels.ScreenDeflateKernel: codec.Deflate,
	}[kernel]
	if !ok {
		return nil
	}
	return func(ops, verdicts cuda.Ptr, count int64) {
		for i, op := range array[kernels.Screen](d, ops, count) {
			if d.isSound(format, op) {
				array[uint32](d, verdicts, count)[i] = 1
			}
		}
	}
}

func (d *driver) summaries(op kernels.Screen) []uint32 {
	return array[uint32](d, op.Summaries, op.Blocks*kernels.SummarySize/4)
}

func (d *driver) summarise(ops, _ cuda.Ptr, count int64) {
	for _, op := range array[kernels.Screen](d, ops, count) {
		d.summaries(op)[0] = summarised
	}
}

func (d *driver) isSound(format codec.Format, op kernels.Screen) bool {
	const overread = 32
	src := d.bytes(op.Src, op.Size+overread)[:op.Size]
	if format == codec.Zstd && d.summaries(op)[0] != summarised {
		return false
	}
	if d.gpu.Screen != nil {
		return d.gpu.Screen(format, src, op)
	}
	_, err := decompress(format, src, op.Decoded)
	return err == nil
}
