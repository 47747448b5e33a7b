package catalog

import (
	"context"

	"github.com/zarrfs/zarrfs/internal/metadata"
)

// This file is for a caller that writes a whole hierarchy itself, as a copy does.

// Documents returns a node's own documents as they are now, and what they say.
func (c *Catalog) Documents(ctx context.Context, path string) ([]metadata.Document, metadata.Metadata, error) {
	d, err := c.describe(ctx, path, 0)
	if err != nil || len(d) == 0 {
		return nil, metadata.Metadata{}, err
	}
	return d.documents(), c.parse(d), nil
}

// IsConsolidated reports whether a group keeps a copy of the metadata below it.
func (c *Catalog) IsConsolidated(ctx context.Context, group string) (bool, error) {
	for _, d := range c.getAll(ctx, group, append([]string{metadata.NodeV3}, copiesV2...)) {
		if !d.exists() && !c.isAbsent(ctx, d.err) {
			return false, d.err
		}
		if copied, _ := c.parseConsolidated(group, d); copied != nil {
			return true, nil
		}
	}
	return false, nil
}

// IsChunkName reports whether a name could be any part of a chunk's key.
func IsChunkName(name string) bool { return chunkName.MatchString(name) }

// Claim keeps others from creating or deleting a node at a path, until it is released or
// its process has died.
type Claim struct{ held *claim }

// Claim takes a path, or fails with ErrExists if someone is at work there.
func (c *Catalog) Claim(ctx context.Context, path string) (*Claim, error) {
	if err := c.checkWritable(ctx, path); err != nil {
		return nil, err
	}
	held, err := c.claim(ctx, path)
	if err != nil {
		return nil, err
	}
	return &Claim{held}, nil
}

// Check proves that the path has been held all along.
func (c *Claim) Check(ctx context.Context) error { return c.held.check(ctx) }

// Release ends the claim. After a failure, it goes stale.
func (c *Claim) Release(ctx context.Context) error {
	defer c.held.abandon()
	return c.held.release(ctx, false)
}
