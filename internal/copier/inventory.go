package copier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/zarrfs/zarrfs/internal/arrayio/fetch"
	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/objects"
	"github.com/zarrfs/zarrfs/internal/separator"
	"github.com/zarrfs/zarrfs/internal/store"
)

// namesPerRequest is about how many names a listing gives for the cost of asking for one object.
const namesPerRequest = 64

// ErrSourceChanged means that another program has written to the original during the copy.
var ErrSourceChanged = errors.New("another program has changed it since the copy began")

// inventory is what was stored of a window when the copy began. As a store it holds just
// that: an object that has changed since is an error, and one that was absent costs no request.
type inventory struct {
	store.Store
	window
	path string
	meta *metadata.Array

	objects []object // in order
	chunks  []int64  // in order
	absent  int64    // chunks
}

type object struct {
	number, size int64
	mark         uint64 // of its version; zero if the store cannot tell that
}

func markOf(v store.Version) uint64 {
	if v == store.Any {
		return 0
	}
	return xxhash.Sum64String(string(v.Lasting())) | 1
}

// takeInventory asks once for each stored object, and for a shard's index with it.
func takeInventory(ctx context.Context, s store.Store, w window, asking *limiter, log *slog.Logger) (*inventory, error) {
	n := w.Whole
	v := &inventory{Store: separator.Resolve(s, n.Path, n.Array, log), window: w, path: n.Path, meta: n.Array}
	if grid.Volume(w.shape) == 0 {
		return v, nil
	}
	limit := min(w.count(v.meta.Objects), grid.MaxProduct/namesPerRequest)*namesPerRequest + 1024
	listed, err := objects.List(ctx, s, n.Path, n.Array, limit)
	candidates := slices.Values(listed)
	if errors.Is(err, store.ErrNoListing) || errors.Is(err, store.ErrTooLarge) {
		candidates = func(yield func(int64) bool) {
			for p := range v.meta.Objects.Cut(1, []grid.Part{{Region: w.Region, Bytes: 1}}) {
				if !yield(p.Chunk) {
					return
				}
			}
		}
	} else if err != nil {
		return nil, err
	}
	c := newCrew(ctx)
	for number := range candidates {
		if _, touched := w.boxOf(v.meta.Objects, number); !touched {
			continue
		}
		if !c.start(nil, asking, 1, func() error {
			found, chunks, err := v.examine(c.ctx, number)
			if errors.Is(err, store.ErrNotFound) {
				return nil
			}
			c.mu.Lock()
			defer c.mu.Unlock()
			v.objects, v.chunks = append(v.objects, found), append(v.chunks, chunks...)
			return err
		}) {
			break
		}
	}
	if err := c.wait(); err != nil {
		return nil, err
	}
	slices.SortFunc(v.objects, func(a, b object) int { return compareObject(a, b.number) })
	slices.Sort(v.chunks)
	v.absent = w.count(v.meta.Chunks) - int64(len(v.chunks))
	return v, nil
}

func compareObject(o object, number int64) int { return cmp.Compare(o.number, number) }

func (v *inventory) key(number int64) string { return store.Join(v.path, v.meta.Key(number)) }

// examine returns an object, and the chunks of the window that it holds.
func (v *inventory) examine(ctx context.Context, number int64) (_ object, chunks []int64, _ error) {
	sharding := v.meta.Sharding
	if sharding == nil {
		info, err := v.Store.Stat(ctx, v.key(number))
		return object{number, info.Size, markOf(info.Version)}, []int64{number}, err
	}
	counts := v.meta.ShardCounts(number)
	index, info, err := v.Store.Get(ctx, v.key(number), store.Request{Length: sharding.IndexSize(counts), FromEnd: !sharding.IndexAtStart})
	var extents []chain.Extent
	if err == nil {
		extents, err = sharding.DecodeIndex(index, counts, info.Size)
	} else if !errors.Is(err, store.ErrRange) {
		return object{}, nil, err
	}
	if err != nil {
		return object{}, nil, fmt.Errorf("shard %q: %w: %w", v.key(number), fetch.ErrCorrupt, err)
	}
	for chunk := range chunksIn(v.meta.Chunks, v.meta.Objects.Clipped(number)) {
		if _, slot := v.meta.Locate(chunk); extents[slot] != chain.Missing {
			if _, touched := v.boxOf(v.meta.Chunks, chunk); touched {
				chunks = append(chunks, chunk)
			}
		}
	}
	return object{number, info.Size, markOf(info.Version)}, chunks, nil
}

func (v *inventory) find(number int64) (object, bool) {
	if i, ok := slices.BinarySearchFunc(v.objects, number, compareObject); ok {
		return v.objects[i], true
	}
	return object{}, false
}

// holds reports whether any element of a box is in a stored chunk.
func (v *inventory) holds(box grid.Box) bool {
	return v.absent == 0 || len(v.chunks) > 0 && v.search(v.Locate(box), 0, 0, v.meta.Chunks.Len())
}

// search looks among the so many chunks from base on, which agree along the axes before.
// It visits only those that are stored. Each of them has some element of the window.
func (v *inventory) search(r grid.Region, axis int, base, many int64) bool {
	if axis == len(r.Shape) {
		return true
	}
	g := v.meta.Chunks
	stride := many / g.Counts()[axis]
	for n, last := along(g, r, axis); n <= last; n++ {
		i, _ := slices.BinarySearch(v.chunks, base+n*stride)
		if i == len(v.chunks) {
			return false
		}
		if n = (v.chunks[i] - base) / stride; n <= last && v.search(r, axis+1, base+n*stride, stride) {
			return true
		}
	}
	return false
}

// ask makes a request for an object, unless that was absent.
func (v *inventory) ask(key string, request func() (store.Info, error)) error {
	number, ok := objects.At(v.meta, strings.TrimPrefix(key, store.DirPrefix(v.path)))
	was, stored := v.find(number)
	if !ok || !stored {
		return store.ErrNotFound
	}
	info, err := request()
	if mark := markOf(info.Version); errors.Is(err, store.ErrNotFound) || err == nil && mark != was.mark && mark != 0 && was.mark != 0 {
		return ErrSourceChanged
	}
	return err
}

// Get implements store.Store.
func (v *inventory) Get(ctx context.Context, key string, r store.Request) (data []byte, info store.Info, err error) {
	err = v.ask(key, func() (_ store.Info, err error) {
		data, info, err = v.Store.Get(ctx, key, r)
		return info, err
	})
	if err != nil {
		return nil, store.Info{}, err
	}
	return data, info, nil
}

// Stat implements store.Store.
func (v *inventory) Stat(ctx context.Context, key string) (info store.Info, err error) {
	err = v.ask(key, func() (_ store.Info, err error) {
		info, err = v.Store.Stat(ctx, key)
		return info, err
	})
	return info, err
}
