package catalog

import (
	"context"
	"fmt"
	"time"

	"github.com/zarrfs/zarrfs/internal/metadata"
)

const (
	// siblingSamples is how many children tell whether a group's arrays name their dimensions.
	siblingSamples = 8
	// namingLifetime spares a run of new arrays a listing each.
	namingLifetime = 10 * time.Second
)

// dimensionsFor returns names for a new array's axes if its siblings have any:
// xarray cannot open a group in which one array lacks them. The names are the
// array's own, because equal lengths do not prove that two axes are the same.
func (c *Catalog) dimensionsFor(ctx context.Context, path string, rank int) ([]string, error) {
	if path == "" {
		return nil, nil
	}
	named, err := c.namesDimensions(ctx, metadata.Parent(path))
	if !named {
		return nil, err
	}
	return ownDimensions(path, rank), nil
}

func ownDimensions(path string, rank int) []string {
	names := make([]string, rank)
	for i := range names {
		names[i] = fmt.Sprintf("%s_dim_%d", baseName(path), i)
	}
	return names
}

func (c *Catalog) namesDimensions(ctx context.Context, group string) (bool, error) {
	k := key{namingKey, group}
	if e := c.cache.get(k); e != nil && c.now().Sub(e.asOf) < namingLifetime {
		return e.named, nil
	}
	entries, err := c.list(ctx, group)
	if err != nil {
		return false, err
	}
	paths, e := directories(group, entries), entry{asOf: c.now()}
	for _, path := range paths[:min(len(paths), siblingSamples)] {
		// A sibling that cannot be read has no say.
		if n, err := c.Lookup(ctx, path); err == nil && n.Array != nil && len(n.Array.Shape) > 0 {
			e.named = n.Array.DimensionNames != nil
			c.cache.set(k, e)
			break
		}
	}
	return e.named, nil
}
