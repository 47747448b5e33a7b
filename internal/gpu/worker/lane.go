package worker

import (
	"errors"

	"github.com/zarrfs/zarrfs/internal/gpu/cuda"
	"github.com/zarrfs/zarrfs/internal/gpu/wire"
	"github.com/zarrfs/zarrfs/internal/grid"
)

// smallLane serves a mount that reads little.
const smallLane = 16 << 20

var errTooLarge = refuse("a chunk needs more GPU memory than its share of --gpu-memory")

// lane runs one batch at a time, in one allocation that grows up to its limit.
type lane struct {
	*worker
	host        *host
	stream      cuda.Stream
	base        cuda.Ptr
	size, limit int64
}

func (w *worker) newLane(h *host, limit int64) (*lane, error) {
	if err := w.driver.Bind(); err != nil {
		return nil, err
	}
	stream, err := w.driver.NewStream()
	return &lane{worker: w, host: h, stream: stream, limit: limit}, err
}

// serve runs a batch, in halves if it does not fit. Nothing is still running
// when it returns, unless CUDA has failed.
func (l *lane) serve(op wire.Op, jobs []wire.Job) (sizes [][]int64, err error) {
	switch op {
	case wire.Decode:
		err = l.decode(jobs)
	case wire.Compress:
		sizes, err = l.compress(jobs)
	default:
		err = l.download(jobs)
	}
	if !errors.Is(err, errTooLarge) || len(jobs) == 1 {
		return sizes, err
	}
	if sizes, err = l.serve(op, jobs[:len(jobs)/2]); err != nil {
		return nil, err
	}
	more, err := l.serve(op, jobs[len(jobs)/2:])
	return append(sizes, more...), err
}

// prepare builds a program that fits the lane's memory. Programs hold addresses,
// so it is built again if the memory has to grow.
func (l *lane) prepare(build func(*program) error) (*program, error) {
	for {
		p := &program{lane: l, next: l.base}
		if err := build(p); err != nil {
			return nil, refusal{err}
		}
		p.seal()
		need := int64(p.next - l.base)
		if need <= l.size {
			return p, nil
		}
		if need > l.limit {
			return nil, errTooLarge
		}
		// Freeing stalls every lane, so there are only two sizes.
		size := l.limit
		if need <= smallLane {
			size = min(size, smallLane)
		}
		if err := l.resize(size); err != nil {
			return nil, err
		}
	}
}

func (l *lane) resize(size int64) (err error) {
	if l.size > 0 {
		if err := l.driver.Free(l.base); err != nil {
			return err
		}
		l.memory.Add(-l.size)
		l.base, l.size = 0, 0
	}
	if size == 0 {
		return nil
	}
	if l.base, err = l.driver.Alloc(size); errors.Is(err, cuda.ErrOutOfMemory) {
		return refusal{err}
	} else if err != nil {
		return err
	}
	l.size = size
	l.memory.Add(size)
	return nil
}

func (l *lane) download(jobs []wire.Job) error {
	for _, job := range jobs {
		if err := l.targets.get(job.Target).check(grid.Piece{BufOff: job.At, Run: job.Length}); err != nil {
			return err
		}
	}
	for _, job := range jobs {
		if err := l.host.download(l.stream, job.Offset, job.Length, l.targets.get(job.Target).start.Add(job.At)); err != nil {
			return err
		}
	}
	return l.stream.Wait()
}
