package fs

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/catalog"
)

// source is the readers of one handle, or of one build of a view. Each is made
// when it is first needed.
type source struct {
	fs   *FS
	used atomic.Bool

	mu       sync.Mutex // serialises additions
	readings sync.Map   // *array to *reading
	byNode   sync.Map   // *catalog.Node to the same
}

type reading struct {
	array  *array
	reader *arrayio.Reader
}

// open returns the handle's reader of an array, or nil if the table has
// forgotten the array.
func (s *source) open(a *array) *reading {
	if r, ok := s.readings.Load(a); ok {
		return r.(*reading)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if r, ok := s.readings.Load(a); ok {
		return r.(*reading)
	}
	if !s.fs.arrays.hold(a) {
		return nil
	}
	r := &reading{a, a.stored.NewReader()}
	s.readings.Store(a, r)
	s.used.Store(true)
	return r
}

func (s *source) openNode(n *catalog.Node) *reading {
	if r, ok := s.byNode.Load(n); ok {
		return r.(*reading)
	}
	for {
		if r := s.open(s.fs.arrayOf(n)); r != nil {
			s.byNode.Store(n, r)
			return r
		}
	}
}

// ReadAt implements view.Source.
func (s *source) ReadAt(ctx context.Context, array *catalog.Node, p []byte, off int64) error {
	r := s.openNode(array)
	return r.array.readAt(ctx, r.reader, p, off)
}

// Stored implements view.Source.
func (s *source) Stored(ctx context.Context, array *catalog.Node, chunk int64) ([]byte, error) {
	return s.openNode(array).reader.Stored(ctx, chunk)
}

func (s *source) close() {
	for _, value := range s.readings.Range {
		r := value.(*reading)
		r.reader.Close()
		s.fs.arrays.release(r.array)
	}
}
