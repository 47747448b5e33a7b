package mount

import (
	"sync"
	"sync/atomic"

	"github.com/zarrfs/zarrfs/internal/vfs"
)

// numbered holds what the kernel refers to by number, from 1. No number is used twice.
type numbered[T any] struct {
	mu     sync.RWMutex
	values map[uint64]T
	last   uint64
}

func (n *numbered[T]) add(value T) uint64 {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.values == nil {
		n.values = map[uint64]T{}
	}
	n.last++
	n.values[n.last] = value
	return n.last
}

func (n *numbered[T]) get(number uint64) T {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return n.values[number]
}

func (n *numbered[T]) remove(number uint64) T {
	n.mu.Lock()
	defer n.mu.Unlock()
	defer delete(n.values, number)
	return n.values[number]
}

// inode is a Node that the kernel knows.
type inode struct {
	vfs.Node
	id      vfs.ID
	number  uint64
	lookups uint64 // guarded by inodeTable.mu

	opens atomic.Uint64 // that dropped its pages
	fills atomic.Uint64 // requests that passed through the page cache

	mapped atomic.Bool                 // a direct handle has been
	pages  atomic.Pointer[vfs.Edition] // see keep.go
}

// inodeTable has one inode for each ID, until the kernel has forgotten it as often
// as it was told of it.
type inodeTable struct {
	byNumber numbered[*inode]

	mu   sync.Mutex
	byID map[vfs.ID]*inode
}

func (t *inodeTable) get(number uint64) *inode { return t.byNumber.get(number) }

func (t *inodeTable) remember(node vfs.Node, id vfs.ID) *inode {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.byID[id]
	if n == nil {
		if t.byID == nil {
			t.byID = map[vfs.ID]*inode{}
		}
		n = &inode{Node: node, id: id}
		n.number, t.byID[id] = t.byNumber.add(n), n
	}
	n.lookups++
	return n
}

func (t *inodeTable) forget(number, lookups uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.get(number)
	if n.lookups -= lookups; n.lookups == 0 {
		t.byNumber.remove(number)
		delete(t.byID, n.id)
	}
}
