package icechunk

import (
	"context"
	"fmt"
	"math"
	"sync"

	"golang.org/x/sync/singleflight"

	"github.com/zarrfs/zarrfs/internal/lru"
	"github.com/zarrfs/zarrfs/internal/store"
)

// maxFetches manifests are fetched at once. They are about a tenth of their size then.
const maxFetches = 8

// manifests loads manifests on demand, each once while it is remembered. Those in the
// cache weigh at most limit, and one more may be being unpacked.
type manifests struct {
	files store.Store
	limit int64

	ctx       context.Context // of the loads, which outlive the call that began them
	stop      context.CancelFunc
	loads     singleflight.Group
	fetches   chan struct{}
	unpacking sync.Mutex

	mu    sync.Mutex
	cache *lru.Cache[objectID, *manifest]
}

func newManifests(files store.Store, limit int64) *manifests {
	m := &manifests{
		files: files, limit: limit, fetches: make(chan struct{}, maxFetches),
		cache: lru.New[objectID, *manifest](limit, math.MaxInt),
	}
	m.ctx, m.stop = context.WithCancel(context.Background())
	return m
}

func manifestKey(id objectID) string { return "manifests/" + id.String() }

// use calls read with a manifest.
func (m *manifests) use(ctx context.Context, id objectID, read func(*manifest) error) error {
	found := m.cached(id)
	if found == nil {
		select {
		case result := <-m.loads.DoChan(string(id[:]), func() (any, error) { return m.load(id) }):
			if result.Err != nil {
				return result.Err
			}
			found = result.Val.(*manifest)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	if err := read(found); err != nil {
		return fmt.Errorf("%s: %w", manifestKey(id), err)
	}
	return nil
}

func (m *manifests) cached(id objectID) *manifest {
	m.mu.Lock()
	defer m.mu.Unlock()
	found, _ := m.cache.Get(id)
	return found
}

func (m *manifests) load(id objectID) (loaded *manifest, err error) {
	if found := m.cached(id); found != nil {
		return found, nil
	}
	m.fetches <- struct{}{}
	defer func() { <-m.fetches }()
	file, err := fetch(m.ctx, m.files, manifestKey(id), m.limit)
	if err != nil {
		return nil, err
	}
	m.unpacking.Lock()
	defer m.unpacking.Unlock()
	payload, err := unpack(file, manifestFile, m.limit)
	if err == nil {
		loaded, err = parseManifest(payload, id)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", manifestKey(id), err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.cache.Add(id, loaded, loaded.weight)
	return loaded, nil
}
