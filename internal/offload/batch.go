package offload

import (
	"errors"
	"sync"
	"time"

	"github.com/zarrfs/zarrfs/internal/mem"
	"github.com/zarrfs/zarrfs/internal/offload/wire"
)

const (
	// A batch takes about as long as its longest stream, however many it has. So
	// a free lane waits this long for the rest of a burst, unless it is full.
	linger = 500 * time.Microsecond
	// expansion is the device memory that a batch needs for each decoded byte:
	// input, output, a second output for kernels, and zstd's scratch.
	expansion = 6

	// nvCOMP loops for ever on some streams that it misreads. A batch takes under 0.1 s.
	defaultDeadline = 5 * time.Second
	// slowestStream, in bytes a second, extends the deadline for long streams. It
	// is a tenth of what gzip reaches on an H100.
	slowestStream = 1 << 20
)

// maxBatchJobs bounds the size of a request. Tests change it.
var maxBatchJobs = 4096

type task struct {
	op     wire.Op
	apart  bool
	job    wire.Job
	buffer *mem.Buffer
	done   func(sizes []int64, err error)
}

func newTask(op wire.Op, job Job) *task {
	offset, inArena := job.Buffer.Offset()
	if !inArena {
		panic("gpu: a job's buffer is outside the arena")
	}
	sent := wire.Job{Offset: offset, Length: job.Length, Room: int64(len(job.Buffer.Bytes)), Plan: job.Plan, Places: job.Places}
	return &task{op: op, apart: job.Apart, job: sent, buffer: job.Buffer}
}

func (t *task) bytes() int64 { return max(t.job.Length, t.job.Plan.Size) }

// batcher is a session's queue. Callers bound its length by the buffers that
// they hold.
type batcher struct {
	// forming is held by the one lane that is collecting a batch.
	forming sync.Mutex
	arrived chan struct{}

	mu     sync.Mutex
	queue  []*task
	closed bool
}

var errBeyondLimits = errors.New("this nvCOMP takes no stream of that format and length")

// submit accepts a nil session, which stands for a worker that is not running.
func (s *session) submit(t *task) {
	if s != nil && !s.hello.Limits.Allow(t.op, t.job.Plan) {
		t.done(nil, errBeyondLimits)
	} else if s == nil || !s.enqueue(t) {
		t.done(nil, ErrWorkerLost)
	}
}

func (s *session) do(t *task) (sizes []int64, err error) {
	ended := make(chan struct{})
	t.done = func(got []int64, failure error) {
		sizes, err = got, failure
		close(ended)
	}
	s.submit(t)
	<-ended
	return sizes, err
}

func (b *batcher) enqueue(t *task) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return false
	}
	b.queue = append(b.queue, t)
	select {
	case b.arrived <- struct{}{}:
	default:
	}
	return true
}

func (b *batcher) failQueued() {
	b.mu.Lock()
	queued := b.queue
	b.queue, b.closed = nil, true
	b.mu.Unlock()
	for _, t := range queued {
		t.done(nil, ErrWorkerLost)
	}
}

// extend moves queued tasks of the batch's kind into it, oldest first,
// while they fit in room bytes. It reports whether the batch is full.
func (b *batcher) extend(batch *[]*task, room *int64) (full bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	rest := b.queue[:0]
	for _, t := range b.queue {
		if len(*batch) > 0 {
			full = full || t.bytes() > *room || len(*batch) == maxBatchJobs
			if full || t.op != (*batch)[0].op || t.apart != (*batch)[0].apart {
				rest = append(rest, t)
				continue
			}
		}
		*batch, *room = append(*batch, t), *room-t.bytes()
	}
	clear(b.queue[len(rest):])
	b.queue = rest
	return full
}

// nextBatch returns nothing once the worker is dying.
func (s *session) nextBatch() (batch []*task) {
	s.forming.Lock()
	defer s.forming.Unlock()
	var enough <-chan time.Time
	room := s.hello.BatchBytes / expansion
	for s.dying.Err() == nil && !s.extend(&batch, &room) {
		if enough == nil && len(batch) > 0 {
			enough = time.After(linger)
		}
		select {
		case <-s.arrived:
		case <-s.dying.Done():
		case <-enough:
			s.extend(&batch, &room)
			return batch
		}
	}
	return batch
}

func (s *session) startLanes(d *device) *sync.WaitGroup {
	var lanes sync.WaitGroup
	for _, lane := range s.sockets[1:] {
		lanes.Go(func() {
			for batch := s.nextBatch(); len(batch) > 0; batch = s.nextBatch() {
				s.runBatch(d, lane, batch)
			}
		})
	}
	return &lanes
}

func (s *session) runBatch(d *device, lane *socket, batch []*task) {
	request := wire.Request{Op: batch[0].op, Jobs: make([]wire.Job, len(batch))}
	var longest int64
	for i, t := range batch {
		request.Jobs[i] = t.job
		for _, stream := range t.job.Plan.Streams {
			longest = max(longest, stream.SrcLen, stream.DstLen)
		}
		// Whole segments are pinned, and pinned pages cannot become huge ones.
		first, last := t.job.Offset/wire.Segment, (t.job.Offset+t.job.Room)/wire.Segment
		d.arena.Prepare(first*wire.Segment, (last+1-first)*wire.Segment)
	}
	reply, err := s.call(lane, request, d.cfg.Deadline+time.Duration(longest/slowestStream)*time.Second)
	lost := errors.Is(err, ErrWorkerLost)
	d.record(reply, err, lost)
	for i, t := range batch {
		var sizes []int64
		if i < len(reply.Sizes) {
			sizes = reply.Sizes[i]
		}
		if lost && s.end.stuck {
			t.buffer.Abandon()
		}
		t.done(sizes, err)
	}
}

func (d *device) record(reply wire.Reply, err error, lost bool) {
	news := false
	d.update(func(s *Status) {
		s.Batches++
		if err != nil {
			s.Fallbacks++
		}
		if lost {
			return // the supervisor reports it
		}
		s.MemoryBytes, s.PinnedBytes = reply.MemoryBytes, max(s.PinnedBytes, reply.PinnedBytes)
		if err != nil {
			news, s.Reason = s.Reason != err.Error(), err.Error()
		}
	})
	if news {
		d.log.Warn("redoing a GPU batch on the CPU", "reason", err)
	}
}
