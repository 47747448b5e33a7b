package copier

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/scratch"
)

// output takes the encoded chunks of one tile. It stores each at once, unless they belong
// in shards. Those wait for the tile's end: in memory, or in a spool if they may not fit.
type output struct {
	t     *transfer
	give  func()
	spool *spool

	mu     sync.Mutex
	shards map[int64][]slotted
}

// slotted is a chunk in a shard. It has data, or else lies in the spool.
type slotted struct {
	slot int
	data []byte
	at   chain.Extent
}

// newOutput returns nil after a failure. Otherwise finish must follow.
func (t *transfer) newOutput(tile grid.Box) *output {
	out := &output{t: t, give: func() {}}
	if t.Array.Sharding == nil {
		return out
	}
	size, limit := t.bytes(tile), t.shards.size/2
	if out.give, out.shards = t.take(t.shards, min(size, limit)), map[int64][]slotted{}; out.give == nil {
		return nil
	}
	if size > limit {
		var err error
		if out.spool, err = newSpool(t.Scratch); err != nil {
			t.fail(err)
			out.give()
			return nil
		}
	}
	return out
}

// add keeps no reference to the bytes.
func (o *output) add(chunk int64, encoded []byte) (err error) {
	object, slot := o.t.Array.Locate(chunk)
	s := slotted{slot: slot}
	switch {
	case o.shards == nil:
		return o.t.put(object, encoded)
	case o.spool != nil:
		s.at, err = o.spool.add(encoded)
	default:
		s.data = bytes.Clone(encoded)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.shards[object] = append(o.shards[object], s)
	return err
}

// finish stores the shards, unless a failure may have left them incomplete.
func (o *output) finish() error {
	defer o.give()
	if o.spool != nil {
		defer o.spool.close()
	}
	if o.t.failed() || len(o.shards) == 0 {
		return nil
	} else if o.spool != nil {
		return o.spool.view(o.store)
	}
	return o.store(nil)
}

func (o *output) store(spooled []byte) error {
	meta := o.t.Array
	return each(o.t.ctx, slices.Sorted(maps.Keys(o.shards)), func(_ context.Context, object int64) error {
		counts := meta.ShardCounts(object)
		chunks := make([][]byte, grid.Volume(counts))
		for _, s := range o.shards[object] {
			if chunks[s.slot] = s.data; o.spool != nil {
				chunks[s.slot] = spooled[s.at.Offset:][:s.at.Length]
			}
			if len(chunks[s.slot]) == 0 {
				return fmt.Errorf("%s: a stored chunk is empty, which a shard would show as absent", o.t.label)
			}
		}
		parts, err := meta.Sharding.Assemble(chunks, counts)
		if err != nil {
			return fmt.Errorf("%s: %w", o.t.label, err)
		}
		return o.t.put(object, parts...)
	})
}

// spool holds stored bytes in the scratch directory.
type spool struct {
	file *scratch.File
	dir  string
	size atomic.Int64
}

func newSpool(dir string) (*spool, error) {
	file, err := scratch.Create(dir)
	return &spool{file: file, dir: dir}, scratchError(dir, err)
}

func (s *spool) add(data []byte) (chain.Extent, error) {
	n := int64(len(data))
	at := chain.Extent{Offset: s.size.Add(n) - n, Length: n}
	_, err := s.file.WriteAt(data, at.Offset)
	return at, scratchError(s.dir, err)
}

// view shows all of it as memory, which is what a store takes. The pages that have been
// used are handed back all the time, or they would count as the process's own.
func (s *spool) view(use func([]byte) error) error {
	all, err := unix.Mmap(int(s.file.OS.Fd()), 0, int(max(s.size.Load(), 1)), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return scratchError(s.dir, err)
	}
	used := make(chan struct{})
	var trimming sync.WaitGroup
	trimming.Go(func() {
		for {
			select {
			case <-used:
				_ = unix.Munmap(all) // It fails only for what is no mapping.
				return
			case <-time.After(5 * time.Millisecond):
				_ = unix.Madvise(all, unix.MADV_DONTNEED) // The file keeps the bytes.
			}
		}
	})
	defer trimming.Wait()
	defer close(used)
	return use(all[:s.size.Load()])
}

func (s *spool) close() { s.file.Close() }
