package view

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/meaning"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
)

// The size of a file is needed by a mere "ls -l", so the search below a
// directory is bounded. Sub-groups are taken nearest first, and whole or not at all.
const (
	// MaxGroups is the most sub-groups, at all depths together.
	MaxGroups = 1000
	// MaxNested is the most members of those sub-groups.
	MaxNested = 10000
	// MaxDepth is how deep they nest.
	MaxDepth = 32

	// explorers is a guess at how many listings hide a remote store's latency.
	explorers = 16
)

var errTreeTooLarge = fmt.Errorf("beyond the limit of %d sub-groups with %d members, %d deep; open the file in its own directory",
	MaxGroups, MaxNested, MaxDepth)

// Tree is a directory and what lies below it. It does not change once explored.
type Tree struct {
	*Group
	catalog Catalog
	byPath  map[string]*Group
}

// Group is one directory of a Tree.
type Group struct {
	Node    *catalog.Node
	Members []*catalog.Node // sorted by name
	Groups  []*Group        // one for each member that is no array
	Err     error           // why the members are unknown; the view leaves the group out
}

// Explore reads the tree under dir, a level at a time. It fails if dir cannot be
// listed, or a sub-group for a reason that may pass.
func Explore(ctx context.Context, env Env, dir *catalog.Node) (*Tree, error) {
	if env.tree != nil && env.tree.Node == dir {
		return env.tree, nil
	}
	members, err := members(ctx, env.Catalog, dir)
	if err != nil {
		return nil, err
	}
	t := &Tree{&Group{Node: dir, Members: members}, env.Catalog, map[string]*Group{}}
	groupsLeft, membersLeft := MaxGroups, MaxNested
	for level, depth := []*Group{t.Group}, 0; len(level) > 0; depth++ {
		if depth == MaxDepth {
			groupsLeft = 0
		}
		for _, g := range level {
			t.byPath[g.Node.Path] = g
		}
		level = subGroups(level, &groupsLeft)
		if err := t.readMembers(ctx, level, &membersLeft); err != nil {
			return nil, err
		}
		level = slices.DeleteFunc(level, func(g *Group) bool { return g.Err != nil })
	}
	return t, ctx.Err()
}

// members shows a store that is one array as a directory that holds just it.
func members(ctx context.Context, c Catalog, dir *catalog.Node) ([]*catalog.Node, error) {
	if dir.IsArray {
		return []*catalog.Node{dir}, nil
	}
	return c.Children(ctx, dir.Path)
}

// IsDistantTree reports whether exploring a directory that has these members would
// take requests for more than it holds itself.
func IsDistantTree(c Catalog, members []*catalog.Node) bool {
	return c.IsDistant() && slices.ContainsFunc(members, func(n *catalog.Node) bool { return !n.IsArray })
}

// TreeInputs is the Inputs of a view of a Tree. An array's description uses only
// its siblings and the groups above it.
func TreeInputs(ctx context.Context, c *catalog.Catalog, dir *catalog.Node) ([]*catalog.Node, error) {
	t, err := Explore(ctx, Env{Catalog: c}, dir)
	if err != nil {
		return nil, err
	}
	nodes, err := meaning.Ancestors(ctx, c, dir)
	for queue := []*Group{t.Group}; len(queue) > 0; queue = append(queue[1:], queue[0].Groups...) {
		nodes = append(nodes, queue[0].Members...)
	}
	return nodes, err
}

func subGroups(parents []*Group, left *int) (taken []*Group) {
	for _, parent := range parents {
		for _, n := range parent.Members {
			if n.IsArray {
				continue
			}
			g := &Group{Node: n, Err: errTreeTooLarge}
			if parent.Groups = append(parent.Groups, g); *left > 0 {
				*left--
				g.Err, taken = nil, append(taken, g)
			}
		}
	}
	return taken
}

// readMembers sets each group's Members or Err. Entries are counted first,
// because a listing costs far less than the metadata of all that it names.
func (t *Tree) readMembers(ctx context.Context, groups []*Group, left *int) error {
	counts := make([]int, len(groups))
	_ = concurrently(len(groups), func(i int) error {
		counts[i] = t.catalog.Count(ctx, groups[i].Node.Path)
		return nil
	})
	charge := func(g *Group, n int) {
		if n > *left {
			g.Members, g.Err = nil, errTreeTooLarge
		} else {
			*left -= n
		}
	}
	for i, g := range groups {
		charge(g, counts[i])
	}
	err := concurrently(len(groups), func(i int) error {
		if g := groups[i]; g.Err == nil {
			if g.Members, g.Err = members(ctx, t.catalog, g.Node); MayPass(ctx, t.catalog, g.Err) {
				return g.Err
			}
		}
		return nil
	})
	for i, g := range groups {
		charge(g, max(len(g.Members)-counts[i], 0))
	}
	return err
}

// MayPass reports whether a store's error is a connection's. A file that lacked a
// member for such a reason would be taken for the whole group.
func MayPass(ctx context.Context, c Catalog, err error) bool {
	return err != nil && !c.IsPermanent(ctx, err) && !errors.Is(err, store.ErrNoListing) && !errors.Is(err, store.ErrNotFound)
}

func concurrently(n int, do func(i int) error) error {
	var workers errgroup.Group
	workers.SetLimit(explorers)
	for i := range n {
		workers.Go(func() error { return do(i) })
	}
	return workers.Wait()
}

// Member returns the array or sub-group that has a name, or nil.
func (g *Group) Member(name string) *catalog.Node {
	i, found := slices.BinarySearchFunc(g.Members, name, func(n *catalog.Node, name string) int {
		return strings.Compare(n.Name(), name)
	})
	if !found {
		return nil
	}
	return g.Members[i]
}

// Lookup implements meaning.Store. Within the tree it answers as of the exploration.
func (t *Tree) Lookup(ctx context.Context, path string) (*catalog.Node, error) {
	if g := t.byPath[path]; g != nil {
		return g.Node, nil
	}
	parent := t.byPath[metadata.Parent(path)]
	if parent == nil {
		return t.catalog.Lookup(ctx, path)
	}
	if n := parent.Member(path[strings.LastIndexByte(path, '/')+1:]); n != nil {
		return n, nil
	}
	return nil, store.ErrNotFound
}

// Sidecar implements meaning.Store.
func (t *Tree) Sidecar(ctx context.Context, n *catalog.Node, name string) (metadata.Attributes, error) {
	return t.catalog.Sidecar(ctx, n, name)
}
