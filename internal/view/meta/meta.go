// Package meta is NAME.json and group.json: metadata as strict JSON.
package meta

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/meaning"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/view"
)

// maxIndented is the longest document that is indented. Indentation multiplies
// the size of a deeply nested one by its depth.
const maxIndented = 256 << 10

// Array is NAME.json. An array that cannot be read has one too, which says why.
var Array = view.Kind{
	Name:    "json",
	Applies: func(n *catalog.Node) bool { return n.IsArray },
	Build: func(_ context.Context, _ view.Env, n *catalog.Node) (view.File, error) {
		return document(n, meaning.Summary(n))
	},
}

// Group returns group.json: the group's attributes as they are stored, and what
// its other views leave out, if anything, unless to find out would fetch a remote tree.
func Group(others ...view.Kind) view.Kind {
	build := func(ctx context.Context, env view.Env, n *catalog.Node) (view.File, error) {
		attributes, err := meaning.StoredAttributes(n)
		if err != nil {
			return nil, err
		}
		if _, only := onlyMembers(ctx, env.Catalog, n); only {
			return document(n, meaning.WithoutNCZarr(attributes))
		}
		omitted, err := view.Omitted(ctx, env, n, others)
		if err != nil {
			return nil, err
		}
		if len(omitted) > 0 {
			attributes = slices.DeleteFunc(slices.Clone(attributes), func(a metadata.Attribute) bool { return a.Name == view.OmittedAttribute })
			attributes = append(attributes, metadata.Attribute{Name: view.OmittedAttribute, Value: omitted})
		}
		return document(n, meaning.WithoutNCZarr(attributes))
	}
	return view.Kind{Name: "json", OfGroup: true, Applies: view.Always, Build: build, Inputs: inputs}
}

// onlyMembers reports whether a group's file must look no further than its members.
func onlyMembers(ctx context.Context, c view.Catalog, n *catalog.Node) (members []*catalog.Node, only bool) {
	if c.IsDistant() {
		members, _ = c.Children(ctx, n.Path) // Exploring meets the error again.
	}
	return members, view.IsDistantTree(c, members)
}

// inputs has none for a directory that cannot be listed, whose attributes are still known.
func inputs(ctx context.Context, c *catalog.Catalog, n *catalog.Node) ([]*catalog.Node, error) {
	if members, only := onlyMembers(ctx, c, n); only {
		return members, nil
	}
	nodes, err := view.TreeInputs(ctx, c, n)
	if view.MayPass(ctx, c, err) {
		return nil, err
	}
	return nodes, nil
}

func document(n *catalog.Node, value any) (view.File, error) {
	var compact, indented bytes.Buffer
	encoder := json.NewEncoder(&compact)
	encoder.SetEscapeHTML(false) // or "<f4" would be unreadable
	if err := encoder.Encode(value); err != nil {
		return nil, fmt.Errorf("metadata of %q: %w", n.Path, err)
	}
	if compact.Len() > maxIndented {
		return view.Bytes(compact.Bytes()), nil
	}
	err := json.Indent(&indented, compact.Bytes(), "", "  ")
	return view.Bytes(indented.Bytes()), err
}
