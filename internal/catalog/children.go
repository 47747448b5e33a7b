package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
)

// MaxWalk is the most nodes that one Walk visits. Links can make a few
// directories into billions of paths.
const MaxWalk = 1 << 20

// Children returns the nodes directly under a group, sorted by name. It reads
// their metadata concurrently. It fails with store.ErrNoListing if neither the
// store nor any metadata can name them.
func (c *Catalog) Children(ctx context.Context, path string) ([]*Node, error) {
	parent, err := c.Lookup(ctx, path)
	if err != nil || parent.IsArray {
		return nil, err
	}
	found, err := c.directories(ctx, path)
	if err != nil {
		return nil, err
	}
	if found.unlisted != nil {
		c.noteListing(ctx, path, nil, found.asOf)
		return nil, found.unlisted
	}
	paths := found.listing.paths
	nodes := make([]*Node, len(paths))
	err = each(ctx, len(paths), func(ctx context.Context, i int) (err error) {
		switch nodes[i], err = c.lookup(ctx, paths[i], parent.Format); {
		case err == nil, errors.Is(err, store.ErrNotFound):
		case c.IsPermanent(ctx, err):
			nodes[i] = &Node{Path: paths[i], IsArray: true, Err: err, Summary: metadata.Summary{Error: err.Error()}}
		default:
			return err
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	nodes = slices.DeleteFunc(nodes, func(n *Node) bool { return n == nil })
	c.noteListing(ctx, path, nodes, found.asOf)
	return nodes, nil
}

// Count returns how many directories a group has, or zero if that is unknown. It reads the
// metadata of none. Within one call, Children asks for no second listing.
func (c *Catalog) Count(ctx context.Context, path string) int {
	found, err := c.directories(ctx, path)
	if err != nil {
		return 0
	}
	return len(found.listing.paths)
}

// directories returns the paths that may be a group's children. Only a call from Recent
// takes an earlier listing without a TTL: whoever lists a group wants it as it is now.
func (c *Catalog) directories(ctx context.Context, path string) (*entry, error) {
	k := key{directoriesKey, path}
	if old := c.cache.get(k); old != nil {
		var lifetime time.Duration
		if _, begun := c.callOf(ctx); begun && c.remote && !c.predatesChange(old) {
			lifetime = remoteLifetime
		}
		if c.trusts(ctx, old, lifetime) {
			return old, nil
		}
	}
	e := entry{asOf: c.now()}
	entries, err := c.list(ctx, path)
	if errors.Is(err, store.ErrNoListing) {
		entries, err = c.recall(ctx, append(ancestors(path), path), path)
	}
	if errors.Is(err, store.ErrNoListing) {
		e.unlisted = err
	} else if err != nil {
		return nil, err
	}
	e.listing.paths = directories(path, entries)
	e.weight = weigh(e.listing.paths)
	return c.cache.put(k, e), nil
}

// IsPermanent reports whether an error is the fault of one path, which must not
// hide its siblings, rather than of a connection, which must not hide the path.
func (c *Catalog) IsPermanent(ctx context.Context, err error) bool {
	return ctx.Err() == nil && (!c.remote || c.isDenied(err) || errors.Is(err, store.ErrDamaged))
}

// list is the store's List, with a bucket that may not be listed as ErrNoListing.
func (c *Catalog) list(ctx context.Context, path string) ([]store.Entry, error) {
	entries, err := c.store.List(ctx, path)
	if c.isDenied(err) && c.isAbsent(ctx, err) {
		return nil, fmt.Errorf("%w: %w", store.ErrNoListing, err)
	}
	return entries, err
}

func directories(path string, entries []store.Entry) (paths []string) {
	for _, e := range entries {
		if e.IsDir {
			paths = append(paths, store.Join(path, e.Name))
		}
	}
	return paths
}

// Walk calls visit for the node at path and all below it, parents first.
func (c *Catalog) Walk(ctx context.Context, path string, visit func(*Node) error) error {
	top, err := c.Lookup(ctx, path)
	if err != nil {
		return err
	}
	for visited, pending := 0, []*Node{top}; len(pending) > 0; visited++ {
		n := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		if visited == MaxWalk {
			return fmt.Errorf("%q: the hierarchy exceeds the limit of %d nodes", path, MaxWalk)
		}
		if err := visit(n); err != nil {
			return err
		}
		if n.IsArray {
			continue
		}
		if len(ancestors(n.Path)) == MaxDepth {
			return tooDeep(n.Path)
		}
		children, err := c.Children(ctx, n.Path)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
		slices.Reverse(children)
		pending = append(pending, children...)
	}
	return nil
}
