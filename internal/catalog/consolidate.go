package catalog

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
)

const (
	// Every lost race is another writer's success, so editAttempts is about how
	// many writers may create nodes at the same instant.
	editAttempts = 1000
	maxEditPause = 200 * time.Millisecond
)

// errNoEdit is how an edit leaves a copy as it was.
var errNoEdit = errors.New("the copy needs no change")

// checkCopies refuses a change at path that a copy above it could not follow.
func (c *Catalog) checkCopies(ctx context.Context, path string) error {
	return c.editCopies(ctx, path, func(*metadata.Consolidated, string) error { return errNoEdit })
}

// consolidate enters a new node in the copies of its store. One beyond a directory
// that is no group is another store's, unless it describes the node's group.
func (c *Catalog) consolidate(ctx context.Context, path string, docs []metadata.Document, isArray bool) error {
	return c.editCopies(ctx, path, func(copied *metadata.Consolidated, group string) error {
		if !copied.Has(relative(group, metadata.Parent(path))) {
			// zarr-python cannot open a copy in which a node has no parent.
			for _, above := range ancestors(path)[len(ancestors(group))+1:] {
				if ok, err := c.include(ctx, copied, group, above); !ok {
					return cmp.Or(err, errNoEdit)
				}
			}
		}
		// A new group may already have children, by another writer.
		if isArray {
			copied.Remove(relative(group, path))
		}
		return copied.Set(relative(group, path), docs)
	})
}

// include adds the node at path to a stale copy, and reports whether it is there.
func (c *Catalog) include(ctx context.Context, copied *metadata.Consolidated, group, path string) (bool, error) {
	name := relative(group, path)
	if copied.Has(name) {
		return true, nil
	}
	d, err := c.describe(ctx, path, 0)
	if err != nil || len(d) == 0 || c.parse(d).Err != nil {
		return false, err
	}
	docs := make([]metadata.Document, len(d))
	for i, doc := range d {
		docs[i] = doc.Document
	}
	err = copied.Set(name, docs)
	return copied.Has(name), err
}

// editCopies applies an edit to the consolidated metadata of each group above path.
func (c *Catalog) editCopies(ctx context.Context, path string, edit func(copied *metadata.Consolidated, group string) error) error {
	groups, names := ancestors(path), []string{metadata.NodeV3, metadata.ConsolidatedV2}
	return each(ctx, len(groups)*len(names), func(ctx context.Context, i int) error {
		group, name := groups[i/len(names)], names[i%len(names)]
		for attempt := 1; ; attempt++ {
			err := c.editCopy(ctx, group, name, edit)
			if err == nil || errors.Is(err, errNoEdit) {
				return nil
			}
			if !errors.Is(err, store.ErrChanged) || attempt == editAttempts {
				return fmt.Errorf("updating consolidated metadata: %w", err)
			}
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-time.After(rand.N(min(time.Duration(attempt*attempt)*time.Millisecond, maxEditPause))):
			}
		}
	})
}

func (c *Catalog) editCopy(ctx context.Context, group, name string, edit func(*metadata.Consolidated, string) error) error {
	d := c.get(ctx, group, name)
	if !d.exists() {
		return c.requireAbsent(ctx, []document{d})
	}
	copied, err := c.parseConsolidated(group, d)
	if errors.Is(err, metadata.ErrLimit) {
		// Other programs can read it, and would take a new array for the old one.
		return fmt.Errorf("%q: %w", store.Join(group, name), err)
	}
	if copied == nil {
		return nil
	}
	if err := edit(copied, group); err != nil {
		return err
	}
	text := copied.Text()
	if bytes.Equal(text, d.Text) {
		return nil
	}
	if len(text) > metadata.MaxDocumentSize {
		return metadata.ErrTooLarge
	}
	_, err = c.store.Put(ctx, store.Join(group, name), d.info.Version, text)
	return err
}
