package vfs

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/arrayio/fetch"
	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/view"
)

// source is the readers of one handle, or of one build of a view. Each is made
// when it is first needed.
type source struct {
	fs    *FS
	used  atomic.Bool
	opens atomic.Int64 // how many its inode had had when it was last renewed

	asked demand

	readers sync.Map // *arrays.Version to *arrays.Reader
	byNode  sync.Map // *catalog.Node to the same
}

func (s *source) open(v *arrays.Version) *arrays.Reader {
	r, ok := s.readers.Load(v)
	if !ok {
		s.used.Store(true)
		r, _ = s.readers.LoadOrStore(v, v.NewReader())
	}
	return r.(*arrays.Reader)
}

// openNode returns the reader of a stored array, also for a part of it.
func (s *source) openNode(ctx context.Context, n *catalog.Node) (*arrays.Reader, error) {
	n = n.Whole()
	if r, ok := s.byNode.Load(n); ok {
		return r.(*arrays.Reader), nil
	}
	v, err := s.fs.arrays.Get(ctx, n)
	if err != nil {
		return nil, err
	}
	r, _ := s.byNode.LoadOrStore(n, s.open(v))
	return r.(*arrays.Reader), nil
}

// ReadAt implements view.Source.
func (s *source) ReadAt(ctx context.Context, array *catalog.Node, p []byte, off int64) error {
	err := s.lend(ctx, array, p, off, nil)
	if errors.Is(err, fetch.ErrCorrupt) {
		return view.DamageError{Cause: err}
	}
	return err
}

func (s *source) lend(ctx context.Context, array *catalog.Node, p []byte, off int64, loan *arrayio.Loan) error {
	r, err := s.openNode(ctx, array)
	if err != nil {
		return err
	} else if array.Part != nil {
		return r.LendRegion(ctx, p, off, array.Part.Region, loan)
	}
	return r.Lend(ctx, p, off, loan)
}

// promise says that all of an array is about to be read. The reads meet any error again.
func (s *source) promise(ctx context.Context, array *catalog.Node) {
	if r, err := s.openNode(ctx, array); err == nil {
		_ = r.Promise(ctx, array.Region())
	}
}

// ReadBox implements view.Source.
func (s *source) ReadBox(ctx context.Context, array *catalog.Node, p []byte, box grid.Box) error {
	r, err := s.openNode(ctx, array)
	if err != nil {
		return err
	} else if array.Part != nil {
		return r.ReadWithin(ctx, p, array.Part.Locate(box), array.Part.Region)
	}
	return r.ReadBox(ctx, p, box)
}

// Stored implements view.Source.
func (s *source) Stored(ctx context.Context, array *catalog.Node, chunk int64) ([]byte, error) {
	r, err := s.openNode(ctx, array)
	if err != nil {
		return nil, err
	}
	return r.Stored(ctx, chunk)
}

// renew makes later reads see everything that was stored before it.
func (s *source) renew() {
	for _, r := range s.readers.Range {
		r.(*arrays.Reader).Renew()
	}
}

func (s *source) distrust() {
	for v := range s.readers.Range {
		v.(*arrays.Version).Distrust()
	}
}

// catchUp precedes a read into the kernel's pages. All handles of an inode share
// those, so they must be no older than the newest of its opens.
func (s *source) catchUp(opens int64) {
	for seen := s.opens.Load(); seen < opens; seen = s.opens.Load() {
		s.renew()
		s.opens.CompareAndSwap(seen, opens)
	}
}

func (s *source) decoded() (n int64) {
	for _, r := range s.readers.Range {
		n += r.(*arrays.Reader).Decoded()
	}
	return n
}

func (s *source) close() {
	for _, r := range s.readers.Range {
		r.(*arrays.Reader).Close()
	}
}
