package writeback

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/zarrfs/zarrfs/internal/scratch"
)

// slots divides one sparse scratch file, open while anything is spilled. Each
// blob that spills has a slot in it as large as the blob, so its pages lie in
// order and come back in one read.
type slots struct {
	dir     string
	written *atomic.Int64

	mu    sync.Mutex
	file  *scratch.File // fixed while any slot is in use
	end   int64
	inUse int
	free  map[int64][]int64 // offsets by size class
}

// reserve returns the offset of a slot of n bytes, which the caller releases.
func (s *slots) reserve(n int64) (int64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file == nil {
		file, err := scratch.Create(s.dir)
		if err != nil {
			return 0, fmt.Errorf("making a scratch file: %w", err)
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
// do that, the space is still reused.
func (s *slots) release(off, n int64) {
	class := sizeClass(n)
	s.file.Discard(off, class)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.inUse--; s.inUse == 0 {
		s.file.Close()
		s.file, s.end, s.free = nil, 0, nil
		return
	}
	if s.free == nil {
		s.free = map[int64][]int64{}
	}
	s.free[class] = append(s.free[class], off)
}

func (s *slots) writeAt(p []byte, off int64) error {
	n, err := s.file.WriteAt(p, off)
	s.written.Add(int64(n))
	if err != nil {
		return fmt.Errorf("spilling unsaved data to the scratch directory: %w", err)
	}
	return nil
}

func (s *slots) readAt(p []byte, off int64) error {
	if _, err := s.file.ReadAt(p, off); err != nil {
		return fmt.Errorf("reading unsaved data from the scratch directory: %w", err)
	}
	return nil
}
