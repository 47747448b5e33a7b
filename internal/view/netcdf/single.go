package netcdf

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/meaning"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/view"
)

// maxCompanions is the most names that are looked up for one array's file.
const maxCompanions = 256

func hasOwnFile(n *catalog.Node) bool {
	if n.Array == nil || checkMemberName(n.Name()) != nil {
		return false
	}
	_, isNumber := numberType(n.Array.Type)
	return isNumber || slices.Contains([]dtype.Kind{dtype.Text, dtype.Bytes, dtype.Unicode}, n.Array.Type.Kind)
}

// single is an array's group, cut down to the array and its companions. Finding them takes no listing.
type single struct {
	view.Group
	inputs  []*catalog.Node
	omitted error
}

func gather(ctx context.Context, c meaning.Store, n *catalog.Node) (*single, error) {
	if n.Path == "" {
		return &single{Group: view.Group{Node: n, Members: []*catalog.Node{n}}}, nil
	}
	s, dir := new(single), metadata.Parent(n.Path)
	var err error
	if s.Node, err = c.Lookup(ctx, dir); errors.Is(err, store.ErrNotFound) {
		s.Node = &catalog.Node{Path: dir}
	} else if err != nil {
		return nil, err
	}
	byName := map[string]*catalog.Node{n.Name(): n} // nil: no such array
	for queue := []*catalog.Node{n}; len(queue) > 0; queue = queue[1:] {
		if queue[0].Array == nil {
			continue
		}
		a, err := meaning.Describe(ctx, c, queue[0])
		if err != nil {
			return nil, err
		}
		s.inputs = append(s.inputs, a.Inputs...)
		for _, name := range a.Companions() {
			if _, seen := byName[name]; seen || checkMemberName(name) != nil || name == ".." {
				continue
			} else if len(byName) > maxCompanions {
				s.omitted = errors.New("some of its coordinates: it names too many")
				break
			}
			found, err := c.Lookup(ctx, store.Join(dir, name))
			if err != nil && !errors.Is(err, store.ErrNotFound) {
				return nil, err
			}
			if byName[name] = nil; err == nil && found.IsArray {
				byName[name], queue, s.inputs = found, append(queue, found), append(s.inputs, found)
			}
		}
	}
	s.Members = slices.DeleteFunc(slices.Collect(maps.Values(byName)), func(n *catalog.Node) bool { return n == nil })
	slices.SortFunc(s.Members, func(a, b *catalog.Node) int { return strings.Compare(a.Name(), b.Name()) })
	return s, nil
}

func singleInputs(ctx context.Context, c *catalog.Catalog, n *catalog.Node) ([]*catalog.Node, error) {
	s, err := gather(ctx, c, n)
	if err != nil {
		return nil, err
	}
	return s.inputs, nil
}

func (f format) buildSingle(ctx context.Context, env view.Env, n *catalog.Node) (view.File, error) {
	s, err := gather(ctx, env.Catalog, n)
	if err != nil {
		return nil, err
	}
	p := f.newPlanner(env, env.Catalog)
	if s.omitted != nil {
		p.omitted.Node(n, s.omitted)
	}
	root, err := p.planFile(ctx, &s.Group)
	if err != nil {
		return nil, err
	}
	omitted := p.omitted.String()
	if omitted != "" {
		const maxLogged = 2000
		env.Log.Warn("left out of a view", "file", store.Join(metadata.Parent(n.Path), n.Name()+"."+f.extension),
			"what", omitted[:min(len(omitted), maxLogged)])
	}
	return p.encode(root, omitted), nil
}
