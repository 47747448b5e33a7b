package arrayio

import (
	"sync"

	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/mem"
	"github.com/zarrfs/zarrfs/internal/store"
)

// Deliveries cache chunks as they are stored. Touching and pinning new memory for
// them takes longer than delivering them, so they
// are given as little as will do.
const (
	// encodedSizes is how many sizes of buffer an array's chunks use, so that one can
	// take another's place.
	encodedSizes = 8
	// minEncodedCost bounds the list of tiny ones.
	minEncodedCost = 64 << 10
)

// roomFor returns the size of the buffer into which a load fetches.
func (a *Array) roomFor(l *load) int64 {
	most := withSlack(l.size)
	if !l.entry.Key.Encoded || a.Meta.Sharding == nil {
		return most
	}
	if from, at, err := a.Place(l.Chunk, l.need); err == nil && from.Version != store.Any && at.Length > 0 && at.Length < most {
		step := grid.CeilDiv(most, encodedSizes)
		return grid.CeilDiv(at.Length, step) * step
	}
	return most
}

// encodedList is the encoded chunks of local stores that were cached, oldest first.
type encodedList struct {
	mu    sync.Mutex
	keys  []mem.Key
	costs []int64
	total int64
}

// add returns the keys to forget, so that the rest cost at most limit.
func (l *encodedList) add(key mem.Key, size, limit int64) []mem.Key {
	l.mu.Lock()
	defer l.mu.Unlock()
	cost := max(size, minEncodedCost)
	l.keys, l.costs, l.total = append(l.keys, key), append(l.costs, cost), l.total+cost
	n := 0
	for ; l.total > limit && n < len(l.keys)-1; n++ {
		l.total -= l.costs[n]
	}
	oldest := l.keys[:n:n]
	l.keys, l.costs = l.keys[n:], l.costs[n:]
	return oldest
}

// keepEncoded makes room in their share for another encoded chunk.
func (a *Array) keepEncoded(key mem.Key, size int64) {
	e := a.engine
	if a.Remote {
		return
	}
	if oldest := e.encoded.add(key, size, e.room.encoded); len(oldest) > 0 {
		e.cache.Forget(oldest)
	}
}
