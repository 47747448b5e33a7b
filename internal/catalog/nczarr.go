package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/zarrfs/zarrfs/internal/metadata"
)

// netCDF-C opens nothing in a store whose records name a member or a dimension that is not
// there. So a dimension is defined before a listed array refers to it, a node is listed after
// it is stored, and it is taken off the list before it is removed.

// scope is the groups with NCZarr records around a node, from the top one to its parent.
// It is empty in any other store.
type scope []recordedGroup

type recordedGroup struct {
	path string
	metadata.Record
}

// scopeOf includes the groups that are yet to be made.
func (c *Catalog) scopeOf(ctx context.Context, path string) (s scope, _ error) {
	var missing []string
	for _, group := range slices.Backward(ancestors(path)) {
		d, err := c.describe(ctx, group, 0)
		if err != nil {
			return nil, err
		}
		if len(d) == 0 && len(s) == 0 {
			missing = append(missing, group)
			continue
		}
		r, ok := d.texts().Record()
		if !ok {
			break
		}
		if s = slices.Insert(s, 0, recordedGroup{group, r}); r.IsTop() {
			break
		}
	}
	for _, group := range slices.Backward(missing) {
		if len(s) > 0 {
			s = append(s, recordedGroup{group, metadata.Texts{}.AddRecord(s[0].NCZarr)})
		}
	}
	return s, nil
}

// home returns the group that a reference leads to. If the store was opened below its
// top, where its groups lie in netCDF-C's paths is unknown.
func (s scope) home(r metadata.Reference) (recordedGroup, bool) {
	for _, g := range slices.Backward(s) {
		inside := relative(s[0].path, g.path)
		_, defines := g.Dimension(r.Name)
		if s[0].IsTop() && r.Group == inside || !s[0].IsTop() && defines && r.Group != "" && strings.HasSuffix(r.Group, inside) {
			return g, true
		}
	}
	return recordedGroup{}, false
}

// refer returns the nearest dimension of each name, or else a new one in the node's group.
// An axis keeps the reference that it has if its name stays.
func (c *Catalog) refer(ctx context.Context, s scope, path string, names []string, shape []int64, old []metadata.Reference) ([]metadata.Reference, error) {
	references := make([]metadata.Reference, len(names))
	for i, name := range names {
		if len(old) == len(names) && old[i].Name == name {
			references[i] = old[i]
			continue
		}
		if len(s) == 0 || !s[0].IsTop() {
			return nil, SpecError{fmt.Errorf("%q: dimension_names can change only in a store that is opened at netCDF-C's top group", path)}
		}
		if first := slices.Index(names, name); name == "" || strings.Contains(name, "/") || shape[first] != shape[i] {
			return nil, SpecError{fmt.Errorf("%q: dimension_names: netCDF-C cannot call axis %d %q", path, i, name)}
		}
		references[i] = metadata.Reference{Group: relative(s[0].path, metadata.Parent(path)), Name: name}
		for _, g := range slices.Backward(s) {
			size, defined := g.Dimension(name)
			if !defined {
				continue
			}
			references[i].Group = relative(s[0].path, g.path)
			if size == shape[i] {
				break
			}
			if other, err := c.differs(ctx, g.path, path, references[i], func(n int64) bool { return n != shape[i] }); err != nil || other != "" {
				return nil, cmp.Or(err, error(SpecError{fmt.Errorf("%q: dimension_names: %q has the length %d here, but another in %q", path, name, shape[i], other)}))
			}
			break
		}
	}
	return references, nil
}

// differs returns an array under a group, other than that at path, whose length along a
// dimension passes a test.
func (c *Catalog) differs(ctx context.Context, group, path string, r metadata.Reference, test func(length int64) bool) (other string, _ error) {
	found := errors.New("found")
	err := c.Walk(c.Fresh(ctx), group, func(n *Node) error {
		if n.Array == nil || n.Path == path {
			return nil
		}
		d, err := c.describe(ctx, n.Path, 0)
		for i, own := range d.texts().References() {
			if own == r && i < len(n.Array.Shape) && test(n.Array.Shape[i]) {
				other = n.Path
				return found
			}
		}
		return err
	})
	if errors.Is(err, found) {
		return other, nil
	}
	return "", err
}

// adopt gives a new array its record, if netCDF-C is to find it.
func (c *Catalog) adopt(ctx context.Context, path string, texts metadata.Texts, a *metadata.Array) error {
	if a.Format != 2 {
		return nil
	}
	s, err := c.scopeOf(ctx, path)
	if err != nil || len(s) == 0 {
		return err
	}
	if !a.SuitsNCZarr() || !s[0].IsTop() {
		c.warnOnce(path, "netCDF-C will not see the new array: it cannot read its type or shape, or the store was not opened at its top")
		return nil
	}
	names := a.DimensionNames
	if names == nil {
		names = ownDimensions(path, len(a.Shape))
	}
	references, err := c.refer(ctx, s, path, names, a.Shape, nil)
	if err == nil {
		texts.AddRecord(s[len(s)-1].NCZarr).SetReferences(references)
	}
	return err
}

