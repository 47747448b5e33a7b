// Package verify decodes every stored chunk on the CPU, and reports the bad ones.
//
// It only reads. A fault never ends the run, and a chunk that is not stored is
// no fault. The one lock, checker.mu, is held while the Observer is called.
package verify

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/arrayio/fetch"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/chain/buffers"
	"github.com/zarrfs/zarrfs/internal/cores"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/stats"
	"github.com/zarrfs/zarrfs/internal/store"
)

const (
	// memoryBudget bounds the decoded size of the chunks in progress. A larger
	// chunk is checked alone.
	memoryBudget = 256 << 20
	// remoteWorkers hide a remote store's latency. The number is a guess.
	remoteWorkers = 32
	// engineCache is small because no decoded chunk enters it.
	engineCache = 16 << 20
)

// Observer follows a run. Its functions are called one at a time.
type Observer struct {
	// Planned is told once how many chunks may be stored.
	Planned func(chunks int64)
	// Passed is told that some more of those have been dealt with.
	Passed func(chunks int64)
	// Fault is told of each bad chunk and each unreadable array.
	Fault func(error)
}

// Result counts what a run found.
type Result struct {
	Arrays     int64 // that were checked
	Unreadable int64 // arrays and groups that could not be
	Chunks     int64 // that are stored, or may be but cannot be fetched
	Bad        int64
	NoChecksum int64 // among the chunks that decoded
}

type checker struct {
	store    store.Store
	observer Observer
	workers  errgroup.Group
	memory   *semaphore.Weighted

	mu     sync.Mutex
	result Result
}

// Run checks arrays, or nodes that have an error, from one store.
func Run(ctx context.Context, s store.Store, nodes []*catalog.Node, observer Observer, log *slog.Logger) (Result, error) {
	engine, err := arrayio.NewEngine(arrayio.Config{Device: arrayio.CPU, CacheBytes: engineCache, Log: log, Stats: new(stats.Counters)})
	if err != nil {
		return Result{}, err
	}
	defer engine.Close()
	c := &checker{store: s, observer: observer, memory: semaphore.NewWeighted(memoryBudget)}
	c.workers.SetLimit(2 * cores.Count())
	if s.Traits().Remote {
		c.workers.SetLimit(remoteWorkers)
	}

	var readers sync.WaitGroup
	for _, p := range c.plan(ctx, nodes) {
		reader := engine.Open(s, p.node.Path, p.node.Array).NewReader()
		var inProgress sync.WaitGroup
		err = c.submit(ctx, p, reader, &inProgress)
		readers.Go(func() {
			inProgress.Wait()
			reader.Close()
		})
		if err != nil {
			break
		}
	}
	readers.Wait()
	return c.result, errors.Join(c.workers.Wait(), ctx.Err())
}

func (c *checker) plan(ctx context.Context, nodes []*catalog.Node) (plans []plan) {
	var total int64
	for _, node := range nodes {
		p, err := plan{}, node.Err
		if err == nil {
			p, err = newPlan(ctx, c.store, node)
		}
		if err != nil {
			c.result.Unreadable++
			c.observer.Fault(fmt.Errorf("%q cannot be read: %w", label(node), err))
			continue
		}
		c.result.Arrays++
		plans, total = append(plans, p), min(total+p.chunks(), grid.MaxProduct)
	}
	c.observer.Planned(total)
	return plans
}

func label(node *catalog.Node) string {
	if node.Path == "" {
		return node.Name()
	}
	return node.Path
}

// submit starts a check of each chunk of one array, waiting for workers and memory.
func (c *checker) submit(ctx context.Context, p plan, reader *arrayio.Reader, inProgress *sync.WaitGroup) error {
	meta := p.node.Array
	cost := min(grid.Volume(meta.Chunks.Largest()), memoryBudget)
	cost = min(cost*max(meta.Type.Size, 1), memoryBudget)
	for object := range p.objects() {
		for chunk := range chunksOf(meta, object) {
			if err := c.memory.Acquire(ctx, cost); err != nil {
				return err
			}
			inProgress.Add(1)
			c.workers.Go(func() error {
				defer inProgress.Done()
				defer c.memory.Release(cost)
				c.record(check(ctx, p.node, reader, chunk))
				return nil
			})
		}
	}
	return nil
}

// check returns store.ErrNotFound for a chunk that is not stored.
func check(ctx context.Context, node *catalog.Node, reader *arrayio.Reader, chunk int64) (checksummed bool, err error) {
	encoded, err := reader.Stored(ctx, chunk)
	if err != nil {
		return false, err
	}
	meta := node.Array
	if err := decode(meta, encoded, meta.Chunks.Bounds(chunk).Shape); err != nil {
		object, slot := meta.Locate(chunk)
		if meta.Sharding == nil {
			slot = -1
		}
		return false, &fetch.ChunkError{Array: node.Path, Key: meta.Key(object), Slot: slot, Err: err}
	}
	return meta.Codec.Checksummed(encoded), nil
}

func decode(meta *metadata.Array, encoded []byte, shape []int64) error {
	if meta.Type.IsVariable() {
		_, err := meta.Codec.DecodeValues(encoded, shape)
		return err
	}
	// Large scratch takes memory only as it is written, whatever the metadata claims.
	room := buffers.Get(int(grid.Volume(shape) * meta.Type.Size))
	defer room.Release()
	return meta.Codec.Decode(room.Bytes, encoded, shape)
}

func (c *checker) record(checksummed bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.observer.Passed(1)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return
	case err != nil:
		c.result.Bad++
		c.observer.Fault(err)
	case !checksummed:
		c.result.NoChecksum++
	}
	c.result.Chunks++
}
