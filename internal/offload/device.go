package offload

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// After maxDeaths within deathWindow a GPU is left alone for restPeriod. Fewer
// may be accidents.
const (
	maxDeaths   = 3
	deathWindow = 2 * time.Minute
	restPeriod  = 10 * time.Minute
	backOff     = 50 * time.Millisecond
)

// device keeps a worker running on one GPU.
type device struct {
	*Client
	ordinal int
	current atomic.Pointer[session] // nil unless ready

	mu      sync.Mutex
	status  Status
	why     error         // set while the state is Unavailable
	changed chan struct{} // closed and replaced when the state changes
}

// supervise runs workers until the client closes, starting with s if that is not nil.
func (c *Client) supervise(ordinal int, s *session) *device {
	d := &device{Client: c, ordinal: ordinal, status: Status{State: Starting}, changed: make(chan struct{})}
	c.supervisors.Go(func() {
		d.become(Unavailable, nil, d.keepRunning(s))
	})
	return d
}

// keepRunning returns why there will be no more workers.
func (d *device) keepRunning(s *session) error {
	var deaths []time.Time
	for everReady := false; ; s = nil {
		ready, err := d.runWorker(s)
		everReady = everReady || ready
		switch {
		case d.ctx.Err() != nil:
			return fmt.Errorf("%w: the mount is ending", ErrUnavailable)
		case !everReady || err.stuck:
			d.log.Warn("using the CPU", "reason", err.cause)
			return unavailable(err.cause)
		}
		deaths = slices.DeleteFunc(append(deaths, time.Now()), func(t time.Time) bool { return time.Since(t) > deathWindow })
		pause := backOff << len(deaths)
		if len(deaths) >= maxDeaths {
			pause = restPeriod
			d.become(Unavailable, nil, unavailable(fmt.Errorf("%d workers in a row ended, the last with: %w", len(deaths), err.cause)))
		}
		d.log.Warn("the GPU worker ended; using the CPU until it restarts", "reason", err.cause, "restart_in", pause)
		select {
		case <-time.After(pause):
			d.update(func(s *Status) { s.Restarts++ })
		case <-d.ctx.Done():
			return fmt.Errorf("%w: the mount is ending", ErrUnavailable)
		}
	}
}

// runWorker returns when a worker has ended, and says whether it got as far as
// taking jobs.
func (d *device) runWorker(s *session) (ready bool, end ending) {
	if s == nil {
		var err error
		if s, err = d.launch(d.ordinal); err != nil {
			return false, ending{cause: err}
		}
	}
	if err := s.greet(); err != nil {
		return false, ending{cause: err}
	}
	lanes := s.startLanes(d)
	d.become(Ready, s, nil)
	d.log.Info("the GPU is ready", "device", s.hello.Name)
	<-s.dying.Done()
	d.become(Starting, nil, nil)
	end = s.reap()
	d.update(func(status *Status) { status.Reason = end.cause.Error() })
	d.onFault()
	close(s.reaped)
	lanes.Wait()
	s.failQueued()
	return true, end
}

func (d *device) become(state string, s *session, why error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.current.Store(s)
	d.status.State, d.why = state, why
	d.status.WorkerPID, d.status.MemoryBytes, d.status.PinnedBytes = 0, 0, 0
	if s != nil {
		d.status.Device, d.status.WorkerPID = s.hello.Name, s.process.PID()
	}
	if why != nil {
		d.status.Reason = why.Error()
	}
	close(d.changed)
	d.changed = make(chan struct{})
}

func (d *device) update(change func(*Status)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change(&d.status)
}

// wait returns the running worker, once there is one.
func (d *device) wait(ctx context.Context) (*session, error) {
	for {
		d.mu.Lock()
		s, why, changed := d.current.Load(), d.why, d.changed
		d.mu.Unlock()
		if why != nil || s != nil && s.dying.Err() == nil {
			return s, why
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
