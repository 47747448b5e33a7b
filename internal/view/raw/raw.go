// Package raw is NAME.raw: an array's elements in C order, little-endian.
package raw

import (
	"context"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/view"
)

// Kind is NAME.raw.
var Kind = view.Kind{
	Name:     "raw",
	Writable: true,
	Applies:  view.HasElements,
	Build: func(_ context.Context, _ view.Env, n *catalog.Node) (view.File, error) {
		return view.NewPlain(nil, n), nil
	},
}
