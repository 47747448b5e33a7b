package worker

import (
	"slices"

	"github.com/zarrfs/zarrfs/internal/codec"
	"github.com/zarrfs/zarrfs/internal/gpu/cuda"
	"github.com/zarrfs/zarrfs/internal/gpu/kernels"
)

// maxTeams is how many blocks of one zstd frame are screened at once.
const maxTeams = 256

var screenKernels = [...]string{
	codec.Zstd: kernels.ScreenZstdKernel, codec.LZ4: kernels.ScreenLZ4Kernel, codec.Deflate: kernels.ScreenDeflateKernel,
}

// screens holds a batch's compressed streams by format.
type screens [len(screenKernels)][]kernels.Screen

func (all *screens) add(src cuda.Ptr, s codec.Stream) {
	all[s.Format] = append(all[s.Format], kernels.Screen{Src: src, Size: s.SrcLen, Decoded: s.DstLen, Blocks: s.Blocks})
}

// screen adds the steps that end the program unless every stream is sound. They
// must come before nvCOMP's: given a damaged stream, it may report success, never
// end, or write to the memory of another lane.
func (p *program) screen(all *screens) {
	for format, ops := range all {
		if len(ops) > 0 {
			p.screenFormat(codec.Format(format), ops)
		}
	}
}

func (p *program) screenFormat(format codec.Format, ops []kernels.Screen) {
	var blocks, longest int64
	for _, op := range ops {
		blocks, longest = blocks+op.Blocks, max(longest, op.Blocks)
	}
	next := p.reserve(blocks * kernels.SummarySize)
	for i, op := range ops {
		ops[i].Summaries, next = next, next.Add(op.Blocks*kernels.SummarySize)
	}
	sound := make([]uint32, len(ops))
	opsAt, soundAt := tabulate(p, ops), tabulate(p, sound)
	launch := func(kernel string, teams int64) {
		p.then(func() error {
			return p.stream.Launch(kernel, len(ops), int(teams), kernels.Team, p.at(opsAt), p.at(soundAt))
		})
	}
	if format == codec.Zstd {
		launch(kernels.SummariseZstdKernel, min(longest, maxTeams))
	}
	launch(screenKernels[format], 1)
	p.then(p.stream.Wait)
	p.then(func() error { return retrieve(p, soundAt, sound) })
	p.then(func() error {
		if slices.Contains(sound, 0) {
			return refuse("a stream is damaged or unusual")
		}
		return nil
	})
}
