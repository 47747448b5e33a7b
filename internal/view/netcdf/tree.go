package netcdf

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/sync/errgroup"
	"golang.org/x/text/unicode/norm"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/hdf5"
)

// The size of the file is needed by a mere "ls -l", so the search below a
// directory is bounded. Sub-groups are taken nearest first, and whole or not at all.
const (
	// MaxGroups is the most sub-groups, at all depths together.
	MaxGroups = 1000
	// MaxNested is the most members of those sub-groups.
	MaxNested = 10000
	// MaxDepth is how deep they nest.
	MaxDepth = 32
	// MaxName is the longest name, in bytes: netCDF's 256, less nonCoordinate.
	MaxName = 240

	// explorers is a guess at how many listings hide a remote store's latency.
	explorers = 16
)

var errTreeTooLarge = fmt.Errorf("beyond the limit of %d sub-groups with %d members, %d deep; open its own group.nc",
	MaxGroups, MaxNested, MaxDepth)

type group struct {
	node    *catalog.Node
	parent  *group
	members []*catalog.Node // sorted by name
	err     error           // why the members are unknown
	failed  bool            // err may pass
	groups  []*group

	attributes []hdf5.Attribute
	variables  []*variable
	scope
}

// explore reads the tree under dir, a level at a time.
func (p *planner) explore(ctx context.Context, dir *catalog.Node) (*group, error) {
	members, err := view.Members(ctx, p.env.Catalog, dir)
	if err != nil {
		return nil, err
	}
	root := &group{node: dir, members: members}
	groupsLeft, membersLeft := MaxGroups, MaxNested
	for level, depth := []*group{root}, 0; len(level) > 0; depth++ {
		if depth == MaxDepth {
			groupsLeft = 0
		}
		level = p.subGroups(level, &groupsLeft)
		p.readMembers(ctx, level, &membersLeft)
		if i := slices.IndexFunc(level, func(g *group) bool { return g.failed }); i >= 0 {
			return nil, level[i].err
		}
		level = slices.DeleteFunc(level, func(g *group) bool {
			if g.err != nil {
				p.omitted.Node(g.node, g.err)
			} else {
				g.parent.groups = append(g.parent.groups, g)
			}
			return g.err != nil
		})
	}
	return root, nil
}

// inputs returns the members of every group that explore takes.
func inputs(ctx context.Context, c *catalog.Catalog, dir *catalog.Node) (nodes []*catalog.Node, err error) {
	root, err := (&planner{env: view.Env{Catalog: c}}).explore(ctx, dir)
	if err != nil {
		return nil, err
	}
	for queue := []*group{root}; len(queue) > 0; queue = append(queue[1:], queue[0].groups...) {
		nodes = append(nodes, queue[0].members...)
	}
	return nodes, ctx.Err()
}

func (p *planner) subGroups(parents []*group, left *int) (subs []*group) {
	for _, parent := range parents {
		for _, n := range parent.members {
			if n.IsArray {
				continue
			}
			if err := checkMemberName(n.Name()); err != nil {
				p.omitted.Node(n, err)
			} else if *left == 0 {
				p.omitted.Node(n, errTreeTooLarge)
			} else {
				*left--
				subs = append(subs, &group{node: n, parent: parent})
			}
		}
	}
	return subs
}

// readMembers sets each group's members or err. Entries are counted first,
// because a listing costs far less than the metadata of all that it names.
func (p *planner) readMembers(ctx context.Context, groups []*group, left *int) {
	counts := make([]int, len(groups))
	concurrently(len(groups), func(i int) {
		// A store that cannot be listed is charged for its members below.
		entries, _ := p.env.Catalog.Store().List(ctx, groups[i].node.Path)
		for _, e := range entries {
			if e.IsDir {
				counts[i]++
			}
		}
	})
	charge := func(g *group, n int) {
		if n > *left {
			g.err = errTreeTooLarge
		} else {
			*left -= n
		}
	}
	for i, g := range groups {
		charge(g, counts[i])
	}
	concurrently(len(groups), func(i int) {
		if g := groups[i]; g.err == nil {
			g.members, g.err = view.Members(ctx, p.env.Catalog, g.node)
			g.failed = g.err != nil && !p.env.Catalog.IsPermanent(ctx, g.err) &&
				!errors.Is(g.err, store.ErrNoListing) && !errors.Is(g.err, store.ErrNotFound)
		}
	})
	for i, g := range groups {
		charge(g, max(len(g.members)-counts[i], 0))
	}
}

func concurrently(n int, do func(i int)) {
	var workers errgroup.Group
	workers.SetLimit(explorers)
	for i := range n {
		workers.Go(func() error { do(i); return nil })
	}
	_ = workers.Wait()
}

// member returns the array or sub-group that has a name, or nil.
func (g *group) member(name string) *catalog.Node {
	i, found := slices.BinarySearchFunc(g.members, name, func(n *catalog.Node, name string) int {
		return strings.Compare(n.Name(), name)
	})
	if !found {
		return nil
	}
	return g.members[i]
}

// checkName refuses a name that netCDF-C could list but then not find or print.
func checkName(name string) error {
	switch {
	case len(name) > MaxName:
		return fmt.Errorf("the name is longer than %d bytes", MaxName)
	case name == "", name[0] == ' ', strings.ContainsFunc(name, unicode.IsControl):
		return errors.New("netCDF names are not empty, do not start with a space, and hold no control character")
	case !utf8.ValidString(name), !norm.NFC.IsNormalString(name):
		return errors.New("netCDF names are Unicode in normal form C")
	}
	return nil
}

// checkMemberName is checkName for what becomes an HDF5 link.
func checkMemberName(name string) error {
	if name == "." || strings.Contains(name, "/") || strings.Contains(name, nonCoordinate) {
		return errors.New("the name is reserved in netCDF")
	}
	return checkName(name)
}
