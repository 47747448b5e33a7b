package fetch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/panics"
	"github.com/zarrfs/zarrfs/internal/store"
)

const (
	maxIndexes    = 1 << 15
	maxIndexBytes = 32 << 20
)

// shardIndex is one version of a shard's index. Its fields are fixed once done
// is closed, except that Checked is set from the start.
type shardIndex struct {
	Stamp
	extents []chain.Extent // nil for a missing shard
	err     error
	endedAt time.Time
	done    chan struct{}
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

// index returns a shard's index, current as of need. There is one load for each.
func (a *Source) index(ctx context.Context, object, need int64) (*shardIndex, error) {
	f, key := a.by, indexKey{a.ID, object}
	f.mu.Lock()
	x, ok := f.indexes.Get(key)
	if !ok || x.staleFor(need) {
		counts := a.Meta.ShardCounts(object)
		x = &shardIndex{Stamp: Stamp{Checked: a.Now()}, done: make(chan struct{})}
		f.indexes.Add(key, x, a.Meta.Sharding.IndexSize(counts))
		// Others may come to wait for it, so it must outlive ctx.
		f.work.Go(func() {
			defer close(x.done)
			if x.err = panics.Run(func() error { return a.readIndex(x, object, counts) }); x.err != nil {
				x.err, x.endedAt = fmt.Errorf("index: %w", x.err), time.Now()
			}
		})
	}
	f.mu.Unlock()
	select {
	case <-x.done:
		return x, x.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (a *Source) dropIndex(object int64, x *shardIndex) {
	f, key := a.by, indexKey{a.ID, object}
	f.mu.Lock()
	defer f.mu.Unlock()
	if listed, _ := f.indexes.Peek(key); listed == x {
		f.indexes.Remove(key)
	}
}

func (a *Source) readIndex(x *shardIndex, object int64, counts []int64) error {
	sharding, reading := a.Meta.Sharding, a.by.reading
	held, err := reading.Take(a.by.ctx, sharding.IndexSize(counts))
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
