package arrays

import (
	"context"
	"time"

	"github.com/zarrfs/zarrfs/internal/catalog"
)

// Draft is a new array that no reader of the store sees until it is published.
type Draft struct {
	*Version
	entry     *catalog.Draft
	published bool
}

// Draft claims a path for a new array. The caller ends with Publish or Discard.
func (s *Store) Draft(ctx context.Context, path string, spec catalog.NewArray) (*Draft, error) {
	entry, err := s.cfg.Catalog.Draft(ctx, path, spec)
	if err != nil {
		return nil, err
	}
	// The path has proved vacant, so any array that we knew there is gone.
	if old := s.find(path); old != nil {
		old.see(nil, time.Now())
		old.follow()
	}
	a := s.newArray(entry.Node)
	a.drafted = true
	return &Draft{Version: a.current, entry: entry}, nil
}

// Publish commits the array's bytes, and then stores its metadata. It may be called
// again after a failure, but not concurrently.
func (d *Draft) Publish(ctx context.Context) error {
	a, s := d.Array, d.store
	if err := d.Commit(ctx, 0, d.Meta.Size()); err != nil || d.published {
		return err
	}
	if err := a.Ended(); err != nil {
		return err
	}
	// Lookups find the array as soon as its metadata lands, and must not make a second.
	s.mu.Lock()
	if s.byPath[a.Path].Value() == nil {
		s.insert(a)
	}
	s.mu.Unlock()
	_, err := s.cfg.Catalog.Publish(ctx, d.entry)
	visible := d.entry.Visible()
	a.mu.Lock()
	if visible && a.drafted {
		a.drafted, a.stood = false, time.Now()
	}
	if !visible {
		s.mu.Lock()
		s.remove(a)
		s.mu.Unlock()
	}
	a.mu.Unlock()
	if d.published = err == nil; d.published {
		a.pinModified(ctx)
	}
	return err
}

// Discard removes what was written of an array that will not be published.
func (d *Draft) Discard(ctx context.Context) error {
	d.drop()
	return d.store.cfg.Catalog.Discard(ctx, d.entry)
}
