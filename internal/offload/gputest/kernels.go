package gputest

import (
	"cmp"
	"fmt"
	"hash/adler32"
	"hash/crc32"

	"github.com/cespare/xxhash/v2"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/offload/cuda"
	"github.com/zarrfs/zarrfs/internal/offload/kernels"
)

func (s *queue) Launch(kernel string, x, y, threads int, a, b cuda.Ptr) error {
	run := map[string]func(ops, other cuda.Ptr, count int64){
		kernels.CopyKernel: s.copy, kernels.RearrangeKernel: s.rearrange, kernels.SumKernel: s.sum,
	}[kernel]
	size := kernels.Threads
	if run == nil {
		run, size = s.screenKernel(kernel), cmp.Or(teams[kernel], kernels.ZstdTeam)
	}
	if run == nil || x < 1 || y < 1 || y > 65535 || threads != size {
		return fmt.Errorf("invalid launch of %q on %d x %d blocks of %d", kernel, x, y, threads)
	}
	s.queued = append(s.queued, func() { run(a, b, int64(x)) })
	return nil
}

func (d *driver) copy(ops, allDims cuda.Ptr, count int64) {
	for _, op := range array[kernels.Copy](d, ops, count) {
		dims := array[kernels.Dim](d, allDims, op.FirstDim+op.Rank)[op.FirstDim:]
		for run := range op.Words / op.RunWords {
			src, dst := op.Src, op.Dst
			for _, dim := range dims {
				src, dst = src.Add(run%dim.Count*dim.SrcStride), dst.Add(run%dim.Count*dim.DstStride)
				run /= dim.Count
			}
			mustAlign(src|dst, op.Word)
			copy(d.bytes(dst, op.RunWords*op.Word), d.bytes(src, op.RunWords*op.Word))
		}
	}
}

func (d *driver) rearrange(ops, _ cuda.Ptr, count int64) {
	for _, op := range array[kernels.Rearrange](d, ops, count) {
		mustAlign(op.Src|op.Dst, 8)
		for start := int64(0); start < op.Size; start += op.BlockSize {
			size := min(op.BlockSize, op.Size-start)
			rearrangeBlock(d.bytes(op.Dst.Add(start), size), d.bytes(op.Src.Add(start), size), op.TypeSize, op.Mode)
		}
	}
}

func rearrangeBlock(dst, src []byte, typeSize, mode int64) {
	copy(dst, src)
	n := int64(len(src)) / typeSize
	if mode == kernels.BitUnshuffle && n%8 != 0 {
		return
	}
	for at := range n * typeSize {
		i, j := at/typeSize, at%typeSize
		switch mode {
		case kernels.Swap:
			dst[at] = src[i*typeSize+typeSize-1-j]
		case kernels.Unshuffle:
			dst[at] = src[j*n+i]
		case kernels.BitUnshuffle:
			dst[at] = 0
			for k := range int64(8) {
				dst[at] |= src[(8*j+k)*(n/8)+i/8] >> (i % 8) & 1 << k
			}
		}
	}
}

func (d *driver) sum(ops, results cuda.Ptr, count int64) {
	sums := array[uint32](d, results, count)
	for i, op := range array[kernels.Sum](d, ops, count) {
		switch data := d.bytes(op.Src, op.Size); chain.Checksum(op.Kind) {
		case chain.CRC32:
			sums[i] = crc32.ChecksumIEEE(data)
		case chain.Adler32:
			sums[i] = adler32.Checksum(data)
		default:
			mustAlign(op.Src, 8)
			sums[i] = uint32(xxhash.Sum64(data))
		}
	}
}
