package arrayio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"time"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/mem"
	"github.com/zarrfs/zarrfs/internal/panics"
	"github.com/zarrfs/zarrfs/internal/store"
)

const (
	// A remote request costs about as much as this many bytes of a gap.
	maxGap = 128 << 10
	// maxMerged is the longest range that serves several chunks. Beyond it a request
	// costs little beside its bytes, and parallel ones are faster.
	maxMerged = 8 << 20
	// maxShardRetries is how often a shard may be replaced between reading its
	// index and reading its chunks.
	maxShardRetries = 32
)

// stamp says which version of a stored object some data came from, and when, by
// the array's clock, that version was known to be current.
type stamp struct {
	version store.Version
	checked int64
	// arrived is when, by uptime, the data came. It is this array's if the array
	// still stood afterwards.
	arrived time.Duration
}

// A remote object that is older than any error of a server's clock is not of an
// array that was just made. The array is then trusted to stand for a while, or
// every cold read would take a second round trip.
const (
	settledAfter = 15 * time.Minute
	settledTrust = time.Second
)

// stampOf describes an answer that has just come.
func (a *Array) stampOf(info store.Info, checked int64) stamp {
	s := stamp{info.Version, checked, uptime()}
	if a.remote && !info.Modified.IsZero() && time.Since(info.Modified) > settledAfter {
		s.arrived -= settledTrust
	}
	return s
}

// fetch is the reading of one chunk's encoded bytes.
type fetch struct {
	chunk int64
	into  []byte // receives the data if it fits
	// borrows lets the data stay in the buffer of a merged request, which is then
	// lender. The fetch's owner frees that.
	borrows bool
	lender  *mem.Buffer

	stamp
	data    []byte
	missing bool
	err     error

	extent chain.Extent
}

// fetch reads chunks of one object, current as of need.
func (a *Array) fetch(ctx context.Context, need int64, fetches ...*fetch) {
	object, _ := a.Meta.Locate(fetches[0].chunk)
	if a.Meta.Sharding == nil {
		for _, f := range fetches {
			a.fetchObject(ctx, object, f)
		}
		return
	}
	var err error
	for range maxShardRetries {
		var index *shardIndex
		if index, err = a.index(ctx, object, need); err != nil {
			break
		}
		if err = a.fetchFromShard(ctx, object, index, fetches); err == nil {
			return
		}
		a.engine.indexes.drop(indexKey{a.id, object}, index)
	}
	for _, f := range fetches {
		f.checked, f.missing, f.err = need, false, err
	}
}

func (a *Array) fetchObject(ctx context.Context, object int64, f *fetch) {
	now := a.clock.Load()
	var info store.Info
	f.data, info, f.err = a.Store.Get(ctx, a.key(object), store.Request{Limit: a.encodedLimit(f.chunk), Buffer: f.into})
	f.stamp = a.stampOf(info, now)
	if errors.Is(f.err, store.ErrNotFound) {
		f.version, f.missing, f.err = store.Absent, true, nil
	}
	a.engine.cfg.Stats.BytesFetched.Add(int64(len(f.data)))
}

func (a *Array) encodedLimit(chunk int64) int64 {
	shape, _ := a.geometry(chunk)
	return a.Meta.Codec.EncodedLimit(shape)
}

// fetchFromShard fails only if the shard no longer matches the index.
func (a *Array) fetchFromShard(ctx context.Context, object int64, index *shardIndex, fetches []*fetch) error {
	stored := make([]*fetch, 0, len(fetches))
	for _, f := range fetches {
		a.engine.cache.Free(f.lender) // of an earlier attempt
		_, slot := a.Meta.Locate(f.chunk)
		f.stamp, f.extent, f.data, f.lender, f.err = index.stamp, index.extent(slot), nil, nil, nil
		f.missing = f.extent == chain.Missing
		switch {
		case f.extent.Length > a.encodedLimit(f.chunk):
			f.err = fmt.Errorf("its %d stored bytes are %w", f.extent.Length, store.ErrTooLarge)
		case f.extent.Length > 0:
			stored = append(stored, f)
		}
	}
	slices.SortFunc(stored, func(x, y *fetch) int { return cmp.Compare(x.extent.Offset, y.extent.Offset) })
	for len(stored) > 0 {
		n, whole := neighbours(stored)
		if err := a.fetchRange(ctx, object, index.version, whole, stored[:n]); err != nil {
			return err
		}
		stored = stored[n:]
	}
	return nil
}

