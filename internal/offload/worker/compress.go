package worker

import (
	"github.com/zarrfs/zarrfs/internal/offload/cuda"
	"github.com/zarrfs/zarrfs/internal/offload/kernels"
	"github.com/zarrfs/zarrfs/internal/offload/wire"
)

// compression is a batch of Compress jobs.
type compression struct {
	*program
	jobs    []wire.Job
	streams formats
	// packed is where each job's streams are put side by side, so that they come
	// down in one copy. packingAt holds the operations that do it, which are known
	// only after compressing.
	packed    []cuda.Ptr
	packingAt section
	sizes     [][]int64
}

func (l *lane) compress(jobs []wire.Job) ([][]int64, error) {
	var c *compression
	err := l.run(func(p *program) error {
		c = &compression{program: p, jobs: jobs, sizes: make([][]int64, len(jobs))}
		return c.build()
	})
	if err != nil {
		return nil, err
	}
	return c.sizes, nil
}

func (c *compression) build() error {
	var before copies
	count := 0
	for _, job := range c.jobs {
		input := c.upload(job.Offset, job.Length)
		c.packed = append(c.packed, c.reserve(job.Room))
		for _, s := range job.Plan.Streams {
			bound, err := c.compressor.Bound(s.Format, s.SrcLen)
			if err != nil {
				return err
			}
			alignment, _ := c.compressor.Alignments(s.Format, true)
			c.streams[s.Format].add(c.aligned(input.Add(s.Src), s.SrcLen, alignment, &before), s.SrcLen, c.reserve(bound), bound, 0)
			count++
		}
	}
	c.transfer(&c.uploads)
	c.copy(&before)
	checkStatuses, err := c.call(&c.streams, true)
	if err != nil {
		return err
	}
	c.packingAt = tabulate(c.program, make([]kernels.Copy, count))
	c.then(c.collect)
	c.then(checkStatuses)
	c.then(c.pack)
	return nil
}

// pack trims the streams to their true sizes and brings them to the host.
func (c *compression) pack() error {
	var packing copies
	var next [len(c.streams)]int
	totals := make([]int64, len(c.jobs))
	for j, job := range c.jobs {
		for _, stream := range job.Plan.Streams {
			s, i := &c.streams[stream.Format], next[stream.Format]
			next[stream.Format]++
			size := s.outputSizes[i]
			if size <= 0 || size > s.capacities[i] {
				return refuse("nvCOMP compressed a stream to an impossible size")
			}
			if totals[j]+size <= job.Room {
				packing.addRun(c.packed[j].Add(totals[j]), s.outputs[i], size)
			}
			c.sizes[j], totals[j] = append(c.sizes[j], size), totals[j]+size
		}
		if totals[j] > job.Room {
			c.sizes[j], totals[j] = nil, 0
		}
	}
	if len(packing.ops) == 0 {
		return nil
	}
	err := c.queue.Upload(c.at(c.packingAt), bytesOf(packing.ops))
	if err == nil {
		err = c.queue.Launch(kernels.CopyKernel, len(packing.ops), blocksFor(len(packing.ops), packing.bytes), kernels.Threads, c.at(c.packingAt), 0)
	}
	for j := 0; err == nil && j < len(c.jobs); j++ {
		err = c.host.download(c.queue, c.jobs[j].Offset, totals[j], c.packed[j])
	}
	return err
}
