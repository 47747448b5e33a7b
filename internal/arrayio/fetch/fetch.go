package fetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/panics"
	"github.com/zarrfs/zarrfs/internal/store"
)

const (
	// A remote request costs about as much as this many bytes of a gap.
	maxGap = 128 << 10
	// maxMerged is the longest range that serves several chunks. Beyond it a request
	// costs little beside its bytes, and parallel ones are faster.
	maxMerged = 8 << 20
	// maxLocalSet makes the four system calls for a range cost little beside its decoding.
	maxLocalSet = 256 << 10
	// maxShardRetries is how often a shard may be replaced between reading its
	// index and reading its chunks.
	maxShardRetries = 32
)

// FailureMemory is how long a failure answers for its chunk or index. After an EIO the
// kernel asks again page by page. Tests change it.
var FailureMemory = time.Second

// Started is what Uptime counts from.
var Started = time.Now()

// Uptime is a time that fits an atomic integer.
func Uptime() time.Duration { return time.Since(Started) }

// Stamp says which version of a stored object some data came from, and when, by
// the array's clock, that version was known to be current.
type Stamp struct {
	Version store.Version
	Checked int64
	// Arrived is when, by Uptime, the data came. It is this array's if the array
	// still stood afterwards.
	Arrived time.Duration
}

// A remote object that is older than any error of a server's clock is not of an
// array that was just made. The array is then trusted to stand for a while, or
// every cold read would take a second round trip.
const (
	settledAfter = 15 * time.Minute
	settledTrust = time.Second
)

// stampOf describes an answer that has just come.
func (a *Source) stampOf(info store.Info, checked int64) Stamp {
	s := Stamp{info.Version, checked, Uptime()}
	if a.Remote && !info.Modified.IsZero() && time.Since(info.Modified) > settledAfter {
		s.Arrived -= settledTrust
	}
	return s
}

// Fetch is the reading of one chunk's encoded bytes.
type Fetch struct {
	Chunk int64
	Into  []byte // receives the data if it fits

	Stamp
	Data    []byte
	Missing bool
	Err     error

	extent chain.Extent
}

// Fetch reads chunks of one object, current as of need.
func (a *Source) Fetch(ctx context.Context, need int64, fetches ...*Fetch) {
	object, _ := a.Meta.Locate(fetches[0].Chunk)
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
		a.dropIndex(object, index)
	}
	for _, f := range fetches {
		f.Checked, f.Missing, f.Err = need, false, err
	}
}

func (a *Source) fetchObject(ctx context.Context, object int64, f *Fetch) {
	now := a.Now()
	var info store.Info
	f.Data, info, f.Err = a.Store.Get(ctx, a.Key(object), store.Request{Limit: a.EncodedLimit(f.Chunk), Buffer: f.Into})
	f.Stamp = a.stampOf(info, now)
	if errors.Is(f.Err, store.ErrNotFound) {
		f.Version, f.Missing, f.Err = store.Absent, true, nil
	}
	a.by.stats.BytesFetched.Add(int64(len(f.Data)))
}

// EncodedLimit bounds a chunk's stored size.
func (a *Source) EncodedLimit(chunk int64) int64 {
	return a.Meta.Codec.EncodedLimit(a.Meta.Chunks.Bounds(chunk).Shape)
}

// fetchFromShard fails only if the shard no longer matches the index.
func (a *Source) fetchFromShard(ctx context.Context, object int64, index *shardIndex, fetches []*Fetch) error {
	stored := make([]*Fetch, 0, len(fetches))
	for _, f := range fetches {
		_, slot := a.Meta.Locate(f.Chunk)
		f.Stamp, f.extent, f.Data, f.Err = index.Stamp, index.extent(slot), nil, nil
		f.Missing = f.extent == chain.Missing
		switch {
		case f.extent.Length > a.EncodedLimit(f.Chunk):
			f.Err = fmt.Errorf("its %d stored bytes are %w", f.extent.Length, store.ErrTooLarge)
		case f.extent.Length > 0:
			stored = append(stored, f)
		}
	}
	slices.SortFunc(stored, func(x, y *Fetch) int { return cmp.Compare(x.extent.Offset, y.extent.Offset) })
	for len(stored) > 0 {
		n, whole := neighbours(stored)
		if err := a.fetchRange(ctx, object, index.Version, whole, stored[:n]); err != nil {
			return err
		}
		stored = stored[n:]
	}
	return nil
}

