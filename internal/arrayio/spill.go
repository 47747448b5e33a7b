package arrayio

import (
	"errors"
	"os"
	"sync"

	"github.com/zarrfs/zarrfs/internal/arrayio/fetch"
	"github.com/zarrfs/zarrfs/internal/mem"
	"github.com/zarrfs/zarrfs/internal/scratch"
)

// maxSpillChunks bounds a spill's table of slots.
const maxSpillChunks = 1 << 20

// spill holds the decoded chunks of one slab in an unlinked scratch file, so
// that each band after the first costs a read instead of a decode. It is only a
// cache: after any failure, and once closed, the chunk is decoded again.
type spill struct {
	array  *Array
	file   *scratch.Cache
	slots  []spillSlot
	warned sync.Once
}

type spillSlot struct {
	sync.Mutex
	fetch.Stamp // zero while the slot is empty
}

// spills shares an array's spills among its cursors.
type spills struct {
	mu      sync.Mutex
	cursors map[int64]int    // that hold each slab
	bySlab  map[int64]*spill // those that there was room for
}

// move exchanges the slabs that one cursor holds.
func (s *spills) move(a *Array, from, to []int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cursors == nil {
		s.cursors, s.bySlab = map[int64]int{}, map[int64]*spill{}
	}
	for _, slab := range to {
		s.cursors[slab]++
	}
	for _, slab := range from {
		if s.cursors[slab]--; s.cursors[slab] > 0 {
			continue
		}
		if sp := s.bySlab[slab]; sp != nil {
			sp.file.Forgo()
			a.engine.loads.Go(sp.file.Close) // Freeing gigabytes takes too long for a read to wait.
		}
		delete(s.cursors, slab)
		delete(s.bySlab, slab)
	}
	for _, slab := range to {
		if s.bySlab[slab] != nil || a.slabs.Chunks > maxSpillChunks {
			continue
		}
		if file, err := scratch.NewCache(a.engine.cfg.Scratch, a.slabs.Bytes); err != nil {
			a.engine.cfg.Log.Debug("cannot spill a slab", "array", a.Path, "error", err)
		} else {
			s.bySlab[slab] = &spill{array: a, file: file, slots: make([]spillSlot, a.slabs.Chunks)}
		}
	}
}

// find returns the spill that some cursor holds of a slab, or nil.
func (s *spills) find(slab int64) *spill {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.bySlab[slab]
}

func (s *spill) slot(chunk int64) (slot *spillSlot, off int64) {
	i := chunk % s.array.slabs.Chunks
	return &s.slots[i], i * s.array.slabs.ChunkBytes
}

func (s *spill) write(chunk int64, from fetch.Stamp, decoded []byte) {
	cfg := s.array.engine.cfg
	slot, off := s.slot(chunk)
	slot.Lock()
	defer slot.Unlock()
	n, err := s.file.WriteAt(decoded, off)
	slot.Stamp = fetch.Stamp{}
	cfg.Stats.BytesSpilled.Add(int64(n))
	switch {
	case err == nil:
		slot.Stamp = from
	case !errors.Is(err, os.ErrClosed):
		s.warned.Do(func() { cfg.Log.Warn("cannot spill decoded chunks", "array", s.array.Path, "error", err) })
	}
}

// read returns part of a chunk if that is here and current as of need. The
// caller frees the buffer.
func (s *spill) read(chunk, need, skip, size int64) (*mem.Buffer, fetch.Stamp) {
	slot, off := s.slot(chunk)
	slot.Lock()
	defer slot.Unlock()
	if slot.Checked == 0 {
		return nil, fetch.Stamp{}
	}
	confirmed, current := s.array.Confirm(chunk, slot.Stamp, need)
	if !current {
		return nil, fetch.Stamp{}
	}
	slot.Stamp = confirmed
	c := s.array.engine.cache
	buf := c.Alloc(size)
	if _, err := s.file.ReadAt(buf.Bytes, off+skip); err != nil {
		c.Free(buf)
		return nil, fetch.Stamp{}
	}
	return buf, confirmed
}
