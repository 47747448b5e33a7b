package netcdf

import (
	"context"
	"errors"
	"fmt"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/hdf5"
)

const arrayDimensions = "_ARRAY_DIMENSIONS"

type dimension struct {
	name       string
	length     int64
	id         int32
	coordinate *variable // or nil
	address    hdf5.Address
}

// axis is what a variable asks of a dimension. Equal axes in a group share one.
type axis struct {
	name   string
	length int64
	// An invented name yields to every name in the store.
	invented bool
}

// scope holds a group's dimensions. Readers find a dimension by its name alone,
// in the nearest group that has it, so a name has one meaning in a group.
type scope struct {
	dimensions []*dimension          // those that the group defines
	byName     map[string]*dimension // those and the ones that it inherits
	byAxis     map[axis]*dimension
}

// plan fills in a group and those below it.
func (p *planner) plan(ctx context.Context, g *group) {
	attributes, err := view.GroupAttributes(g.node)
	if err != nil {
		p.omitted.Node(g.node, err)
	}
	g.attributes = p.convertAttributes(g.node, withoutBookkeeping(attributes), convertPlain)
	for _, n := range g.members {
		if !n.IsArray {
			continue
		}
		if v, err := p.newVariable(ctx, n); err != nil {
			p.omitted.Node(n, err)
			if _, unfetched := errors.AsType[view.FetchError](err); unfetched && !p.env.Catalog.IsPermanent(ctx, err) {
				p.failure = err
			}
		} else {
			g.variables = append(g.variables, v)
		}
	}
	p.assignDimensions(g)
	for _, sub := range g.groups {
		p.plan(ctx, sub)
	}
}

// assignDimensions gives a contested name to its coordinate variable, or else
// to the first variable that uses it.
func (p *planner) assignDimensions(g *group) {
	g.byName, g.byAxis = map[string]*dimension{}, map[axis]*dimension{}
	for _, v := range g.variables {
		if len(v.axes) > 0 && !v.axes[0].invented && v.axes[0].name == v.node.Name() {
			if d := p.bind(g, v.axes[0], v.axes[0].name); len(v.axes) == 1 {
				d.coordinate = v
			}
		}
	}
	for _, v := range g.variables {
		for _, a := range v.axes {
			if !a.invented && g.byName[a.name] == nil && g.canName(a.name) {
				p.bind(g, a, a.name)
			}
		}
	}
	for _, v := range g.variables {
		for _, a := range v.axes {
			d := g.byAxis[a]
			if d == nil {
				d = p.bind(g, a, g.freeName(a))
			}
			if !a.invented && d.name != a.name {
				p.omitted.Node(v.node, fmt.Errorf("dimension name %.300q is taken or not allowed; it is shown as %q", a.name, d.name))
			}
			v.dimensions = append(v.dimensions, d)
		}
	}
}

// canName reports whether a dimension's scale could be linked under a name. A
// variable can step aside, but a sub-group cannot.
func (g *group) canName(name string) bool {
	n := g.member(name)
	return checkMemberName(name) == nil && (n == nil || n.IsArray)
}

// freeName returns a name for an axis that nothing in the group has.
func (g *group) freeName(a axis) string {
	base := a.name
	if !a.invented {
		const roomForSuffix = 32
		if checkMemberName(base) != nil || len(base) > MaxName-roomForSuffix {
			base = "dim"
		}
		base = fmt.Sprintf("%s_%d", base, a.length)
	}
	name := base
	for i := 1; g.byName[name] != nil || g.member(name) != nil; i++ {
		// Counting from the number of names keeps a run of collisions short.
		name = fmt.Sprintf("%s_%d", base, len(g.byName)+i)
	}
	return name
}

// bind makes name the group's dimension for an axis. It is the enclosing
// group's if the lengths agree, so that a coordinate there applies here.
func (p *planner) bind(g *group, a axis, name string) *dimension {
	var d *dimension
	for outer := g.parent; outer != nil && d == nil; outer = outer.parent {
		d = outer.byName[name]
	}
	if d == nil || d.length != a.length || g.member(name) != nil {
		d = &dimension{name: name, length: a.length, id: p.dimensions}
		p.dimensions++
		g.dimensions = append(g.dimensions, d)
	}
	g.byName[name], g.byAxis[a] = d, d
	return d
}

// dimensionNames falls back on v2's attribute, which is all that some stores
// converted to v3 have.
func dimensionNames(n *catalog.Node) (names []string) {
	if n.Array.DimensionNames != nil {
		return n.Array.DimensionNames
	}
	value, _ := n.Attributes.Get(arrayDimensions)
	for _, item := range asList(value) {
		name, _ := item.(string)
		names = append(names, name)
	}
	return names
}

// axesOf names an array's axes. Unnamed ones are shared by length, but never
// within a variable, because xarray cannot index a repeated dimension.
func axesOf(shape []int64, names []string) []axis {
	axes, repeats := make([]axis, len(shape)), map[int64]int{}
	for i, length := range shape {
		if len(names) == len(shape) && names[i] != "" {
			axes[i] = axis{name: names[i], length: length}
			continue
		}
		axes[i] = axis{name: fmt.Sprintf("dim_%d", length), length: length, invented: true}
		if repeats[length]++; repeats[length] > 1 {
			axes[i].name += fmt.Sprintf("_%d", repeats[length])
		}
	}
	return axes
}
