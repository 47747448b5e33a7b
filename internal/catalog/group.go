package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
)

func exists(path string) error { return fmt.Errorf("%q %w", path, ErrExists) }

// CreateGroup makes a group, and any that its store lacks above it. A format of
// zero follows the store's, or is 3 in a new store. A plain directory becomes a group.
func (c *Catalog) CreateGroup(ctx context.Context, path string, format int) (*Node, error) {
	if err := (metadata.Template{Format: format}).Check(); err != nil {
		return nil, err
	}
	p, err := c.checkPlace(ctx, path, format)
	if err != nil {
		return nil, err
	}
	defer c.noteChange()
	if err := c.ensureGroups(ctx, p.groups, p.format); err != nil {
		return nil, err
	}
	if err := c.putGroup(ctx, path, p.format); err != nil {
		return nil, err
	}
	if err := c.store.Sync(ctx); err != nil {
		return nil, err
	}
	return c.Refresh(ctx, path)
}

// ensureGroups makes each path a group, unless it is one.
func (c *Catalog) ensureGroups(ctx context.Context, paths []string, format int) error {
	for _, path := range paths {
		if err := c.ensureGroup(ctx, path, format); err != nil {
			return err
		}
	}
	return nil
}

func (c *Catalog) ensureGroup(ctx context.Context, path string, format int) error {
	var refusal error
	for tried := false; ; tried = true {
		switch n, err := c.Refresh(ctx, path); {
		case err != nil && !errors.Is(err, store.ErrNotFound):
			return err
		case err == nil && n.IsArray:
			return insideArray(path)
		case err == nil && n.Format != 0:
			return nil
		case tried:
			return cmp.Or(refusal, notFound(path))
		}
		// Another writer may make it first.
		if refusal = c.putGroup(ctx, path, format); refusal != nil && !errors.Is(refusal, ErrExists) {
			return refusal
		}
	}
}

// putGroup fails with ErrExists if the path has metadata, or is claimed.
func (c *Catalog) putGroup(ctx context.Context, path string, format int) error {
	if d, err := c.describe(ctx, path, format); err != nil || len(d) > 0 {
		return cmp.Or(err, exists(path))
	}
	if err := c.clearStaleClaim(ctx, path); err != nil {
		return err
	}
	doc := metadata.NewGroup(format)
	if _, err := c.store.Put(ctx, store.Join(path, doc.Name), store.Absent, doc.Text); errors.Is(err, store.ErrChanged) {
		return exists(path)
	} else if err != nil {
		return err
	}
	return c.record(ctx, path, format)
}

func (c *Catalog) clearStaleClaim(ctx context.Context, path string) error {
	if _, version, err := c.readClaim(ctx, path); err != nil || version == store.Absent {
		return err
	}
	held, err := c.claim(ctx, path)
	if err != nil {
		return err
	}
	return held.vacate(ctx)
}