// neighbours returns how many of the sorted fetches one request should serve,
// and its range.
func neighbours(sorted []*Fetch) (n int, whole chain.Extent) {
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

func (a *Source) fetchRange(ctx context.Context, object int64, version store.Version, whole chain.Extent, fetches []*Fetch) error {
	request := store.Request{Offset: whole.Offset, Length: whole.Length, If: version, Buffer: fetches[0].Into}
	if len(fetches) > 1 {
		merged := a.by.buffers.Alloc(whole.Length)
		defer a.by.buffers.Free(merged)
		request.Buffer = merged.Bytes
	}
	data, _, err := a.Store.Get(ctx, a.Key(object), request)
	if errors.Is(err, store.ErrChanged) || errors.Is(err, store.ErrNotFound) {
		return store.ErrChanged
	}
	a.by.stats.BytesFetched.Add(int64(len(data)))
	for _, f := range fetches {
		if f.Data, f.Err = data, err; err == nil && len(fetches) > 1 {
			f.Data = f.Into[:0]
			f.Data = append(f.Data, data[f.extent.Offset-whole.Offset:][:f.extent.Length]...)
		}
	}
	return nil
}

// Confirm reports whether data with the stamp old is current as of need, and if
// so returns its new stamp. Doubt means no: the load that follows will meet the
// same error and report it.
func (a *Source) Confirm(chunk int64, old Stamp, need int64) (Stamp, bool) {
	if old.Checked >= need {
		return old, true
	}
	if old.Version == store.Any {
		return Stamp{}, false
	}
	now, _, err := a.Place(chunk, need)
	now.Arrived = old.Arrived
	return now, err == nil && now.Version == old.Version
}

// Place returns the version of a chunk's object as of need, and where the chunk
// lies in that, which may be chain.Missing.
func (a *Source) Place(chunk, need int64) (Stamp, chain.Extent, error) {
	object, slot := a.Meta.Locate(chunk)
	if a.Meta.Sharding != nil {
		index, err := a.index(a.by.ctx, object, need)
		if err != nil {
			return Stamp{}, chain.Missing, err
		}
		return index.Stamp, index.extent(slot), nil
	}
	now := a.Now()
	var info store.Info
	err := panics.Run(func() (err error) {
		info, err = a.Store.Stat(a.by.ctx, a.Key(object))
		return err
	})
	if errors.Is(err, store.ErrNotFound) {
		return a.stampOf(store.Info{Version: store.Absent}, now), chain.Missing, nil
	}
	return a.stampOf(info, now), chain.Extent{Length: info.Size}, err
}

// Groups divides items into the sets that are worth fetching together: small chunks of
// one shard. One core decodes a local set, so that is short and lies in a row.
func Groups[T any](a *Source, items []T, chunkOf func(T) int64) [][]T {
	most, room := 1, a.by.merged
	if !a.Remote {
		room = min(room, maxLocalSet)
	}
	if a.Meta.Sharding != nil {
		most = int(max(1, room/max(1, grid.Volume(a.Meta.Chunks.Largest())*a.Meta.Type.Size)))
	}
	var sets [][]T
	open := map[int64]int{} // from an object to its latest set
	for i, item := range items {
		if most > 1 {
			object, _ := a.Meta.Locate(chunkOf(item))
			if at, ok := open[object]; ok && len(sets[at]) < most && (a.Remote || chunkOf(items[i-1])+1 == chunkOf(item)) {
				sets[at] = append(sets[at], item)
				continue
			}
			open[object] = len(sets)
		}
		sets = append(sets, items[i:i+1:i+1])
	}
	return sets
}
