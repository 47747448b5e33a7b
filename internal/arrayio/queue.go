package arrayio

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

// maxLater is how many tasks that are not urgent may wait before read-ahead pauses.
const maxLater = 1 << 15

// queue runs tasks on a limited number of goroutines, urgent ones first. The
// goroutines exist only while there is work. Its length is bounded by the
// readers' batches and by maxLater.
type queue struct {
	limit int

	mu            sync.Mutex
	urgent, later []func()
	running       int
}

func (q *queue) push(task func(), urgent bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if urgent {
		q.urgent = append(q.urgent, task)
	} else {
		q.later = append(q.later, task)
	}
	if q.running < q.limit {
		q.running++
		go q.work()
	}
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
	list := &q.urgent
	if len(*list) == 0 {
		list = &q.later
	}
	if len(*list) == 0 {
		q.running--
		return nil
	}
	task, (*list)[0] = (*list)[0], nil
	*list = (*list)[1:]
	return task
}

// budget limits the bytes that concurrent work holds. A request for more than
// all of it is granted alone.
type budget struct {
	size int64
	sem  *semaphore.Weighted
}

func newBudget(size int64) budget {
	size = max(size, 1)
	return budget{size, semaphore.NewWeighted(size)}
}

// take returns the amount to give back.
func (b budget) take(ctx context.Context, n int64) (int64, error) {
	n = min(n, b.size)
	if err := b.sem.Acquire(ctx, n); err != nil {
		return 0, err
	}
	return n, nil
}

func (b budget) give(n int64) {
	if n > 0 {
		b.sem.Release(n)
	}
}
