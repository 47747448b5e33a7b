package worker

import (
	"slices"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/offload/cuda"
	"github.com/zarrfs/zarrfs/internal/offload/kernels"
)

// maxTeams is how many blocks of one zstd frame have their literals checked at once.
const maxTeams = 256

// screens has each format's kernel, and its stream of one zero byte.
var screens = [len(formats{})]struct {
	kernel  string
	team    int
	standIn string
}{
	chain.Zstd:    {kernels.ScreenZstdKernel, kernels.ZstdTeam, "\x28\xb5\x2f\xfd\x20\x01\x09\x00\x00\x00"},
	chain.LZ4:     {kernels.ScreenLZ4Kernel, kernels.LZ4Team, "\x10\x00"},
	chain.Deflate: {kernels.ScreenDeflateKernel, kernels.DeflateTeam, "\x01\x01\x00\xfe\xff\x00"},
}

// screen queues the kernels that keep unsound streams from nvCOMP, which might report
// success for one, never end, or write to the memory of another lane. The table must
// end with the streams' addresses and sizes, of which inputs is the first. Each verdict
// that it returns will be 1 for a sound stream, once results have been collected.
func (p *program) screen(b cuda.Batch, s *callArgs, inputs section) (verdicts []int64) {
	format, blocks := b.Format, b.Blocks
	standIn := kernels.StandIn{Size: int64(len(screens[format].standIn))}
	copy(standIn.Bytes[:], screens[format].standIn)
	tabulate(p, []kernels.StandIn{standIn})
	verdicts = make([]int64, len(s.inputs))
	result(p, verdicts)

	notes := p.reserve(blocks * kernels.NoteSize)
	ops, notesEnd := make([]kernels.Screen, len(s.inputs)), notes
	for i, n := range s.blocks {
		ops[i] = kernels.Screen{Src: s.inputs[i], Size: s.inputSizes[i], Decoded: s.capacities[i], Blocks: n, Notes: notesEnd}
		notesEnd = notesEnd.Add(n * kernels.NoteSize)
	}
	opsAt, team := tabulate(p, ops), screens[format].team
	if format == chain.Zstd {
		p.then(func() error {
			return p.queue.Launch(kernels.NoteLiteralsKernel, len(ops), int(min(slices.Max(s.blocks), maxTeams)), team, p.at(opsAt), 0)
		})
		p.then(func() error {
			return p.queue.Launch(kernels.NoteSequencesKernel, int((blocks+kernels.Group-1)/kernels.Group), 1, team, notes, notesEnd)
		})
	}
	p.then(func() error {
		return p.queue.Launch(screens[format].kernel, len(ops), 1, team, p.at(opsAt), p.at(inputs))
	})
	return verdicts
}
