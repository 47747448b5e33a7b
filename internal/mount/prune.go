package mount

import (
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// maxFleeting is a guess at how many such names a program comes back to.
const maxFleeting = 1024

// pruner asks the kernel to forget the names that have no end, once they are no longer
// recent. It would otherwise keep them, and we their inodes, until memory is short.
//
// Pruning, which came with Linux 6.18, skips what is in use and waits for no request. The
// older way, to invalidate a name, waits for the lock that a lookup holds while we serve it.
type pruner struct {
	kernel *fuse.Server // nil under a mock

	mu      sync.Mutex
	numbers []uint64 // the oldest first
}

func (s *server) Init(kernel *fuse.Server) { s.fleeting.kernel = kernel }

func (p *pruner) add(number uint64) {
	var old []uint64
	p.mu.Lock()
	if p.numbers = append(p.numbers, number); len(p.numbers) == 2*maxFleeting {
		old, p.numbers = p.numbers[:maxFleeting], p.numbers[maxFleeting:]
	}
	p.mu.Unlock()
	if old != nil && p.kernel != nil {
		_ = p.kernel.PruneNotify(old) // Otherwise each costs a few hundred bytes.
	}
}
