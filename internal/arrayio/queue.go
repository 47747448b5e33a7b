package arrayio

import (
	"sync"
	"time"

	"github.com/zarrfs/zarrfs/internal/arrayio/fetch"
)

const (
	// maxLater is how many tasks that are not urgent may wait before read-ahead pauses.
	maxLater = 1 << 15
	// hurryEvery makes requests that wait together count once.
	hurryEvery = time.Millisecond
)

// queue runs tasks on a limited number of goroutines, urgent ones first. The
// goroutines exist only while there is work. Its length is bounded by the
// readers' batches and by maxLater.
//
// Read-ahead gets more goroutines while readers wait, and fewer while they do not.
// That leaves cores for the readers and their replies: on two, np.load
// is a fifth faster.
type queue struct {
	limit int
	calm  int // the limit for tasks that are not urgent, while nobody waits

	mu            sync.Mutex
	urgent, later []func()
	running       int
	extra         int // added to calm
	hurriedAt     time.Duration
	unhurried     int // tasks started since extra last changed
}

func (q *queue) push(task func(), urgent bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if urgent {
		q.urgent = append(q.urgent, task)
	} else {
		q.later = append(q.later, task)
	}
	q.spawn()
}

// spawn needs q.mu.
func (q *queue) spawn() {
	if q.next(q.running+1) != nil {
		q.running++
		go q.work()
	}
}

// hurry says that a reader is waiting.
func (q *queue) hurry() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if now := fetch.Uptime(); now-q.hurriedAt >= hurryEvery {
		q.extra, q.hurriedAt, q.unhurried = min(q.extra+1, q.limit-q.calm), now, 0
		q.spawn()
	}
}

// next needs q.mu. It returns the list that the last of so many goroutines serves, or nil.
func (q *queue) next(goroutines int) *[]func() {
	switch {
	case len(q.urgent) > 0 && goroutines <= q.limit:
		return &q.urgent
	case len(q.later) > 0 && goroutines <= q.calm+q.extra:
		return &q.later
	}
	return nil
}

// backlog returns how many urgent tasks have not started.
func (q *queue) backlog() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.urgent)
}

// crowded reports whether work that is not urgent should be put off.
func (q *queue) crowded() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.later) >= maxLater
}

func (q *queue) work() {
	for task := q.pop(); task != nil; task = q.pop() {
		task()
	}
}

func (q *queue) pop() (task func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	list := q.next(q.running)
	if list == nil {
		q.running--
		return nil
	}
	if q.unhurried++; q.unhurried > 2*q.limit {
		q.extra, q.unhurried = max(q.extra-1, 0), 0
	}
	task, (*list)[0] = (*list)[0], nil
	*list = (*list)[1:]
	return task
}