// neighbours returns how many of the sorted fetches one request should serve,
// and its range.
func neighbours(sorted []*fetch) (n int, whole chain.Extent) {
	whole = sorted[0].extent
	for n = 1; n < len(sorted); n++ {
		next := sorted[n].extent
		length := max(whole.Length, next.Offset+next.Length-whole.Offset)
		if next.Offset > whole.Offset+whole.Length+maxGap || length > maxMerged {
			break
		}
		whole.Length = length
	}
	return n, whole
}

func (a *Array) fetchRange(ctx context.Context, object int64, version store.Version, whole chain.Extent, fetches []*fetch) error {
	request := store.Request{Offset: whole.Offset, Length: whole.Length, If: version}
	var merged *mem.Buffer
	if len(fetches) == 1 {
		request.Buffer = fetches[0].into
	} else {
		// A few sizes, so that the cache can reuse them.
		merged = a.engine.cache.Alloc(1 << bits.Len64(uint64(whole.Length-1)))
		defer a.engine.cache.Free(merged)
		request.Buffer = merged.Bytes
	}
	data, _, err := a.Store.Get(ctx, a.key(object), request)
	if errors.Is(err, store.ErrChanged) || errors.Is(err, store.ErrNotFound) {
		return store.ErrChanged
	}
	a.engine.cfg.Stats.BytesFetched.Add(int64(len(data)))
	for _, f := range fetches {
		if f.data, f.err = data, err; err == nil && len(fetches) > 1 {
			if f.data = data[f.extent.Offset-whole.Offset:][:f.extent.Length]; f.borrows {
				f.lender = merged.Retain()
			} else {
				f.data = append(f.into[:0], f.data...)
			}
		}
	}
	return nil
}

// confirm reports whether data with the stamp old is current as of need, and if
// so returns its new stamp. Doubt means no: the load that follows will meet the
// same error and report it.
func (a *Array) confirm(chunk int64, old stamp, need int64) (stamp, bool) {
	if old.checked >= need {
		return old, true
	}
	if old.version == store.Any {
		return stamp{}, false
	}
	now, _, err := a.placeOf(chunk, need)
	now.arrived = old.arrived
	return now, err == nil && now.version == old.version
}

// placeOf returns the version of a chunk's object as of need, and where the chunk
// lies in that, which may be chain.Missing.
func (a *Array) placeOf(chunk, need int64) (stamp, chain.Extent, error) {
	object, slot := a.Meta.Locate(chunk)
	if a.Meta.Sharding != nil {
		index, err := a.index(a.engine.ctx, object, need)
		if err != nil {
			return stamp{}, chain.Missing, err
		}
		return index.stamp, index.extent(slot), nil
	}
	now := a.clock.Load()
	var info store.Info
	err := panics.Run(func() (err error) {
		info, err = a.Store.Stat(a.engine.ctx, a.key(object))
		return err
	})
	if errors.Is(err, store.ErrNotFound) {
		return a.stampOf(store.Info{Version: store.Absent}, now), chain.Missing, nil
	}
	return a.stampOf(info, now), chain.Extent{Length: info.Size}, err
}

// groups divides items into the sets that are worth fetching together: small
// neighbours in one shard of a remote store.
func groups[T any](a *Array, items []T, chunkOf func(T) int64) [][]T {
	most := 1
	if a.remote && a.Meta.Sharding != nil {
		most = int(max(1, min(maxMerged, a.engine.transit.size/4)/a.slabs.ChunkBytes))
	}
	var sets [][]T
	open := map[int64]int{} // from an object to its latest set
	for i, item := range items {
		if most > 1 {
			object, _ := a.Meta.Locate(chunkOf(item))
			if at, ok := open[object]; ok && len(sets[at]) < most {
				sets[at] = append(sets[at], item)
				continue
			}
			open[object] = len(sets)
		}
		sets = append(sets, items[i:i+1:i+1])
	}
	return sets
}
