package gputest

import (
	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/offload/cuda"
	"github.com/zarrfs/zarrfs/internal/offload/kernels"
)

// The first byte of a zstd block's note says how far it has come.
const (
	literalsNoted = iota + 1
	sequencesNoted
)

var teams = map[string]int{kernels.ScreenLZ4Kernel: kernels.LZ4Team, kernels.ScreenDeflateKernel: kernels.DeflateTeam}

// screenKernel returns nil if the kernel is none of the screens.
func (d *driver) screenKernel(kernel string) func(ops, other cuda.Ptr, count int64) {
	switch kernel {
	case kernels.NoteLiteralsKernel:
		return d.noteLiterals
	case kernels.NoteSequencesKernel:
		return d.noteSequences
	}
	format, ok := map[string]chain.Format{
		kernels.ScreenZstdKernel: chain.Zstd, kernels.ScreenLZ4Kernel: chain.LZ4, kernels.ScreenDeflateKernel: chain.Deflate,
	}[kernel]
	if !ok {
		return nil
	}
	return func(ops, admission cuda.Ptr, n int64) {
		const standInWords = 3
		words := array[int64](d, admission, 3*n+standInWords)
		inputs, sizes, standIn, verdicts := words[:n], words[n:], words[2*n:], words[2*n+standInWords:]
		for i, op := range array[kernels.Screen](d, ops, n) {
			if d.isSound(format, op) {
				verdicts[i] = 1
			} else {
				inputs[i], sizes[i] = int64(admission.Add(8*(2*n+1))), standIn[0]
			}
		}
	}
}

func (d *driver) note(notes cuda.Ptr, i int64) *byte {
	mustAlign(notes, 8)
	return &d.bytes(notes.Add(i*kernels.NoteSize), kernels.NoteSize)[0]
}

func (d *driver) noteLiterals(ops, _ cuda.Ptr, count int64) {
	for _, op := range array[kernels.Screen](d, ops, count) {
		for i := range op.Blocks {
			*d.note(op.Notes, i) = literalsNoted
		}
	}
}

func (d *driver) noteSequences(notes, end cuda.Ptr, groups int64) {
	for i := range min(groups*kernels.Group, int64(end-notes)/kernels.NoteSize) {
		*d.note(notes, i)++
	}
}

func (d *driver) isSound(format chain.Format, op kernels.Screen) bool {
	src := d.bytes(op.Src-kernels.Margin, op.Size+2*kernels.Margin)[kernels.Margin:][:op.Size]
	for i := range op.Blocks {
		if *d.note(op.Notes, i) != sequencesNoted {
			return false
		}
	}
	if d.gpu.Screen != nil {
		return d.gpu.Screen(format, src, op)
	}
	dst, err := decompress(format, src, op.Decoded)
	return err == nil && int64(len(dst)) == op.Decoded
}
