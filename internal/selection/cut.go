package selection

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/meaning"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
)

// Points says what becomes of an axis that an integer, or a nearest coordinate, selects.
type Points bool

// Only a selection's own array ever loses an axis.
const (
	KeepAxes Points = false // it stays, with length 1
	DropAxes Points = true  // as in numpy
)

// Cut is a store's hierarchy as a selection shows it. A node that the selection changes
// has a Part, and any other is the catalog's own.
//
// With an array, its coordinates and whatever else shares a dimension's name and length
// are cut alike. Below a group, each array is cut by the names of its dimensions.
// Nodes are cut as they are asked for, so the last word is Check's.
type Cut struct {
	// Node is the array or the group that was selected from.
	Node *catalog.Node

	selection Selection
	subject   *catalog.Node
	points    Points
	catalog   *catalog.Catalog
	reader    meaning.Reader

	mu           sync.Mutex
	nodes        map[string]*catalog.Node // by path, as are the next two
	descriptions map[string]*meaning.Array
	spans        map[string][]span
	searched     map[searchKey]span
	used         map[string]bool // the names of dimensions
	err          error           // the first
}

// Apply cuts a stored node. The reader is asked for coordinates, of stored nodes only,
// until the last use of the Cut.
func (s Selection) Apply(ctx context.Context, c *catalog.Catalog, r meaning.Reader, n *catalog.Node, points Points) (*Cut, error) {
	switch {
	case n.IsArray && n.Array == nil:
		return nil, invalid("the array cannot be read: %w", n.Err)
	case !n.IsArray && len(s.leading)+len(s.trailing) > 0:
		return nil, invalid("a group is cut by the names of dimensions, as in time=0:24")
	}
	cut := &Cut{
		selection: s, subject: n, points: points, catalog: c, reader: r,
		nodes: map[string]*catalog.Node{}, descriptions: map[string]*meaning.Array{}, spans: map[string][]span{},
		searched: map[searchKey]span{}, used: map[string]bool{},
	}
	var err error
	if cut.Node, err = cut.show(ctx, n); err != nil {
		return nil, err
	}
	return cut, nil
}

// Check follows the last Lookup or Children. It returns the first failure to cut a node,
// which a caller may have passed over, or says that a name was of no use.
func (c *Cut) Check() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, k := range c.selection.named {
		if c.err == nil && !c.used[k.dimension] {
			return invalid("no array has a dimension %q", k.dimension)
		}
	}
	return c.err
}

// Places stands for the indices at which coordinates have been found. While the nodes stay
// the same, nothing else can make the selection another.
func (c *Cut) Places() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var places []string
	for k, s := range c.searched {
		places = append(places, fmt.Sprintf("%q %d %q %v", k.positions.Node.Path, k.axis, k.key, s))
	}
	slices.Sort(places)
	return strings.Join(places, "\n")
}

// Lookup is the catalog's. It gives the same pointer each time.
func (c *Cut) Lookup(ctx context.Context, path string) (*catalog.Node, error) {
	n, err := c.catalog.Lookup(ctx, path)
	if err != nil {
		return nil, err
	}
	return c.show(ctx, n)
}

// Children is the catalog's.
func (c *Cut) Children(ctx context.Context, path string) ([]*catalog.Node, error) {
	children, err := c.catalog.Children(ctx, path)
	children = slices.Clone(children)
	for i := 0; i < len(children) && err == nil; i++ {
		children[i], err = c.show(ctx, children[i])
	}
	if err != nil {
		return nil, err
	}
	return children, nil
}

// Sidecar is the catalog's.
func (c *Cut) Sidecar(ctx context.Context, n *catalog.Node, name string) (metadata.Attributes, error) {
	return c.catalog.Sidecar(ctx, n.Whole(), name)
}

// Count is the catalog's.
func (c *Cut) Count(ctx context.Context, path string) int { return c.catalog.Count(ctx, path) }

// IsDistant is the catalog's.
func (c *Cut) IsDistant() bool { return c.catalog.IsDistant() }

// IsPermanent is the catalog's.
func (c *Cut) IsPermanent(ctx context.Context, err error) bool {
	return c.catalog.IsPermanent(ctx, err)
}

func (c *Cut) show(ctx context.Context, n *catalog.Node) (shown *catalog.Node, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if shown = c.nodes[n.Path]; shown != nil {
		return shown, nil
	}
	if shown, err = c.cut(ctx, c.first(n)); err != nil {
		c.err = cmp.Or(c.err, err)
		return nil, err
	}
	c.nodes[n.Path] = shown
	return shown, nil
}

// first returns the version of a node that was met first, to which its spans belong.
func (c *Cut) first(n *catalog.Node) *catalog.Node {
	if n.Path == c.subject.Path {
		return c.subject
	} else if a := c.descriptions[n.Path]; a != nil {
		return a.Node
	}
	return n
}

// covers reports whether the selection may change the node at a path.
func (c *Cut) covers(path string) bool {
	return c.subject.IsArray || c.subject.Path == "" || strings.HasPrefix(path+"/", c.subject.Path+"/")
}

func (c *Cut) cut(ctx context.Context, n *catalog.Node) (_ *catalog.Node, err error) {
	if !c.covers(n.Path) || n.IsArray && n.Array == nil {
		return n, nil
	}
	var spans []span
	if n.IsArray {
		if spans, err = c.spansOf(ctx, n); err != nil {
			return nil, err
		}
	}
	attributes, moved := meaning.CutAttributes(n, func(path string, matches func(*meaning.Array) bool) (meaning.Window, bool) {
		w, found, failure := c.findWindow(ctx, path, matches)
		err = cmp.Or(err, failure)
		return w, found
	})
	drop := n == c.subject && c.points == DropAxes
	if err != nil || !moved && (!n.IsArray || isWhole(n, spans, drop)) {
		return n, err
	}
	return derive(n, spans, drop, attributes)
}

// findWindow is a meaning.Finder.
func (c *Cut) findWindow(ctx context.Context, path string, matches func(*meaning.Array) bool) (w meaning.Window, found bool, err error) {
	candidates := []*catalog.Node{c.subject}
	if c.subject.IsArray {
		if path != c.subject.Path && path != metadata.Parent(c.subject.Path) {
			return w, false, nil
		}
	} else if candidates, err = c.arraysAt(ctx, path); err != nil {
		return w, false, err
	}
	for _, n := range candidates {
		a, err := c.describe(ctx, n)
		if err != nil {
			return w, false, err
		}
		if matches(a) {
			spans, err := c.spansOf(ctx, a.Node)
			return meaning.Window{Array: a, Region: regionOf(spans)}, err == nil && !isWhole(a.Node, spans, false), err
		}
	}
	return w, false, nil
}

// arraysAt returns the readable array at a path, or those in the group there.
func (c *Cut) arraysAt(ctx context.Context, path string) ([]*catalog.Node, error) {
	n, err := c.catalog.Lookup(ctx, path)
	nodes := []*catalog.Node{n}
	if err == nil && !n.IsArray {
		nodes, err = c.catalog.Children(ctx, path)
	}
	if errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrNoListing) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(nodes), func(n *catalog.Node) bool { return n.Array == nil }), nil
}

func (c *Cut) describe(ctx context.Context, n *catalog.Node) (a *meaning.Array, err error) {
	if a = c.descriptions[n.Path]; a == nil {
		if a, err = meaning.Describe(ctx, c.catalog, c.first(n)); err == nil {
			c.descriptions[n.Path] = a
		}
	}
	return a, err
}
