// Package meta is NAME.json and group.json: metadata as strict JSON.
package meta

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"

	"github.com/zarrfs/zarrfs/internal/catalog"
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
		return document(n, n.Summary)
	},
}

// Group is group.json, the group's attributes.
var Group = view.Kind{
	Name:    "json",
	OfGroup: true,
	Applies: view.Always,
	Build: func(_ context.Context, _ view.Env, n *catalog.Node) (view.File, error) {
		attributes, err := view.GroupAttributes(n)
		if err != nil {
			return nil, err
		}
		return document(n, attributes)
	},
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
