package catalog

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"sync/atomic"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/zarr"
)

const (
	// nodeCost is what a Node weighs beyond its parsed documents.
	nodeCost = 512
	// keySamples is how many chunks are asked for to learn an array's separator.
	keySamples = 16
)

// load reads what is at path now. It parses nothing that the cache has parsed.
func (c *Catalog) load(ctx context.Context, path string, likely int) (entry, error) {
	old := c.cache.get(key{nodeKey, path})
	if c.isCurrent(ctx, old) {
		return *old, nil
	}
	if old != nil && old.node != nil {
		likely = old.node.Format
	}
	d, err := c.describe(ctx, path, likely)
	switch {
	case err != nil:
		return entry{}, err
	case len(d) == 0:
		return c.loadDirectory(ctx, path)
	}
	e := entry{digest: d.digest()}
	if old != nil && old.digest == e.digest && !old.undecided {
		e = *old
	} else if err := c.interpret(ctx, path, d, &e); err != nil {
		return entry{}, err
	}
	if d.format() == 3 {
		e.noteSource(path, d[0])
	}
	return e, nil
}

// noteSource records that the entry stands or falls with one document.
func (e *entry) noteSource(path string, d document) {
	if len(d.Text) >= largeDocument && d.info.Version != store.Any {
		e.large, e.largeVersion = store.Join(path, d.Name), d.info.Version
	}
}

// isCurrent reports whether an entry comes from a large document that is unchanged.
func (c *Catalog) isCurrent(ctx context.Context, e *entry) bool {
	if e == nil || e.large == "" {
		return false
	}
	info, err := c.store.Stat(ctx, e.large)
	return err == nil && info.Version == e.largeVersion
}

func (c *Catalog) loadDirectory(ctx context.Context, path string) (entry, error) {
	if path == "" {
		return entry{node: &Node{}}, nil
	}
	format, err := c.formatBelow(ctx, path)
	if format == 0 {
		return entry{}, err
	}
	return entry{node: &Node{Path: path}, weight: nodeCost}, nil
}

// interpret fills in an entry from a node's documents.
func (c *Catalog) interpret(ctx context.Context, path string, d description, e *entry) error {
	m := d.parse(c.TransposedShards)
	if !m.IsArray && !m.IsGroup {
		// Only what lies below can tell which this was meant to be.
		format, err := c.formatBelow(ctx, path)
		if err != nil {
			return err
		}
		m.IsGroup = format != 0
	}
	if m.IsGroup && m.Err != nil {
		c.warnOnce(path, "a group's metadata cannot be read; its children still can", "error", m.Err)
	}
	if m.Array != nil && m.Array.Nested() != nil {
		layout, err := c.findLayout(ctx, path, m.Array)
		if err != nil {
			return err
		}
		if e.nested, e.undecided = layout == nestedKeys, layout == noKeys; e.nested {
			m.Array = m.Array.Nested()
			c.warnOnce(path, `chunk keys are nested, but .zarray does not say "dimension_separator": "/"; `+
				"other readers see only fill values")
		}
	}
	e.node, e.weight = newNode(path, m, d.modified()), nodeCost+m.Footprint()
	return nil
}

// keyLayout is what an array's stored keys say about its separator.
type keyLayout uint8

const (
	noKeys keyLayout = iota
	flatKeys
	nestedKeys
)

// chunkName matches the first part of a chunk's key, in any key encoding.
var chunkName = regexp.MustCompile(`^(c|\d+)(\.\d+)*$`)

// findLayout looks for the keys of an array that declares no separator. Keys that
// follow the specification win. It lists the array, which can take minutes, only
// once samples have shown it to be sparse.
func (c *Catalog) findLayout(ctx context.Context, path string, flat *zarr.Array) (keyLayout, error) {
	for _, try := range []struct {
		array   *zarr.Array
		samples int64
		layout  keyLayout
	}{{flat, 1, flatKeys}, {flat, keySamples, flatKeys}, {flat.Nested(), keySamples, nestedKeys}} {
		if found, err := c.sample(ctx, path, try.array, try.samples); found || err != nil {
			return try.layout, err
		}
	}
	entries, err := c.list(ctx, path)
	entries = slices.DeleteFunc(entries, func(e store.Entry) bool { return !chunkName.MatchString(e.Name) })
	switch {
	case err != nil && !errors.Is(err, store.ErrNoListing):
		return noKeys, err
	case slices.ContainsFunc(entries, func(e store.Entry) bool { return !e.IsDir }):
		return flatKeys, nil
	case len(entries) > 0:
		return nestedKeys, nil
	}
	return noKeys, nil
}

// sample reports whether any of up to n evenly spread objects exists. It reads none.
func (c *Catalog) sample(ctx context.Context, path string, a *zarr.Array, n int64) (bool, error) {
	var found atomic.Bool
	last := a.Objects.Len() - 1
	n = min(n, last+1)
	gaps := max(n-1, 1)
	err := each(ctx, int(n), func(ctx context.Context, i int) error {
		object := last/gaps*int64(i) + last%gaps*int64(i)/gaps
		_, err := c.store.Stat(ctx, store.Join(path, a.Key(object)))
		switch {
		case err == nil:
			found.Store(true)
		case c.remote && !c.isAbsent(ctx, err):
			return err
		case !c.remote && !errors.Is(err, store.ErrNotFound):
			// One bad file must not fail the array. Later samples, or the listing, decide.
			c.log.Debug("cannot sample a chunk key", "path", path, "error", err)
		}
		return nil
	})
	return found.Load(), err
}
