package netcdf

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/meaning"
	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/hdf5"
)

// Times are read to choose their unit, and stay in memory. These limits are for
// a whole file.
const (
	MaxTimes      = 1 << 22
	MaxTimeChunks = 4096
)

type group struct {
	*view.Group
	parent *group
	groups []*group

	attributes []hdf5.Attribute
	variables  []*variable
	scope
}

// plan returns a group and those below it.
func (p *planner) plan(ctx context.Context, dir *view.Group, parent *group) *group {
	g := &group{Group: dir, parent: parent}
	described, err := meaning.DescribeGroup(ctx, p.nodes, dir.Node)
	p.failure = cmp.Or(p.failure, err)
	p.omitted.Node(dir.Node, described.Ignored...)
	g.attributes = p.convertAttributes(dir.Node, described.Attributes)

	arrays := p.describe(ctx, dir)
	times := p.recount(ctx, arrays)
	for _, a := range arrays {
		t, recounted := times[a]
		var err error
		if !recounted && a.NeedsRecount() {
			t, err = a.AsStored()
		}
		var v *variable
		if err == nil {
			v, err = p.newVariable(ctx, cmp.Or(t.Array, a), t.Counts)
		}
		if err != nil {
			p.omit(ctx, a.Node, err)
		} else {
			g.variables = append(g.variables, v)
		}
	}
	p.assignDimensions(g)
	p.addPlaces(g)
	for _, sub := range dir.Groups {
		if err := cmp.Or(checkMemberName(sub.Node.Name()), sub.Err); err != nil {
			p.omitted.Node(sub.Node, err)
		} else {
			g.groups = append(g.groups, p.plan(ctx, sub, g))
		}
	}
	return g
}

// omit fails the whole file if the reason may pass.
func (p *planner) omit(ctx context.Context, n *catalog.Node, why error) {
	p.omitted.Node(n, why)
	if _, unfetched := errors.AsType[view.FetchError](why); unfetched && !p.env.Catalog.IsPermanent(ctx, why) {
		p.failure = why
	}
}

// describe returns the arrays of a group that may become variables.
func (p *planner) describe(ctx context.Context, dir *view.Group) (arrays []*meaning.Array) {
	for _, n := range dir.Members {
		if !n.IsArray {
			continue
		}
		if err := cmp.Or(n.Err, checkMemberName(n.Name())); err != nil {
			p.omitted.Node(n, err)
		} else if a, err := meaning.Describe(ctx, p.nodes, n); err != nil {
			p.failure = err
		} else if a.Err != nil {
			p.omitted.Node(n, a.Err) // or readers would take packed numbers for the values
		} else {
			arrays = append(arrays, a)
		}
	}
	return arrays
}

// recount gives times a unit that readers know. Coordinates come first, so that
// other arrays do not use up the budget.
func (p *planner) recount(ctx context.Context, arrays []*meaning.Array) map[*meaning.Array]meaning.Times {
	byName, isBounds := map[string]*meaning.Array{}, map[string]bool{}
	for _, a := range arrays {
		byName[a.Node.Name()] = a
		if a.NeedsRecount() && a.Bounds() != a.Node.Name() {
			isBounds[a.Bounds()] = true
		}
	}
	recount := meaning.Recount
	if p.isTiled { // ncrcat rounds all times to the unit of its first file.
		recount = meaning.RecountAlike
	}
	recounted := map[*meaning.Array]meaning.Times{}
	for _, coordinates := range []bool{true, false} {
		for _, a := range arrays {
			if !a.NeedsRecount() || isBounds[a.Node.Name()] || a.IsCoordinate() != coordinates {
				continue
			}
			family := []*meaning.Array{a}
			if bounds := byName[a.Bounds()]; bounds != nil && bounds != a {
				family = append(family, bounds)
			}
			if last := family[len(family)-1]; recounted[last].Array != nil {
				continue // Bounds that two arrays share can have only one unit.
			}
			times, err := recount(ctx, view.Fetcher{Source: p.env.Source}, &p.times, family...)
			for i, t := range times {
				recounted[family[i]], p.timeUnits = t, append(p.timeUnits, t.Unit)
			}
			// Other times are no worse for keeping their unit, or are left out below.
			_, unfetched := errors.AsType[view.FetchError](err)
			if stored, _ := a.AsStored(); unfetched || err != nil && stored.IsFine {
				p.omit(ctx, a.Node, fmt.Errorf("its times keep their stored unit: %w", err))
			}
		}
	}
	return recounted
}
