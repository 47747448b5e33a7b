package vfs

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/view"
)

const (
	groupStem = "group"
	// maxNameLength is the kernel's limit. One longer name fails a whole listing.
	maxNameLength = 1024
)

// entry is what a name stands for: a view of a node or, with no kind, the node
// as a directory. The zero entry is nothing.
type entry struct {
	node *catalog.Node
	kind *view.Kind
}

func (e entry) kindName() string {
	switch {
	case e.kind == nil:
		return ""
	case e.kind.OfGroup:
		return groupStem + "." + e.kind.Name
	}
	return e.kind.Name
}

// wish returns the name that the entry has unless it collides with another.
func (e entry) wish() string {
	switch {
	case e.kind == nil:
		return e.node.Name()
	case e.kind.OfGroup:
		return e.kindName()
	}
	return e.node.Name() + "." + e.kind.Name
}

// The ranks of entries, the strongest first.
const (
	directory = iota
	arrayView
	groupFile
	yielding // and so on, for the kinds that yield
)

func (e entry) rank() int {
	if e.kind == nil {
		return directory
	}
	rank := arrayView
	if e.kind.OfGroup {
		rank = groupFile
	}
	if e.kind.Yields {
		rank += yielding
	}
	return rank
}

func byRank(a, b entry) int { return cmp.Compare(a.rank(), b.rank()) }

// namer gives out the names of one directory.
//
// A directory beats an array's view, which beats a group's file, and a loser
// takes the first name with more leading underscores that nothing wishes for.
// So a name depends only on the names with fewer underscores, and can be
// resolved without a listing. The kinds that yield share out what is left in the
// same way, and of two arrays the one with the longer name wins.
type namer struct {
	kinds []view.Kind
	group *catalog.Node
	child func(name string) (*catalog.Node, error) // nil if there is none
	// notDir spares the search for a directory that has a view's name.
	notDir func(name string) bool // may be nil
}

// namer returns a namer that asks the catalog about each name.
func (f *FS) namer(ctx context.Context, group *catalog.Node) namer {
	if group.IsArray {
		return f.namerOf(group, []*catalog.Node{group})
	}
	notDir := func(name string) bool { return f.catalog.RulesOutGroup(store.Join(group.Path, name)) }
	return namer{kinds: f.kinds, group: group, notDir: notDir, child: func(name string) (*catalog.Node, error) {
		if name == "" || name == "." || name == ".." {
			return nil, nil
		}
		node, err := f.catalog.Lookup(ctx, store.Join(group.Path, name))
		if errors.Is(err, store.ErrNotFound) {
			return nil, nil
		}
		f.logUnreadable(node)
		return node, err
	}}
}

// namerOf returns a namer that does no I/O.
func (f *FS) namerOf(group *catalog.Node, children []*catalog.Node) namer {
	byName := make(map[string]*catalog.Node, len(children))
	for _, child := range children {
		byName[child.Name()] = child
	}
	return namer{kinds: f.kinds, group: group, child: func(name string) (*catalog.Node, error) { return byName[name], nil }}
}

// resolve returns the entry that has a name.
func (n namer) resolve(name string) (entry, error) {
	var losers []entry
	for start := len(name) - len(strings.TrimLeft(name, "_")); ; start-- {
		wishes, err := n.wishesFor(name[start:], start > 0)
		if err != nil {
			return entry{}, err
		}
		// Within a tier, those that wish for this very name come before earlier losers.
		slices.SortStableFunc(losers, byRank)
		claims := slices.Concat(wishes, losers)
		var winner entry
		if i := max(0, slices.IndexFunc(claims, func(e entry) bool { return e.rank() < yielding })); i < len(claims) {
			winner = claims[i]
		}
		if start == 0 {
			return winner, nil
		}
		losers = slices.DeleteFunc(slices.Concat(losers, wishes), func(e entry) bool { return e == winner })
	}
}

// viewsNamed returns the views that wish for a name, among the kinds that yield or the others.
func (n namer) viewsNamed(name string, yields bool) (views []entry, err error) {
	for i := range n.kinds {
		kind := &n.kinds[i]
		stem, ok := strings.CutSuffix(name, "."+kind.Name)
		if !ok || kind.Yields != yields {
			continue
		}
		node := n.group
		if !kind.OfGroup {
			if node, err = n.child(stem); err != nil {
				return nil, err
			}
		}
		if (kind.OfGroup && stem == groupStem || !kind.OfGroup && node != nil && node.IsArray) && kind.Applies(node) {
			views = append(views, entry{node, kind})
		}
	}
	slices.SortStableFunc(views, func(a, b entry) int {
		return cmp.Or(byRank(a, b), cmp.Compare(len(a.kind.Name), len(b.kind.Name)))
	})
	return views, nil
}

// wishesFor returns the entries that wish for a name, the strongest first. Unless all
// are wanted, it spares the search for those that would yield.
func (n namer) wishesFor(name string, all bool) ([]entry, error) {
	views, err := n.viewsNamed(name, false)
	if err == nil && (all || len(views) == 0) {
		var weaker []entry
		weaker, err = n.viewsNamed(name, true)
		views = append(views, weaker...)
	}
	if err != nil {
		return nil, err
	}
	if len(views) > 0 && n.notDir != nil && n.notDir(name) {
		return views, nil
	}
	dir, err := n.child(name)
	if err == nil && dir != nil && !dir.IsArray {
		return append([]entry{{node: dir}}, views...), nil
	}
	if len(views) > 0 {
		// Some servers answer 403 for what they lack. That must not hide an array.
		return views, nil
	}
	return nil, err
}

// nameOf returns an entry's name, or "" if it can have none.
func (n namer) nameOf(e entry) (string, error) {
	for name := e.wish(); len(name) <= maxNameLength && !strings.ContainsAny(name, "/\x00"); name = "_" + name {
		got, err := n.resolve(name)
		if err != nil {
			return "", err
		}
		if got.node != nil && got.kind == e.kind && got.node.Path == e.node.Path {
			return name, nil
		}
		if got.node == nil {
			break
		}
	}
	return "", nil
}

// displayName is how messages name the array at a path.
func displayName(path string) string {
	return store.Join(metadata.Parent(path), (&catalog.Node{Path: path, IsArray: true}).Name())
}
