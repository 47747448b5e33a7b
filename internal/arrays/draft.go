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
func (t *Table) Draft(ctx context.Context, path string, spec catalog.NewArray) (*Draft, error) {
	entry, err := t.cfg.Catalog.Draft(ctx, path, spec)
	if err != nil {
		return nil, err
	}
	// The path has proved vacant, so any array that we knew there is gone.
	if old := t.find(path); old != nil {
		old.see(nil, time.Now())
		old.follow()
	}
	a := t.newArray(entry.Node)
	a.drafted = true
	return &Draft{Version: a.current, entry: entry}, nil
}

// Publish commits the array's bytes, and then stores its metadata. It may be called
// again after a failure, but not concurrently.
func (d *Draft) Publish(ctx context.Context) error {
	a, t := d.Array, d.table
	if err := d.Commit(ctx, 0, d.Meta.Size()); err != nil || d.published {
		return err
	}
	if err := a.Ended(); err != nil {
		return err
	}
	// Lookups find the array as soon as its metadata lands, and must not make a second.
	t.mu.Lock()
	if t.byPath[a.Path].Value() == nil {
		t.insert(a)
	}
	t.mu.Unlock()
	_, err := t.cfg.Catalog.Publish(ctx, d.entry)
	visible := d.entry.Visible()
	a.mu.Lock()
	if visible && a.drafted {
		a.drafted, a.stood = false, time.Now()
	}
	if !visible {
		t.mu.Lock()
		t.remove(a)
		t.mu.Unlock()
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
	return d.table.cfg.Catalog.Discard(ctx, d.entry)
}
