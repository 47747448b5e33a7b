// Package offload runs batches of chunks through nvCOMP in a worker process.
//
// After an illegal access CUDA stays broken until the process ends. So the
// mount itself never calls CUDA. A worker, the same binary started again,
// shares the cache's arena and nothing else. If it dies,
// reports a fault or misses a deadline, it is killed and reaped before any of
// its buffers are used again, its jobs fail, and another takes its place.
//
// A failed job says nothing about its chunk: the caller redoes it on the CPU.
package offload

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/mem"
	"github.com/zarrfs/zarrfs/internal/offload/wire"
)

var (
	// ErrUnavailable means that no GPU can take the work.
	ErrUnavailable = errors.New("no usable GPU")
	// ErrBadBuffer means that a Foreign buffer cannot be opened or is too small.
	ErrBadBuffer = errors.New("unusable GPU buffer")
	// ErrWorkerLost means that the worker ended before the job did.
	ErrWorkerLost = errors.New("the GPU worker was lost")
)

// Config sets up a Client.
type Config struct {
	// Memory bounds the device memory used for batches. Zero chooses a default.
	Memory int64
	// Yield leaves alone a GPU that admits only one process, for the user's own program.
	Yield bool

	// Tests replace the rest. Zero values choose the real thing.
	Launch   Launcher
	Deadline time.Duration // for a batch of short streams
}

// The values of Status.State.
const (
	Off         = "off"
	Starting    = "starting"
	Ready       = "ready"
	Unavailable = "unavailable"
)

// Status describes the GPU for `zarrfs status`.
type Status struct {
	State       string `json:"state"`
	Device      string `json:"device,omitempty"`
	Reason      string `json:"reason,omitempty"` // of the latest fallback to the CPU
	WorkerPID   int    `json:"worker_pid,omitempty"`
	Restarts    int64  `json:"restarts"`
	Fallbacks   int64  `json:"fallback_batches"`
	Batches     int64  `json:"batches"`
	MemoryBytes int64  `json:"memory_bytes"`
	PinnedBytes int64  `json:"pinned_bytes"`
}

// Job is one chunk's work. Its input is the first Length bytes of Buffer, which
// lies in the arena and belongs to the GPU until the job ends.
type Job struct {
	Buffer *mem.Buffer
	Length int64
	Plan   chain.Plan
	Places []grid.Piece // for Attachment.Place
	// Apart is for a job that needs no decoding and has no fallback. It shares a
	// batch only with its like, because one damaged chunk fails a whole batch.
	Apart bool
}

// Client is a mount's use of the GPUs. It is safe for concurrent use.
type Client struct {
	cfg     Config
	arena   *mem.Arena
	log     *slog.Logger
	onFault func()
	missing error

	ctx         context.Context
	cancel      context.CancelFunc
	supervisors sync.WaitGroup

	main   *device
	mu     sync.Mutex
	others map[int]*device // started when a program's buffer is on them
}

// Start launches a worker, and returns once that has found its libraries. The
// GPU takes longer: see Wait. onFault is called when a worker has died, before
// its jobs fail.
func Start(cfg Config, arena *mem.Arena, log *slog.Logger, onFault func()) (*Client, error) {
	if cfg.Launch == nil && !canReexec.Load() {
		return nil, fmt.Errorf("%w: the program's main does not call gpu.RunIfWorker", ErrUnavailable)
	}
	if cfg.Launch == nil {
		cfg.Launch = Reexec(workerVariable)
	}
	if cfg.Deadline == 0 {
		cfg.Deadline = defaultDeadline
	}
	c := &Client{cfg: cfg, arena: arena, log: log, onFault: onFault, others: map[int]*device{}}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	first, err := c.launch(0)
	if err != nil {
		c.cancel()
		return nil, err
	}
	c.main = c.supervise(0, first)
	return c, nil
}

// Absent returns a Client with no GPU, whose jobs all fail. why is nil if none was wanted.
func Absent(why error) *Client {
	c := &Client{cancel: func() {}, missing: why}
	c.main = &device{Client: c, status: Status{State: Off}, why: fmt.Errorf("%w: the store is mounted with --device cpu", ErrUnavailable)}
	if why != nil {
		c.main.status, c.main.why = Status{State: Unavailable, Reason: why.Error()}, why
	}
	return c
}

// Missing returns why no worker could even be started, if one was wanted.
func (c *Client) Missing() error { return c.missing }

// Close ends the workers. Unfinished jobs fail.
func (c *Client) Close() {
	c.cancel()
	c.supervisors.Wait()
}

// Wait returns once the GPU is ready, or with the reason why it will not be.
func (c *Client) Wait(ctx context.Context) error {
	_, err := c.main.wait(ctx)
	return err
}

// Ready reports whether a job would be accepted now.
func (c *Client) Ready() bool { return c.main.current.Load() != nil }

// Decodes reports whether a job with this plan would be accepted now.
func (c *Client) Decodes(plan chain.Plan) bool {
	s := c.main.current.Load()
	return s != nil && s.hello.Limits.Allow(wire.Decode, plan)
}

// Status describes the mount's own GPU.
func (c *Client) Status() Status {
	c.main.mu.Lock()
	defer c.main.mu.Unlock()
	return c.main.status
}

// Decode replaces the job's input with its decoded chunk, for which the buffer has room. It
// calls done exactly once. done must not block, and may be called before Decode returns.
func (c *Client) Decode(job Job, done func(error)) {
	_ = job.Buffer.Bytes[:job.Plan.Size]
	t := newTask(wire.Decode, job)
	t.done = func(_ []int64, err error) { done(err) }
	c.main.current.Load().submit(t)
}

// Compress replaces the job's input with its Plan's streams, which share one
// format, compressed and packed. It returns their sizes.
func (c *Client) Compress(job Job) ([]int64, error) {
	sizes, err := c.main.current.Load().do(newTask(wire.Compress, job))
	if err == nil && len(sizes) != len(job.Plan.Streams) {
		err = errors.New("the compressed streams are larger than the chunk")
	}
	return sizes, err
}

// deviceOf returns the GPU with the given UUID. Zeros mean the mount's own.
func (c *Client) deviceOf(ctx context.Context, uuid [16]byte) (*device, error) {
	s, err := c.main.wait(ctx)
	if err != nil {
		return nil, err
	}
	ordinal := slices.Index(s.hello.Devices, uuid)
	switch {
	case ordinal == 0 || uuid == [16]byte{}:
		return c.main, nil
	case ordinal < 0:
		return nil, fmt.Errorf("%w: the mount cannot see GPU %x; check its CUDA_VISIBLE_DEVICES", ErrBadBuffer, uuid)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.others[ordinal] == nil {
		c.others[ordinal] = c.supervise(ordinal, nil)
	}
	return c.others[ordinal], nil
}
