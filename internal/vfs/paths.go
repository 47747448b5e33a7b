package vfs

import (
	"context"
	"errors"
	"io/fs"
	"strings"
	"time"

	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/selection"
	"github.com/zarrfs/zarrfs/internal/view/raw"
)

// These are for users that have no kernel to walk their paths.

// openTries is how often a file may change between its lookup and its open.
const openTries = 8

// Find returns the Node at a path of the form that io/fs takes.
func (f *FS) Find(ctx context.Context, path string) (node Node, err error) {
	if !fs.ValidPath(path) {
		return nil, fs.ErrInvalid
	}
	if node = f.Root(); path == "." {
		return node, nil
	}
	for name := range strings.SplitSeq(path, "/") {
		dir, ok := node.(*Dir)
		if !ok {
			return nil, fs.ErrNotExist
		}
		if node, err = dir.Lookup(ctx, name); err != nil {
			return nil, err
		}
	}
	return node, nil
}

// Open is Find that also opens a file for reading. A directory has no Handle.
func (f *FS) Open(ctx context.Context, path string) (node Node, h Handle, err error) {
	for range openTries {
		node, err = f.Find(ctx, path)
		if file, ok := node.(File); ok {
			h, err = file.Open(ctx, 0)
		}
		if !errors.Is(err, ErrOutdated) && !errors.Is(err, arrays.ErrStale) {
			break
		}
	}
	return node, h, err
}

// OpenElements opens a readable array, or a part of it unless that is nil, as its .raw
// or .jsonl file has it, whatever that is named.
func (f *FS) OpenElements(ctx context.Context, array *catalog.Node, part *selection.Selection) (Handle, error) {
	s := subject{entry{array, f.kindNamed(jsonlKind, false)}, part}
	if !s.kind.Applies(array) {
		s.kind = f.kindNamed(raw.Kind.Name, false)
	}
	built, err := f.build(ctx, s, displayName(array.Path)+s.key().part+"."+s.kind.Name, []*catalog.Node{array})
	if err != nil {
		return nil, err
	}
	return (&computed{fs: f, built: built}).open(ctx, built, time.Time{})
}
