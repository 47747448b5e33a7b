package arrayio

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/zarrfs/zarrfs/internal/arrayio/fetch"
	"github.com/zarrfs/zarrfs/internal/prefetch"
)

// idleAfter is how long a silent cursor keeps its share of the cache. Tests change it.
var idleAfter = 5 * time.Second

// shares knows what the cursors of all arrays would like to keep.
type shares struct {
	changes atomic.Int64 // a share that is older than the last is outdated

	mu   sync.Mutex
	uses map[*cursor]prefetch.Use
}

// report notes a cursor's use, and returns its share and the count of changes so far.
func (c *shares) report(s *cursor, use prefetch.Use, of room) (prefetch.Share, int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.uses == nil {
		c.uses = map[*cursor]prefetch.Use{}
	}
	if c.uses[s] != use {
		c.uses[s] = use
		c.changes.Add(1)
	}
	all, now := make([]prefetch.Use, 0, len(c.uses)), fetch.Uptime()
	for other, u := range c.uses {
		if other == s || now-time.Duration(other.lastRead.Load()) <= idleAfter {
			all = append(all, u)
		} else {
			delete(c.uses, other)
			c.changes.Add(1)
		}
	}
	return prefetch.Divide(of.slabs, of.windows, all, use), c.changes.Load()
}

func (c *shares) forget(s *cursor) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.uses, s)
	c.changes.Add(1)
}
