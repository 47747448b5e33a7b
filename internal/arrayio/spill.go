package arrayio

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/mem"
)

// maxSpillChunks bounds a spill's table of slots.
const maxSpillChunks = 1 << 20

// spill holds the decoded chunks of one slab in an unlinked scratch file, so
// that each band after the first costs a read instead of a decode. It is only a
// cache: after any failure, and once closed, the chunk is decoded again.
type spill struct {
	array   *Array
	slab    int64
	file    *os.File
	slots   []spillSlot
	streams int // guarded by spills.mu
	written atomic.Int64
	warned  sync.Once
}

type spillSlot struct {
	sync.Mutex
	stamp // zero while the slot is empty
}

// spills shares an array's spills among its streams.
type spills struct {
	mu     sync.Mutex
	bySlab map[int64]*spill
}

// acquire returns a slab's spill, which the caller releases, or nil if there can
// be none, or there is none and it may not create one.
func (s *spills) acquire(a *Array, slab int64, create bool) *spill {
	s.mu.Lock()
	defer s.mu.Unlock()
	sp := s.bySlab[slab]
	if sp == nil {
		cfg := a.engine.cfg
		if !create || cfg.Scratch == "" || a.slabs.chunks > maxSpillChunks {
			return nil
		}
		sp = &spill{array: a, slab: slab}
		if err := a.engine.scratch.open(sp, cfg.Scratch); err != nil {
			cfg.Log.Debug("cannot spill a slab", "array", a.Path, "error", err)
			return nil
		}
		sp.slots = make([]spillSlot, a.slabs.chunks)
		if s.bySlab == nil {
			s.bySlab = map[int64]*spill{}
		}
		s.bySlab[slab] = sp
	}
	sp.streams++
	return sp
}

func (s *spills) release(sp *spill) {
	if sp == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if sp.streams--; sp.streams == 0 {
		delete(s.bySlab, sp.slab)
		e := sp.array.engine
		e.scratch.forget(sp)
		// Freeing gigabytes takes too long for a read to wait.
		e.loads.Go(func() { _ = sp.file.Close() })
	}
}

// scratchSpace keeps the spills of all arrays within half of the free space:
// unsaved writes spill to the same directory, and they have nowhere else to go.
type scratchSpace struct {
	mu     sync.Mutex
	spills map[*spill]bool
}

// open gives a spill its file.
func (s *scratchSpace) open(sp *spill, dir string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var fs unix.Statfs_t
	if err := unix.Statfs(dir, &fs); err != nil {
		return err
	}
	// The files are sparse, so the free space says nothing of what they will take.
	free, size := float64(fs.Bavail)*float64(fs.Bsize), float64(sp.array.slabs.bytes)
	for other := range s.spills {
		free, size = free+float64(other.written.Load()), size+float64(other.array.slabs.bytes)
	}
	if size > free/2 {
		return unix.ENOSPC
	}
	file, err := os.CreateTemp(dir, "zarrfs-slab-")
	if err != nil {
		return err
	}
	if err := os.Remove(file.Name()); err != nil {
		return errors.Join(err, file.Close())
	}
	if s.spills == nil {
		s.spills = map[*spill]bool{}
	}
	sp.file, s.spills[sp] = file, true
	return nil
}

func (s *scratchSpace) forget(sp *spill) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.spills, sp)
}

func (s *spill) slot(chunk int64) (slot *spillSlot, off int64) {
	i := chunk % s.array.slabs.chunks
	return &s.slots[i], i * s.array.slabs.chunkBytes
}

func (s *spill) write(chunk int64, from stamp, decoded []byte) {
	cfg := s.array.engine.cfg
	slot, off := s.slot(chunk)
	slot.Lock()
	defer slot.Unlock()
	n, err := s.file.WriteAt(decoded, off)
	if slot.checked == 0 {
		s.written.Add(int64(n))
	}
	slot.stamp = stamp{}
	cfg.Stats.BytesSpilled.Add(int64(n))
	switch {
	case err == nil:
		slot.stamp = from
	case !errors.Is(err, os.ErrClosed):
		s.warned.Do(func() { cfg.Log.Warn("cannot spill decoded chunks", "array", s.array.Path, "error", err) })
	}
}

// read returns part of a chunk if that is here and current as of need. The
// caller frees the buffer.
func (s *spill) read(chunk, need, skip, size int64) (*mem.Buffer, stamp) {
	slot, off := s.slot(chunk)
	slot.Lock()
	defer slot.Unlock()
	if slot.checked == 0 {
		return nil, stamp{}
	}
	confirmed, current := s.array.confirm(chunk, slot.stamp, need)
	if !current {
		return nil, stamp{}
	}
	slot.stamp = confirmed
	c := s.array.engine.cache
	buf := c.Alloc(size)
	if _, err := s.file.ReadAt(buf.Bytes, off+skip); err != nil {
		c.Free(buf)
		return nil, stamp{}
	}
	return buf, confirmed
}
