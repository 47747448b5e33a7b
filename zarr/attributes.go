package zarr

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/errkind"
	"github.com/zarrfs/zarrfs/internal/metadata"
)

// SetAttributes gives some attributes the values that encoding/json makes of them, and
// removes others. The rest stay as they are stored, whoever has changed them meanwhile.
// It returns the array as it is afterwards. The change is durable by then.
func (a *Array) SetAttributes(ctx context.Context, values map[string]any, remove ...string) (*Array, error) {
	return a.edit(ctx, assignment(values, remove))
}

// SetDimensionNames names each axis, or with none unnames all. "" leaves one unnamed, which
// needs format 3. It returns the array as it is afterwards.
func (a *Array) SetDimensionNames(ctx context.Context, names ...string) (*Array, error) {
	return a.edit(ctx, func(*catalog.Node) (metadata.Edit, error) { return metadata.Rename(names), nil })
}

func (a *Array) edit(ctx context.Context, editOf func(*catalog.Node) (metadata.Edit, error)) (*Array, error) {
	edited := &Array{store: a.store}
	err := a.store.change(ctx, func() (err error) {
		if _, err := a.version.Look(ctx); err != nil {
			return fmt.Errorf("array %q: %w", a.Path(), err)
		}
		edited.node, err = a.store.inner().Catalog().Edit(ctx, a.Path(), func(n *catalog.Node) (metadata.Edit, error) {
			if n.Array == nil || !n.Array.SameLayout(a.node.Array) {
				return metadata.Edit{}, fmt.Errorf("array %q: %w", a.Path(), arrays.ErrStale)
			}
			return editOf(n)
		})
		switch {
		case err != nil:
		case edited.node.Array == nil:
			err = fmt.Errorf("array %q: %w", a.Path(), arrays.ErrStale)
		default:
			edited.version, err = a.store.inner().Get(ctx, edited.node)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return edited, nil
}

// SetAttributes is that of Array. A plain directory that gains one becomes a group.
func (g *Group) SetAttributes(ctx context.Context, values map[string]any, remove ...string) (*Group, error) {
	edited, assign := &Group{store: g.store}, assignment(values, remove)
	err := g.store.change(ctx, func() (err error) {
		edited.node, err = g.store.inner().Catalog().Edit(ctx, g.Path(), func(n *catalog.Node) (metadata.Edit, error) {
			if n.IsArray {
				return metadata.Edit{}, fmt.Errorf("group %q: %w: it has become an array", g.Path(), ErrNotFound)
			}
			return assign(n)
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	return edited, nil
}

func assignment(values map[string]any, remove []string) func(*catalog.Node) (metadata.Edit, error) {
	var set metadata.Attributes
	text, err := json.Marshal(values)
	if err == nil && values != nil {
		set, err = metadata.ParseTyped(text)
	}
	return func(n *catalog.Node) (metadata.Edit, error) {
		if err != nil {
			return metadata.Edit{}, errkind.With(ErrInvalid, fmt.Errorf("the attributes of %q: %w", n.Path, err))
		}
		return metadata.Assign(n.Attributes, set, remove...), nil
	}
}
