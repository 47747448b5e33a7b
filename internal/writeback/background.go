package writeback

import "time"

// How many commits may wait for the store while others encode. Both are guesses:
// enough to hide a local fsync, and a round trip to object storage.
const (
	localPuts  = 8
	remotePuts = 32
)

// task is a chunk that became complete. It holds a claim on it.
type task struct {
	chunk *chunk
	at    time.Time
}

// width returns how many objects are committed at once.
func (a *Array) width() int {
	if a.base.Store.Traits().Remote {
		return a.base.Encoder.Width() + remotePuts
	}
	return a.base.Encoder.Width() + localPuts
}

// enqueue needs c.mu. The budget bounds the queue, and workers end when it is empty.
func (a *Array) enqueue(c *chunk) {
	c.claims++
	width := a.width()
	a.mu.Lock()
	defer a.mu.Unlock()
	a.queue = append(a.queue, task{c, time.Now()})
	if a.workers < width {
		a.workers++
		a.pool.workers.Go(a.work)
	}
}

func (a *Array) work() {
	for t, ok := a.dequeue(); ok; t, ok = a.dequeue() {
		if a.meta.Sharding == nil || a.sealInShard(t.chunk) {
			// A failure is recorded, for writers and Flush to find.
			_ = a.commit(a.pool.ctx, t.chunk.object.id, t.at, onlyIfWhole)
		}
		t.chunk.claim(-1)
	}
}

func (a *Array) dequeue() (task, bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.queue) == 0 {
		a.queue = nil
		a.workers--
		return task{}, false
	}
	t := a.queue[0]
	a.queue[0], a.queue = task{}, a.queue[1:]
	return t, true
}

// sealInShard encodes an inner chunk, which then waits for the rest of its
// shard. It reports whether the wait is over.
func (a *Array) sealInShard(c *chunk) bool {
	a.commits.RLock()
	defer a.commits.RUnlock()
	cost, _ := c.cost()
	err := a.pool.withWork(a.pool.ctx, cost, func() error {
		loaded, err := c.seal()
		if loaded && a.pool.budget.spent() {
			c.returnToScratch()
		}
		return err
	})
	if err != nil {
		_ = a.recordFailure(a.pool.ctx, c.object.id, err, true)
		return false
	}
	return c.object.sealed.Load() == int64(a.chunksIn(c.object.id))
}

// returnToScratch keeps a slab that completes in scratch from flooding memory:
// no writer may be left to spill it.
func (c *chunk) returnToScratch() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.since == nil {
		_ = c.sealed.spill() // if scratch is full it stays here, and writers are told
		c.account()
	}
}
