package offload

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/zarrfs/zarrfs/internal/offload/wire"
)

// Foreign is a range of a device allocation that another process owns.
type Foreign struct {
	Handle         [64]byte // from cuIpcGetMemHandle
	Device         [16]byte // UUID of the GPU that holds it; zeros for the mount's own
	Offset, Length int64    // within the allocation
}

// Attachment is a Foreign buffer, open in one worker. It does not outlive that
// worker: its calls then fail with ErrWorkerLost.
type Attachment struct {
	session *session
	id      uint64
}

// Attach opens a buffer on the GPU that holds it, and checks its real size. The
// caller closes it.
func (c *Client) Attach(ctx context.Context, f Foreign) (*Attachment, error) {
	d, err := c.deviceOf(ctx, f.Device)
	if err != nil {
		return nil, err
	}
	s, err := d.wait(ctx)
	if err != nil {
		return nil, err
	}
	a := &Attachment{session: s, id: s.targets.Add(1)}
	err = s.command(wire.Request{Op: wire.Attach, Target: a.id, Handle: f.Handle, Offset: f.Offset, Length: f.Length})
	switch {
	case errors.Is(err, ErrWorkerLost):
		return nil, err
	case err != nil:
		return nil, fmt.Errorf("%w: %w", ErrBadBuffer, err)
	}
	return a, nil
}

// Place decodes and verifies each job's chunk in the worker's own memory, and only then
// copies its Places into the buffer. It only reads the jobs' Buffers, and returns an error
// or nil for each.
func (a *Attachment) Place(jobs ...Job) []error {
	var placing sync.WaitGroup
	errs, tasks := make([]error, len(jobs)), make([]*task, len(jobs))
	for i, job := range jobs {
		tasks[i] = newTask(wire.Decode, job)
		tasks[i].job.Target, tasks[i].done = a.id, func(_ []int64, err error) {
			errs[i] = err
			placing.Done()
		}
	}
	placing.Add(len(tasks))
	for _, t := range tasks {
		a.session.submit(t)
	}
	placing.Wait()
	return errs
}

// Download copies job.Length bytes at off in the buffer to job.Buffer.
func (a *Attachment) Download(job Job, off int64) error {
	t := newTask(wire.Download, job)
	t.job.Target, t.job.At = a.id, off
	_, err := a.session.do(t)
	return err
}

// Close lets the owner free the allocation. No call may be in progress.
func (a *Attachment) Close() {
	// It can fail only with the worker, whose end closes the buffer too.
	_ = a.session.command(wire.Request{Op: wire.Detach, Target: a.id})
}
