package arrayio

import (
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/cache"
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
// be none.
func (s *spills) acquire(a *Array, slab int64) *spill {
	s.mu.Lock()
	defer s.mu.Unlock()
	sp := s.bySlab[slab]
	if sp == nil {
		cfg := a.engine.cfg
		if cfg.Scratch == "" || a.slabs.chunks > maxSpillChunks {
			return nil
		}
		file, err := scratchFile(cfg.Scratch, a.slabs.bytes)
		if err != nil {
			cfg.Log.Debug("cannot spill a slab", "array", a.Path, "error", err)
			return nil
		}
		sp = &spill{array: a, slab: slab, file: file, slots: make([]spillSlot, a.slabs.chunks)}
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
		// Freeing gigabytes takes too long for a read to wait.
		sp.array.engine.loads.Go(func() { _ = sp.file.Close() })
	}
}

// scratchFile leaves half of the free space alone: unsaved writes spill to the
// same directory, and they have nowhere else to go.
func scratchFile(dir string, size int64) (*os.File, error) {
	var fs unix.Statfs_t
	if err := unix.Statfs(dir, &fs); err != nil {
		return nil, err
	}
	if float64(size) > float64(fs.Bavail)*float64(fs.Bsize)/2 {
		return nil, unix.ENOSPC
	}
	file, err := os.CreateTemp(dir, "zarrfs-slab-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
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
	slot.stamp = stamp{}
	n, err := s.file.WriteAt(decoded, off)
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
func (s *spill) read(chunk, need, skip, size int64) (*cache.Buffer, stamp) {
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
