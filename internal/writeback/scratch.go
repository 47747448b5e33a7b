package writeback

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// scratch is one sparse, unlinked file, open while anything is spilled. Each
// blob that spills has a slot in it as large as the blob, so its pages lie in
// order and come back in one read.
type scratch struct {
	dir     string
	written *atomic.Int64

	mu    sync.Mutex
	file  *os.File // fixed while any slot is in use
	end   int64
	inUse int
	free  map[int64][]int64 // offsets by size class
}

// reserve returns the offset of a slot of n bytes, which the caller releases.
func (s *scratch) reserve(n int64) (int64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file == nil {
		file, err := os.CreateTemp(s.dir, ".zarrfs-dirty-")
		if err != nil {
			return 0, fmt.Errorf("making a scratch file: %w", err)
		}
		if err := os.Remove(file.Name()); err != nil {
			return 0, errors.Join(err, file.Close())
		}
		s.file = file
	}
	s.inUse++
	if off, ok := pop(s.free, sizeClass(n)); ok {
		return off, nil
	}
	s.end += sizeClass(n)
	return s.end - sizeClass(n), nil
}

// release gives a slot's space back to the disk. Where the file system cannot
// do that, the space is still reused, so failures are ignored.
func (s *scratch) release(off, n int64) {
	class := sizeClass(n)
	_ = unix.Fallocate(int(s.file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, off, class)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.inUse--; s.inUse == 0 {
		_ = s.file.Close()
		s.file, s.end, s.free = nil, 0, nil
		return
	}
	if s.free == nil {
		s.free = map[int64][]int64{}
	}
	s.free[class] = append(s.free[class], off)
}

func (s *scratch) writeAt(p []byte, off int64) error {
	n, err := s.file.WriteAt(p, off)
	s.written.Add(int64(n))
	if err != nil {
		return fmt.Errorf("spilling unsaved data to the scratch directory: %w", err)
	}
	return nil
}

func (s *scratch) readAt(p []byte, off int64) error {
	if _, err := s.file.ReadAt(p, off); err != nil {
		return fmt.Errorf("reading unsaved data from the scratch directory: %w", err)
	}
	return nil
}
