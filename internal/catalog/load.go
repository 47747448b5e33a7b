package catalog

import (
	"context"

	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
)

// nodeCost is what a Node weighs beyond its parsed documents.
const nodeCost = 512

// load reads what is at path now. It parses nothing that the cache has parsed.
func (c *Catalog) load(ctx context.Context, path string, likely int) (entry, error) {
	old := c.cache.get(key{nodeKey, path})
	if c.isCurrent(ctx, old) {
		return *old, nil
	}
	if old != nil && old.node != nil {
		likely = c.likelyFormat(old.node)
	}
	d, err := c.describe(ctx, path, likely)
	switch {
	case err != nil:
		return entry{}, err
	case len(d) == 0:
		return c.loadDirectory(ctx, path)
	}
	e := entry{digest: d.digest()}
	if old != nil && old.digest == e.digest {
		e = *old
	} else if err := c.interpret(ctx, path, d, &e); err != nil {
		return entry{}, err
	}
	if d.format() == 3 {
		e.noteSource(path, d[0])
	}
	return e, nil
}

// likelyFormat returns the format to expect of a node that has been seen, or zero.
func (c *Catalog) likelyFormat(n *Node) int {
	if n.Format != 2 {
		return n.Format
	}
	if parent := c.cache.get(key{nodeKey, metadata.Parent(n.Path)}); n.Path != "" && parent != nil && parent.node != nil {
		return parent.node.Format
	}
	return 0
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
	m := c.parse(d)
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
	e.node, e.weight = newNode(path, m, d.modified()), nodeCost+m.Footprint()
	if m.IsGroup && m.Format == 3 && c.IsDistant() {
		e.index = c.newIndex(path, d[0], m.Attributes)
		e.weight += weigh(e.index.paths)
	}
	return nil
}
