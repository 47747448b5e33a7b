package worker

import (
	"errors"
	"slices"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/offload/cuda"
)

// callArgs lists the streams of one nvCOMP call.
type callArgs struct {
	inputs, outputs        []cuda.Ptr
	inputSizes, capacities []int64
	blocks                 []int64 // of each zstd frame that is to be decoded
	// outputSizes is valid once results have been collected.
	outputSizes []int64
}

// formats holds a batch's streams by format.
type formats [chain.Deflate + 1]callArgs

func (s *callArgs) add(in cuda.Ptr, size int64, out cuda.Ptr, capacity, blocks int64) {
	s.blocks = append(s.blocks, blocks)
	s.inputs, s.inputSizes = append(s.inputs, in), append(s.inputSizes, size)
	s.outputs, s.capacities = append(s.outputs, out), append(s.capacities, capacity)
}

// call queues an nvCOMP call for each format. It returns the step that checks
// their statuses, once results have been collected. A stream is decoded only if it
// passes its screen.
func (p *program) call(all *formats, compress bool) (step, error) {
	var checks []step
	for format := range all {
		if s := &all[format]; len(s.inputs) > 0 {
			check, err := p.callFormat(s, cuda.Batch{Format: chain.Format(format), Compress: compress})
			if err != nil {
				return nil, err
			}
			checks = append(checks, check)
		}
	}
	return func() (err error) {
		for _, check := range checks {
			err = errors.Join(err, check())
		}
		return err
	}, nil
}

func (p *program) callFormat(s *callArgs, b cuda.Batch) (_ step, err error) {
	plain := s.capacities
	if b.Compress {
		plain = s.inputSizes
	}
	for _, size := range plain {
		b.Count, b.Largest, b.Total = b.Count+1, max(b.Largest, size), b.Total+size
	}
	for _, n := range s.blocks {
		b.Blocks += n
	}
	if b.ScratchSize, err = p.compressor.ScratchSize(b); err != nil {
		return nil, err
	}
	b.Scratch = p.reserve(b.ScratchSize)

	// A stream that nvCOMP skips keeps a size of zero, which no caller accepts.
	s.outputSizes = make([]int64, b.Count)
	statuses := make([]int32, b.Count)
	inputs, inputSizes := tabulate(p, s.inputs), tabulate(p, s.inputSizes)
	var verdicts []int64
	if !b.Compress {
		verdicts = p.screen(b, s, inputs)
	}
	outputs, capacities := tabulate(p, s.outputs), tabulate(p, s.capacities)
	sizesAt, statusesAt := result(p, s.outputSizes), result(p, statuses)
	p.then(func() error {
		b.Inputs, b.InputSizes, b.Outputs, b.Capacities = p.at(inputs), p.at(inputSizes), p.at(outputs), p.at(capacities)
		b.OutputSizes, b.Statuses = p.at(sizesAt), p.at(statusesAt)
		return p.compressor.Run(b, p.queue)
	})
	return func() error {
		if slices.Contains(verdicts, 0) {
			return refuse("a stream is damaged or unusual")
		}
		if i := slices.IndexFunc(statuses, func(status int32) bool { return status != 0 }); i >= 0 {
			return refuse("nvCOMP gave a stream the status %d", statuses[i])
		}
		return nil
	}, nil
}
