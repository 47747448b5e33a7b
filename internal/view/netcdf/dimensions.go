package netcdf

import (
	"fmt"
	"slices"

	"github.com/zarrfs/zarrfs/internal/meaning"
	"github.com/zarrfs/zarrfs/internal/view/hdf5"
)

type dimension struct {
	name       string
	length     int64
	id         int32
	ramp       ramp
	coordinate *variable // or nil
	address    hdf5.Address

	// These are set only in a tiled file.
	isTime  bool
	isInner bool // some variable has another before it
}

// axis is what a variable asks of a dimension. Equal axes in a group share one.
type axis struct {
	name   string
	length int64
	// An invented name yields to every name in the store.
	invented bool
	ramp     ramp
	home     meaning.Home
}

// scope holds a group's dimensions. Readers find a dimension by its name alone,
// in the nearest group that has it, so a name has one meaning in a group.
type scope struct {
	dimensions []*dimension          // those that the group defines
	byName     map[string]*dimension // those and the ones that it inherits
	byAxis     map[axis]*dimension
	defines    map[string]bool // names that the store says are not inherited
}

// assignDimensions gives a contested name to its coordinate variable, or else
// to the first variable that uses it.
func (p *planner) assignDimensions(g *group) {
	g.byName, g.byAxis = map[string]*dimension{}, map[axis]*dimension{}
	g.settleHomes()
	g.shareRamps()
	for _, v := range g.variables {
		if len(v.axes) > 0 && !v.axes[0].invented && v.axes[0].name == v.name && v.axes[0].home == 0 {
			if d := p.bind(g, v.axes[0], v.axes[0].name); len(v.axes) == 1 {
				d.coordinate = v
			}
		}
	}
	for _, v := range g.variables {
		for _, a := range v.axes {
			if !a.invented && a.home == 0 && g.byName[a.name] == nil && g.canName(a.name) {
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
				p.omitted.Node(v.array.Node, fmt.Errorf("dimension name %.300q is taken or not allowed; it is shown as %q", a.name, d.name))
			}
			v.dimensions = append(v.dimensions, d)
		}
	}
}

// settleHomes notes the names that the group defines for itself. An axis keeps a
// home only if it is an outer group's and has such a name, and so needs another.
func (g *group) settleHomes() {
	g.defines = map[string]bool{}
	for _, v := range g.variables {
		for _, a := range v.axes {
			g.defines[a.name] = g.defines[a.name] || a.home == meaning.OwnGroup
		}
	}
	for _, v := range g.variables {
		for i, a := range v.axes {
			if a.home == meaning.OwnGroup || !g.defines[a.name] {
				v.axes[i].home = 0
			}
		}
	}
}

// canName reports whether a dimension's scale could be linked under a name. A
// variable can step aside, but a sub-group cannot.
func (g *group) canName(name string) bool {
	n := g.Member(name)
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
	for i := 1; g.byName[name] != nil || g.Member(name) != nil; i++ {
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
	// A formula places the arrays of one group only.
	if d == nil || d.length != a.length || g.Member(name) != nil || g.defines[name] || d.ramp != (ramp{}) || a.ramp != (ramp{}) {
		d = &dimension{name: name, length: a.length, id: p.dimensions, ramp: a.ramp}
		p.dimensions++
		g.dimensions = append(g.dimensions, d)
	}
	g.byName[name], g.byAxis[a] = d, d
	return d
}

// axesOf names an array's axes. Unnamed ones are shared by length, but never
// within a variable, because xarray cannot index a repeated dimension.
func axesOf(a *meaning.Array) []axis {
	axes, repeats := make([]axis, len(a.Dimensions)), map[int64]int{}
	for i, d := range a.Dimensions {
		axes[i] = axis{name: d.Name, length: d.Length, ramp: rampOf(a, i), home: d.Home}
		if d.Name != "" {
			continue
		}
		axes[i].name, axes[i].invented = fmt.Sprintf("dim_%d", d.Length), true
		if repeats[d.Length]++; repeats[d.Length] > 1 {
			axes[i].name += fmt.Sprintf("_%d", repeats[d.Length])
		}
	}
	return axes
}

// shareRamps gives an axis that has no positions those of the first that has its
// name and length. To xarray they are one dimension.
func (g *group) shareRamps() {
	first := map[axis]ramp{}
	bare := func(a axis) axis { return axis{name: a.name, length: a.length} }
	for _, v := range slices.Backward(g.variables) {
		for _, a := range v.axes {
			if a.ramp != (ramp{}) && !a.invented {
				first[bare(a)] = a.ramp
			}
		}
	}
	for _, v := range g.variables {
		for i, a := range v.axes {
			if a.ramp == (ramp{}) && !a.invented {
				v.axes[i].ramp = first[bare(a)]
			}
		}
	}
}
