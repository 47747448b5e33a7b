package vfs

import (
	"context"
	"errors"
	"slices"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/view"
)

type viewKey struct {
	path string
	kind *view.Kind
}

func keyOf(e entry) viewKey { return viewKey{e.node.Path, e.kind} }

// builtView is one version of a read-only view. It is immutable.
type builtView struct {
	entry
	id    ID
	path  string
	nodes []*catalog.Node // see nodesOf

	// A view that cannot be built is empty and fails to open, so that it does
	// not fail every long listing too.
	content view.File
	err     error
	// A volatile view failed or depends on chunks, which can change while the
	// nodes do not. Each open builds it again.
	volatile bool
}

func (b *builtView) size() int64 {
	if b.err != nil {
		return 0
	}
	return b.content.Size()
}

// viewOf returns a view as of a moment ago.
func (f *FS) viewOf(ctx context.Context, e entry, path string) (*builtView, error) {
	nodes, err := f.nodesOf(ctx, e)
	if err != nil {
		nodes = []*catalog.Node{e.node} // The build meets the error again, and keeps it.
	}
	if built, ok := f.built.Get(keyOf(e)); ok && slices.Equal(built.nodes, nodes) {
		return built, nil
	}
	built, err := f.build(ctx, e, path, nodes)
	if err == nil {
		f.built.Add(keyOf(e), built)
	}
	return built, err
}

// build fails only if it is interrupted.
func (f *FS) build(ctx context.Context, e entry, path string, nodes []*catalog.Node) (*builtView, error) {
	src := &source{fs: f}
	defer src.close()
	b := &builtView{entry: e, id: f.newID(inodeNumber(e.node.Path, e.kindName())), path: path, nodes: nodes}
	var nameErr error
	b.content, b.err = e.kind.Build(ctx, view.Env{
		Catalog: f.catalog,
		Source:  src,
		Log:     f.arrays.Log(),
		FileName: func(kind string) string {
			name, err := f.fileName(ctx, e.node, kind)
			nameErr = errors.Join(nameErr, err)
			return name
		},
	}, e.node)
	b.err = errors.Join(b.err, nameErr)
	b.volatile = b.err != nil || src.used.Load()
	// A view may leave out what it failed to read, which an interrupt must not cause.
	return b, ctx.Err()
}

// fileName returns the name of one of an array's views.
func (f *FS) fileName(ctx context.Context, array *catalog.Node, kind string) (string, error) {
	group, err := f.catalog.Lookup(ctx, metadata.Parent(array.Path))
	if err != nil {
		return "", err
	}
	i := slices.IndexFunc(f.kinds, func(k view.Kind) bool { return k.Name == kind && !k.OfGroup })
	return f.namer(ctx, group).nameOf(entry{array, &f.kinds[i]})
}

// nodesOf returns the nodes that a view is built from, its own first.
func (f *FS) nodesOf(ctx context.Context, e entry) ([]*catalog.Node, error) {
	nodes := []*catalog.Node{e.node}
	if e.kind.Inputs == nil {
		return nodes, nil
	}
	inputs, err := e.kind.Inputs(ctx, f.catalog, e.node)
	return append(nodes, inputs...), err
}

// refreshNodes is nodesOf for a node that may itself have changed.
func (f *FS) refreshNodes(ctx context.Context, e entry) ([]*catalog.Node, error) {
	node, err := f.catalog.Lookup(ctx, e.node.Path)
	if errors.Is(err, store.ErrNotFound) || err == nil && (node.IsArray != e.node.IsArray || !e.kind.Applies(node)) {
		return nil, ErrOutdated
	}
	if err != nil {
		return nil, err
	}
	return f.nodesOf(ctx, entry{node, e.kind})
}
