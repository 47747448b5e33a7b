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
	var entries []store.Entry
	complete := false
	for _, group := range groups { // in turn: to find a group may take the indexes above it
		x, err := c.index(ctx, group)
		if err != nil {
			return nil, err
		}
		complete = complete || x.complete
		prefix := relative(group, path)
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

// index asks for no document that the group's node has been read from.
func (c *Catalog) index(ctx context.Context, group string) (index, error) {
	own, err := c.find(ctx, group, 0)
	if err != nil {
		return index{}, err
	}
	if own.index.complete || own.node != nil && own.node.IsArray {
		return own.index, nil
	}
	k, asOf := key{indexKey, group}, c.now()
	old := c.cache.get(k)
	if old != nil && old.node == own.node && c.trusts(ctx, old, remoteLifetime) {
		return old.index, nil
	}
	e := entry{node: own.node, digest: own.digest}
	if old != nil && old.node == own.node && c.isCurrent(ctx, old) {
		e = *old
	} else if err := c.loadIndex(ctx, group, &e); err != nil {
		return index{}, err
	}
	e.asOf = asOf
	return c.cache.put(k, e).index, nil
}

// loadIndex completes an entry that has the group's node, if there is one.
func (c *Catalog) loadIndex(ctx context.Context, group string, e *entry) error {
	names, attributes := []string{metadata.ConsolidatedV2}, metadata.Attributes(nil)
	if e.node != nil && e.node.Format != 0 {
		attributes = e.node.Attributes
	} else {
		names = append(names, metadata.AttributesV2)
	}
	docs := c.getAll(ctx, group, names)
	if !docs[0].exists() && c.mayBeTopV2(group, e.node) && c.isAbsent(ctx, docs[0].err) {
		docs[0] = c.get(ctx, group, metadata.ConsolidatedUndotted)
	}
	if err := c.requireAbsent(ctx, slices.DeleteFunc(slices.Clone(docs), document.exists)); err != nil {
		return err
	}
	if len(docs) > 1 && docs[1].err == nil {
		attributes = metadata.ParseGroupV2(nil, docs[1].Text).Attributes
	}
	if e.index = c.newIndex(group, docs[0], attributes); e.index.complete {
		e.noteSource(group, docs[0])
	}
	e.weight = weigh(e.index.paths)
	return nil
}

// mayBeTopV2 reports whether a node is a v2 group in no other that is known. Only such a
// group is asked for a copy with no dot.
func (c *Catalog) mayBeTopV2(group string, n *Node) bool {
	if n == nil || n.Format != 2 {
		return false
	}
	parent := c.cache.get(key{nodeKey, metadata.Parent(group)})
	return group == "" || parent == nil || parent.node == nil || parent.node.Format != 2
}

// newIndex takes the document that may hold a group's consolidated copy.
func (c *Catalog) newIndex(group string, d document, attributes metadata.Attributes) (x index) {
	paths := imagePaths(attributes)
	if copied, _ := c.parseConsolidated(group, d); copied != nil {
		paths, x.complete = append(paths, copied.Paths()...), true
	}
	paths = slices.DeleteFunc(paths, func(p string) bool { return store.CheckKey(p) != nil })
	slices.Sort(paths)
	x.paths = slices.Clone(slices.Compact(paths))
	return x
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
