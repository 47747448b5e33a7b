package fetch

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/lru"
	"github.com/zarrfs/zarrfs/internal/mem"
	"github.com/zarrfs/zarrfs/internal/panics"
	"github.com/zarrfs/zarrfs/internal/store"
)

const (
	maxIndexes    = 1 << 15
	maxIndexSlots = 2 << 20 // 32 MiB of extents
)

// shardIndex is one version of a shard's index. Its fields are fixed once done
// is closed, except that Checked is set from the start.
type shardIndex struct {
	Stamp
	extents []chain.Extent // nil for a missing shard
	err     error
	endedAt time.Time
	done    chan struct{}
	slots   int64 // charged to the cache
}

// staleFor lets a failure stand for a while, or each chunk of a damaged shard
// would read the index again.
func (x *shardIndex) staleFor(need int64) bool {
	select {
	case <-x.done:
		if x.err != nil && time.Since(x.endedAt) > FailureMemory {
			return true
		}
	default:
	}
	return x.Checked < need
}

func (x *shardIndex) extent(slot int) chain.Extent {
	if x.extents == nil {
		return chain.Missing
	}
	return x.extents[slot]
}

type indexKey struct {
	array  uint64
	object int64
}

// indexCache keeps the indexes of recently read shards, with one load for each.
type indexCache struct {
	mu  sync.Mutex
	lru *lru.Cache[indexKey, *shardIndex]

	reading mem.Budget // of slots, because decoding an index takes three times its size
}

func newIndexCache() *indexCache {
	return &indexCache{lru: lru.New[indexKey, *shardIndex](maxIndexSlots, maxIndexes), reading: mem.NewBudget(maxIndexSlots)}
}

// getOrAdd returns an index that is current as of need, or else lists fresh.
func (c *indexCache) getOrAdd(key indexKey, need int64, fresh *shardIndex) *shardIndex {
	c.mu.Lock()
	defer c.mu.Unlock()
	if x, ok := c.lru.Get(key); ok && !x.staleFor(need) {
		return x
	}
	c.lru.Add(key, fresh, fresh.slots)
	return fresh
}

func (c *indexCache) drop(key indexKey, x *shardIndex) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if listed, _ := c.lru.Peek(key); listed == x {
		c.lru.Remove(key)
	}
}

// index returns a shard's index, current as of need.
func (a *Source) index(ctx context.Context, object, need int64) (*shardIndex, error) {
	e, key, counts := a.by, indexKey{a.ID, object}, a.Meta.ShardCounts(object)
	fresh := &shardIndex{
		Stamp: Stamp{Checked: a.Now()},
		done:  make(chan struct{}),
		slots: a.Meta.Sharding.IndexSize(counts) / 16,
	}
	x := e.indexes.getOrAdd(key, need, fresh)
	if x == fresh {
		// Others may come to wait for it, so it must outlive ctx.
		e.work.Go(func() {
			defer close(x.done)
			if x.err = panics.Run(func() error { return a.readIndex(x, object, counts) }); x.err != nil {
				x.err, x.endedAt = fmt.Errorf("index: %w", x.err), time.Now()
			}
		})
	}
	select {
	case <-x.done:
		return x, x.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (a *Source) readIndex(x *shardIndex, object int64, counts []int64) error {
	sharding, reading := a.Meta.Sharding, a.by.indexes.reading
	held, err := reading.Take(a.by.ctx, x.slots)
	if err != nil {
		return err
	}
	defer reading.Give(held)
	request := store.Request{Length: sharding.IndexSize(counts), FromEnd: !sharding.IndexAtStart}
	data, info, err := a.Store.Get(a.by.ctx, a.Key(object), request)
	x.Arrived = a.stampOf(info, 0).Arrived
	if errors.Is(err, store.ErrNotFound) {
		x.Version = store.Absent
		return nil
	}
	if err != nil {
		return err
	}
	x.Version = info.Version
	x.extents, err = sharding.DecodeIndex(data, counts, info.Size)
	return Corrupt(err)
}
