package worker

import (
	"errors"

	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/offload/cuda"
	"github.com/zarrfs/zarrfs/internal/offload/wire"
)

// lane runs one batch at a time.
type lane struct {
	*worker
	host   *host
	memory *memory
	queue  cuda.Queue
}

func (w *worker) newLane(h *host, m *memory) (*lane, error) {
	if err := w.driver.Bind(); err != nil {
		return nil, err
	}
	queue, err := w.driver.NewQueue()
	return &lane{worker: w, host: h, memory: m, queue: queue}, err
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

// run builds a program twice: once to learn its size, and again at its address.
func (l *lane) run(build func(*program) error) error {
	p, err := l.assemble(0, build)
	if err != nil {
		return err
	}
	at, err := l.memory.borrow(int64(p.next))
	if err != nil {
		return err
	}
	defer l.memory.giveBack(at)
	if p, err = l.assemble(at, build); err != nil {
		return err
	}
	return p.execute()
}

func (l *lane) assemble(at cuda.Ptr, build func(*program) error) (*program, error) {
	p := &program{lane: l, next: at}
	if err := build(p); err != nil {
		return nil, refusal{err}
	}
	p.seal()
	return p, nil
}

func (l *lane) download(jobs []wire.Job) error {
	for _, job := range jobs {
		if err := l.targets.get(job.Target).check(grid.Piece{BufOff: job.At, Run: job.Length}); err != nil {
			return err
		}
	}
	for _, job := range jobs {
		if err := l.host.download(l.queue, job.Offset, job.Length, l.targets.get(job.Target).start.Add(job.At)); err != nil {
			return err
		}
	}
	return l.queue.Wait()
}
