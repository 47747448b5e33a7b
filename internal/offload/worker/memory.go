package worker

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/zarrfs/zarrfs/internal/offload/cuda"
)

const (
	// The budget is taken in this many blocks, as batches come to need them. One
	// must hold a batch, and nvCOMP's zstd encoder alone asks an H100 for over 0.5 GiB.
	blocksInBudget = 4
	// smallBlock comes first, and serves a mount that reads little.
	smallBlock = 64 << 20
)

var errTooLarge = refuse("a chunk needs more GPU memory than a quarter of --gpu-memory")

// memory lends device memory to the lanes. It frees nothing, because freeing
// waits for every running batch.
type memory struct {
	driver    cuda.Driver
	budget    int64
	allocated atomic.Int64

	mu       sync.Mutex
	returned sync.Cond
	blocks   []span
	lent     []span // in order of address
}

type span struct {
	at, end cuda.Ptr
}

func newMemory(driver cuda.Driver, budget int64) *memory {
	m := &memory{driver: driver, budget: budget}
	m.returned.L = &m.mu
	return m
}

// borrow waits until it can return size bytes, which the caller gives back.
func (m *memory) borrow(size int64) (cuda.Ptr, error) {
	block := m.budget / blocksInBudget / padding * padding
	if size > block {
		return 0, errTooLarge
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for {
		if at, ok := m.lend(size); ok {
			return at, nil
		}
		next := min(block, m.budget-m.allocated.Load())
		if len(m.blocks) == 0 && size <= smallBlock {
			next = min(next, smallBlock)
		}
		err := cuda.ErrOutOfMemory
		if next >= size {
			err = m.grow(next)
		}
		switch {
		case err == nil:
		case !errors.Is(err, cuda.ErrOutOfMemory):
			return 0, err
		case len(m.lent) == 0:
			return 0, refusal{err}
		default:
			m.returned.Wait()
		}
	}
}

func (m *memory) grow(size int64) error {
	at, err := m.driver.Alloc(size)
	if err == nil {
		m.blocks = append(m.blocks, span{at, at.Add(size)})
		m.allocated.Add(size)
	}
	return err
}

// lend takes the first gap that is large enough.
func (m *memory) lend(size int64) (cuda.Ptr, bool) {
	for _, block := range m.blocks {
		at, i := block.at, 0
		for ; i < len(m.lent) && m.lent[i].at < at.Add(size); i++ {
			at = max(at, m.lent[i].end)
		}
		if at.Add(size) <= block.end {
			m.lent = slices.Insert(m.lent, i, span{at, at.Add(size)})
			return at, true
		}
	}
	return 0, false
}

func (m *memory) giveBack(at cuda.Ptr) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lent = slices.DeleteFunc(m.lent, func(s span) bool { return s.at == at })
	m.returned.Broadcast()
}

// free ends the use of memory that is not lent.
func (m *memory) free() (err error) {
	for _, block := range m.blocks {
		err = errors.Join(err, m.driver.Free(block.at))
	}
	return err
}
