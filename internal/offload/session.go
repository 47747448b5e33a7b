package offload

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/offload/wire"
)

const (
	// startDeadline allows for a driver that has to wake the GPU first.
	startDeadline = 60 * time.Second
	// reapDeadline is how long a killed worker may stay stuck in the driver
	// before its buffers are given up.
	reapDeadline = 20 * time.Second
)

// session is the life of one worker.
type session struct {
	process Process
	sockets []*socket // control, then the lanes
	hello   wire.Hello
	targets atomic.Uint64
	control sync.Mutex

	dying  context.Context // ends, with the cause, when the worker must go
	kill   context.CancelCauseFunc
	exited chan struct{}
	exit   error         // set before exited closes
	reaped chan struct{} // closed when end is set and jobs may fail
	end    ending

	batcher
}

// ending is how a worker ended.
type ending struct {
	cause error
	stuck bool // it would not die, and may still write to its jobs' buffers
}

type socket struct {
	file *os.File
	wire.Conn
}

// launch starts a worker, and waits until it has found its libraries.
func (c *Client) launch(ordinal int) (*session, error) {
	s := &session{exited: make(chan struct{}), reaped: make(chan struct{})}
	s.arrived = make(chan struct{}, 1)
	if err := s.spawn(c); err != nil {
		s.closeSockets()
		return nil, unavailable(fmt.Errorf("start the worker: %w", err))
	}
	s.dying, s.kill = context.WithCancelCause(c.ctx)
	context.AfterFunc(s.dying, s.closeSockets)
	go func() {
		s.exit = s.process.Wait()
		close(s.exited)
		s.kill(errHungUp)
	}()
	// If this fails, so does greet.
	_ = s.sockets[0].Encode(wire.Setup{ArenaSize: c.arena.Size(), Device: ordinal, Memory: c.cfg.Memory, Yield: c.cfg.Yield})
	return s, s.greet()
}

func (s *session) spawn(c *Client) error {
	theirs := []*os.File{c.arena.File()}
	defer func() {
		for _, f := range theirs[1:] {
			_ = f.Close()
		}
	}()
	for len(theirs) < wire.Files {
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		// Deadlines, and waking a reader by closing, need a non-blocking descriptor.
		err = unix.SetNonblock(pair[0], true)
		ours := os.NewFile(uintptr(pair[0]), "worker")
		s.sockets, theirs = append(s.sockets, &socket{ours, wire.NewConn(ours)}), append(theirs, os.NewFile(uintptr(pair[1]), "mount"))
		if err != nil {
			return err
		}
	}
	var err error
	s.process, err = c.cfg.Launch(theirs)
	return err
}

func (s *session) closeSockets() {
	for _, socket := range s.sockets {
		_ = socket.file.Close()
	}
}

// missing is a failed start, with all that the worker found.
type missing []wire.Finding

func (m missing) Error() string {
	var problems []string
	for _, f := range m {
		if !f.OK {
			problems = append(problems, f.Subject+": "+f.Detail)
		}
	}
	return strings.Join(problems, "; ")
}

func unavailable(err error) error {
	if errors.Is(err, ErrUnavailable) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

// greet reads one step of the worker's start. If that fails, the worker is gone.
func (s *session) greet() error {
	control := s.sockets[0]
	var hello wire.Hello
	err := errors.Join(control.file.SetDeadline(time.Now().Add(startDeadline)), control.Decode(&hello))
	hello.Findings = append(s.hello.Findings, hello.Findings...)
	s.hello = hello
	switch problems := missing(hello.Findings); {
	case err != nil:
		s.kill(transportError(err))
		return unavailable(s.reap().cause)
	case problems.Error() != "":
		s.kill(problems)
		s.reap()
		return unavailable(problems)
	}
	return nil
}

var errHungUp = errors.New("the worker exited")

func transportError(err error) error {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return errors.New("the worker missed its deadline")
	}
	return errHungUp
}

// reap kills a dying worker and waits for its end.
func (s *session) reap() ending {
	s.process.Kill()
	s.end.cause = context.Cause(s.dying)
	select {
	case <-s.exited:
		if errors.Is(s.end.cause, errHungUp) && s.exit != nil {
			s.end.cause = fmt.Errorf("%w: %w", errHungUp, s.exit)
		}
	case <-time.After(reapDeadline):
		s.end = ending{cause: fmt.Errorf("%w, and is stuck in the driver", s.end.cause), stuck: true}
	}
	return s.end
}

// call makes one request. ErrWorkerLost is returned only after the reaping.
func (s *session) call(on *socket, request wire.Request, deadline time.Duration) (wire.Reply, error) {
	var reply wire.Reply
	err := on.file.SetDeadline(time.Now().Add(deadline))
	if err == nil {
		err = on.Encode(request)
	}
	if err == nil {
		err = on.Decode(&reply)
	}
	switch {
	case err != nil:
		s.kill(transportError(err))
	case reply.Fatal:
		s.kill(errors.New(reply.Err))
	case reply.Err != "":
		return reply, errors.New(reply.Err)
	default:
		return reply, nil
	}
	<-s.reaped
	return reply, fmt.Errorf("%w: %w", ErrWorkerLost, s.end.cause)
}

func (s *session) command(request wire.Request) error {
	s.control.Lock()
	defer s.control.Unlock()
	_, err := s.call(s.sockets[0], request, startDeadline)
	return err
}
