package arrayio

import "sync"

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

// backlog returns how many tasks have not started.
func (q *queue) backlog() (urgent, later int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return int64(len(q.urgent)), int64(len(q.later))
}

func (q *queue) work() {
	for task := q.pop(); task != nil; task = q.pop() {
		task()
	}
}

func (q *queue) pop() (task func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, list := range []*[]func(){&q.urgent, &q.later} {
		if len(*list) > 0 {
			task, (*list)[0] = (*list)[0], nil
			*list = (*list)[1:]
			return task
		}
	}
	q.running--
	return nil
}