// renameDimensions has an array's record follow its new names, if it has both.
func (c *Catalog) renameDimensions(ctx context.Context, path string, texts metadata.Texts, a *metadata.Array, names []string) error {
	old := texts.References()
	if names == nil || len(old) != len(names) || len(old) == 0 {
		return nil
	}
	s, err := c.scopeOf(ctx, path)
	if err != nil {
		return err
	}
	references, err := c.refer(ctx, s, path, names, a.Shape, old)
	if err != nil {
		return err
	}
	r, _ := texts.Record()
	r.SetReferences(references)
	return c.define(ctx, s, references, a.Shape)
}

// define makes each dimension as long as an array, unless another is longer.
// So a size never goes back because a slow writer has come last.
func (c *Catalog) define(ctx context.Context, s scope, references []metadata.Reference, shape []int64) error {
	for i, reference := range references {
		g, ok := s.home(reference)
		if !ok {
			continue
		}
		seen, defined := g.Dimension(reference.Name)
		if defined && seen == shape[i] && g.path == s[len(s)-1].path {
			continue // enlist sees to that group's copies.
		}
		if defined && seen > shape[i] {
			// The array itself counts too, since it may have grown again.
			if longer, err := c.differs(ctx, g.path, "", reference, func(n int64) bool { return n > shape[i] }); err != nil {
				return err
			} else if longer != "" {
				continue
			}
		}
		if err := c.editRecord(ctx, g.path, func(r metadata.Record) {
			if size, defined := r.Dimension(reference.Name); !defined || size < shape[i] || size == seen {
				r.SetDimension(reference.Name, shape[i])
			}
		}); err != nil {
			return err
		}
	}
	return nil
}

// enlist makes the records above a node say what it is now.
func (c *Catalog) enlist(ctx context.Context, path string) error {
	s, err := c.scopeOf(ctx, path)
	if err != nil || len(s) == 0 {
		return err
	}
	var m metadata.Metadata
	var references []metadata.Reference
	var recorded bool
	changed, err := c.rewrite(ctx, path, func(texts metadata.Texts, found metadata.Metadata) error {
		if _, recorded = texts.Record(); !recorded && found.IsGroup && found.Err == nil && len(found.Attributes) == 0 {
			recorded = c.isChildless(ctx, path)
			if recorded {
				texts.AddRecord(s[len(s)-1].NCZarr)
			}
		}
		m, references = found, texts.References()
		return nil
	})
	if changed && err == nil {
		err = c.consolidate(ctx, path)
	}
	if err != nil || !recorded || m.Err != nil {
		return err
	}
	if m.IsArray && len(references) == len(m.Array.Shape) {
		if err := c.define(ctx, s, references, m.Array.Shape); err != nil {
			return err
		}
	}
	err = c.editRecord(ctx, metadata.Parent(path), func(r metadata.Record) { r.SetMember(baseName(path), m.IsArray, true) })
	if err != nil {
		return err
	}
	// It may have been deleted meanwhile.
	if d, err := c.describe(ctx, path, 0); err != nil || len(d) > 0 {
		return err
	}
	_, err = c.delist(ctx, path)
	return err
}

// isChildless tells a new group from one that another program has filled, whose members a
// record would hide.
func (c *Catalog) isChildless(ctx context.Context, path string) bool {
	format, err := c.formatBelow(ctx, path)
	return err == nil && format == 0
}

// delist takes a node off its group's lists, and reports whether the group has any.
func (c *Catalog) delist(ctx context.Context, path string) (hasLists bool, err error) {
	if path == "" {
		return false, nil
	}
	err = c.editRecord(ctx, metadata.Parent(path), func(r metadata.Record) {
		hasLists = true
		r.SetMember(baseName(path), true, false)
		r.SetMember(baseName(path), false, false)
	})
	return hasLists, err
}

// editRecord changes a group's record, if it has one. Like edit, it mends the copies of that
// even if it has changed nothing.
func (c *Catalog) editRecord(ctx context.Context, group string, change func(metadata.Record)) error {
	var recorded bool
	_, err := c.rewrite(ctx, group, func(texts metadata.Texts, m metadata.Metadata) error {
		r, ok := texts.Record()
		if recorded = ok && m.IsGroup && m.Err == nil; recorded {
			change(r)
		}
		return nil
	})
	if err != nil || !recorded {
		return err
	}
	// The record must be durable before the change that it prepares for.
	return errors.Join(c.consolidate(ctx, group), c.store.Sync(ctx))
}
