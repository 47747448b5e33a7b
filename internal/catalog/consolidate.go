package catalog

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
)

// copiesV2 names the documents that are nothing but a consolidated copy, by precedence.
var copiesV2 = []string{metadata.ConsolidatedV2, metadata.ConsolidatedUndotted}

// errNoEdit is how an edit leaves a copy as it was.
var errNoEdit = errors.New("the copy needs no change")

// copyEdit changes the copy that a group keeps.
type copyEdit func(copied *metadata.Consolidated, group string) error

// checkCopies refuses a change at path that a copy above it could not follow.
func (c *Catalog) checkCopies(ctx context.Context, path string) error {
	_, err := c.editCopies(ctx, path, func(*metadata.Consolidated, string) error { return errNoEdit })
	return err
}

// record brings the store's other records into line with the node at path.
func (c *Catalog) record(ctx context.Context, path string, format int) error {
	if err := c.consolidate(ctx, path); err != nil || format != 2 {
		return err
	}
	return c.enlist(ctx, path)
}

// consolidate makes the copies of its store say what the node at path now says. One beyond
// a directory that is no group is another store's, unless it describes the node's group.
//
// Whoever puts a copy looks at the node again afterwards. So of several writers, the last
// to put has seen the last change.
func (c *Catalog) consolidate(ctx context.Context, path string) error {
	for range editAttempts {
		changed, err := c.editCopies(ctx, path, func(copied *metadata.Consolidated, group string) error {
			if group != path && !copied.Has(relative(group, metadata.Parent(path))) {
				// zarr-python cannot open a copy in which a node has no parent.
				for _, above := range ancestors(path)[len(ancestors(group))+1:] {
					if copied.Has(relative(group, above)) {
						continue
					}
					if err := c.include(ctx, copied, group, above); err != nil || !copied.Has(relative(group, above)) {
						return cmp.Or(err, errNoEdit)
					}
				}
			}
			return c.include(ctx, copied, group, path)
		})
		if err != nil || !changed {
			return err
		}
	}
	return fmt.Errorf("updating consolidated metadata: %q: %w", path, store.ErrChanged)
}

// include makes a copy describe the node at path, unless that cannot be read.
func (c *Catalog) include(ctx context.Context, copied *metadata.Consolidated, group, path string) error {
	d, err := c.describe(ctx, path, 0)
	if err != nil {
		return err
	}
	name := relative(group, path)
	if len(d) == 0 {
		if name != "" {
			_ = copied.Set(name, nil) // only a document can be refused
		}
		return nil
	}
	m := c.parse(d)
	if m.Err != nil {
		return nil
	}
	if m.IsArray {
		copied.RemoveBelow(name)
	}
	return copied.Set(name, d.documents())
}

// editCopies applies an edit to each copy that may describe the node at path: those of
// the groups above it, and in v2 its own. It reports whether it put any.
func (c *Catalog) editCopies(ctx context.Context, path string, edit copyEdit) (bool, error) {
	var keys [][2]string
	for _, group := range append(ancestors(path), path) {
		if group != path {
			keys = append(keys, [2]string{group, metadata.NodeV3})
		}
		for _, name := range copiesV2 {
			keys = append(keys, [2]string{group, name})
		}
	}
	var changed atomic.Bool
	err := each(ctx, len(keys), func(ctx context.Context, i int) error {
		err := untilUncontested(ctx, func() error { return c.editCopy(ctx, keys[i][0], keys[i][1], edit) })
		switch {
		case err == nil:
			changed.Store(true)
		case !errors.Is(err, errNoEdit):
			return fmt.Errorf("updating consolidated metadata: %w", err)
		}
		return nil
	})
	return changed.Load(), err
}

// editCopy returns errNoEdit if there was nothing to put.
func (c *Catalog) editCopy(ctx context.Context, group, name string, edit copyEdit) error {
	d := c.get(ctx, group, name)
	if !d.exists() {
		return cmp.Or(c.requireAbsent(ctx, []document{d}), errNoEdit)
	}
	copied, err := c.parseConsolidated(group, d)
	if errors.Is(err, metadata.ErrLimit) {
		// Other programs can read it, and would take a new array for the old one.
		return fmt.Errorf("%q: %w", store.Join(group, name), err)
	}
	if copied == nil {
		return errNoEdit
	}
	if err := edit(copied, group); err != nil {
		return err
	}
	text := copied.Text()
	if bytes.Equal(text, d.Text) {
		return errNoEdit
	}
	if len(text) > metadata.MaxDocumentSize {
		return metadata.ErrTooLarge
	}
	_, err = c.store.Put(ctx, store.Join(group, name), d.info.Version, text)
	return err
}
