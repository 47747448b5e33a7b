package grid

import "golang.org/x/sys/cpu"

// A chunk is seldom in the processor's caches, and short runs give its prefetcher
// no time to start. Asking ahead takes a third off BenchmarkGather.
const (
	minVectorRun, maxVectorRun = 64, 8 << 10
	prefetchDistance           = 2 << 10
)

// copyVector is copyRuns, if it returns true. The chunk is one of dst and src.
func copyVector(dst, src []byte, dstStride, srcStride, run, count int64, toChunk bool) bool {
	if !cpu.X86.HasAVX2 || run < minVectorRun || run > maxVectorRun || count < 2 {
		return false
	}
	// The assembly checks nothing.
	_, _ = dst[(count-1)*dstStride:][run-1], src[(count-1)*srcStride:][run-1]
	copyRunsAVX2(&dst[0], &src[0], dstStride, srcStride, run, count, toChunk)
	return true
}

//go:noescape
func copyRunsAVX2(dst, src *byte, dstStride, srcStride, run, count int64, toChunk bool)
