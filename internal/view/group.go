package view

import (
	"context"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/zarr"
)

// Always is the Applies of a file that every directory has.
func Always(*catalog.Node) bool { return true }

// Members returns the nodes in a directory, sorted by name. A store that is one
// array is shown as a directory that holds just it.
func Members(ctx context.Context, env Env, dir *catalog.Node) ([]*catalog.Node, error) {
	if dir.IsArray {
		return []*catalog.Node{dir}, nil
	}
	return env.Catalog.Children(ctx, dir.Path)
}

// GroupAttributes returns a directory's attributes. The one that stands for a
// store that is one array has none.
func GroupAttributes(dir *catalog.Node) zarr.Attributes {
	if dir.IsArray {
		return nil
	}
	return dir.Attributes
}
