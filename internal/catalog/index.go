package catalog

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
)

// index is what a group's metadata says of its descendants, for a store that has
// no listing. It supplies only names: each node is then read from its own documents.
type index struct {
	paths    []string // relative, valid as keys, sorted
	complete bool     // it claims to name them all
}

// recall lists the directories under path from the indexes of the given groups.
func (c *Catalog) recall(ctx context.Context, groups []string, path string) ([]store.Entry, error) {
	indexes := make([]index, len(groups))
	err := each(ctx, len(groups), func(ctx context.Context, i int) (err error) {
		indexes[i], err = c.index(ctx, groups[i])
		return err
	})
	if err != nil {
		return nil, err
	}
	var entries []store.Entry
	complete := false
	for i, x := range indexes {
		complete = complete || x.complete
		prefix := relative(groups[i], path)
		first, _ := slices.BinarySearch(x.paths, prefix)
		for _, p := range x.paths[first:] {
			if !strings.HasPrefix(p, prefix) {
				break
			}
			if e, ok := store.Child(prefix, p); ok {
				entries = append(entries, store.Entry{Name: e.Name, IsDir: true})
			}
		}
	}
	if !complete && len(entries) == 0 {
		return nil, fmt.Errorf("%q: %w, and has no consolidated metadata: name an array by its path", path, store.ErrNoListing)
	}
	return store.Tidy(entries), nil
}

func (c *Catalog) index(ctx context.Context, group string) (index, error) {
	k, asOf := key{indexKey, group}, c.now()
	old := c.cache.get(k)
	if old != nil && asOf.Sub(old.asOf) < remoteLifetime {
		return old.index, nil
	}
	var e entry
	if c.isCurrent(ctx, old) {
		e = *old
	} else if err := c.loadIndex(ctx, group, &e); err != nil {
		return index{}, err
	}
	e.asOf = asOf
	return c.cache.put(k, e).index, nil
}

func (c *Catalog) loadIndex(ctx context.Context, group string, e *entry) error {
	docs := c.getAll(ctx, group, []string{metadata.NodeV3, metadata.ConsolidatedV2, metadata.AttributesV2})
	if err := c.requireAbsent(ctx, slices.DeleteFunc(slices.Clone(docs), document.exists)); err != nil {
		return err
	}
	var paths []string
	for _, d := range docs[:2] {
		if copied, _ := c.parseConsolidated(group, d); copied != nil {
			paths, e.index.complete = append(paths, copied.Paths()...), true
			e.noteSource(group, d)
		}
	}
	if v3, v2 := docs[0], docs[2]; v3.err == nil {
		paths = append(paths, imagePaths(metadata.ParseV3(v3.Text).Attributes)...)
	} else if v2.err == nil {
		paths = append(paths, imagePaths(metadata.ParseGroupV2(nil, v2.Text).Attributes)...)
	}
	paths = slices.DeleteFunc(paths, func(p string) bool { return store.CheckKey(p) != nil })
	slices.Sort(paths)
	e.index.paths = slices.Clone(slices.Compact(paths))
	e.weight = weigh(e.index.paths)
	return nil
}

// parseConsolidated returns nil if the document is absent, holds no copy, or
// cannot be read, which it logs.
func (c *Catalog) parseConsolidated(group string, d document) (*metadata.Consolidated, error) {
	if !d.exists() {
		return nil, nil
	}
	var copied *metadata.Consolidated
	err := metadata.ErrTooLarge
	if d.err == nil {
		copied, err = metadata.ParseConsolidated(d.Document)
	}
	if err != nil {
		c.warnOnce(store.Join(group, d.Name), "consolidated metadata cannot be read", "error", err)
	}
	return copied, err
}

// imagePaths returns the descendants that OME-Zarr attributes name. Images are
// mostly published on plain web servers, without consolidated metadata.
func imagePaths(attributes metadata.Attributes) []string {
	var paths []string
	for _, route := range []string{"multiscales.datasets.path", "plate.wells.path", "well.images.path", "labels", "series"} {
		paths = collect(paths, attributes, route)
		paths = collect(paths, attributes, "ome."+route)
	}
	if len(paths) > 0 {
		paths = append(paths, "labels")
	}
	return paths
}

// collect appends the strings at the end of a dotted route, through any lists.
func collect(found []string, v any, route string) []string {
	switch v := v.(type) {
	case string:
		if route == "" {
			found = append(found, v)
		}
	case []any:
		for _, item := range v {
			found = collect(found, item, route)
		}
	case metadata.Attributes:
		name, rest, _ := strings.Cut(route, ".")
		member, _ := v.Get(name)
		found = collect(found, member, rest)
	}
	return found
}
