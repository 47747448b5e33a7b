package vfs

import (
	"context"
	"errors"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/selection"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/view"
)

// subject is what a computed file shows. Its node is always a stored one.
type subject struct {
	entry
	part *selection.Selection // nil for all of the node
}

type viewKey struct {
	path string
	kind *view.Kind
	part string
}

func (s subject) key() viewKey {
	k := viewKey{path: s.node.Path, kind: s.kind}
	if s.part != nil {
		k.part = "@" + s.part.String()
	}
	return k
}

func (s subject) inode() uint64 { return inodeNumber(s.node.Path, s.kindName()+s.key().part) }

// builtView is one version of a read-only view. It is immutable.
type builtView struct {
	subject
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
	// places is where a selection found its coordinates.
	places string
}

func (b *builtView) size() int64 {
	if b.err != nil {
		return 0
	}
	return b.content.Size()
}

// isLike reports whether two builds from the same nodes may pass for one file.
func (b *builtView) isLike(other *builtView) bool {
	return b.size() == other.size() && b.places == other.places && view.RecodingOf(b.content) == view.RecodingOf(other.content)
}

// remembered returns where the builds of a subject are kept. Selections have no end, and
// must not push out the other views.
func (f *FS) remembered(s subject) *lru.Cache[viewKey, *computed] {
	if s.part != nil {
		return f.selected
	}
	return f.built
}

// remember makes a build what its name stands for. A bad selection stands for nothing.
func (f *FS) remember(built *builtView) *computed {
	n := &computed{fs: f, built: built}
	if views := f.remembered(built.subject); errors.Is(built.err, selection.ErrInvalid) {
		views.Remove(built.key())
	} else {
		views.Add(built.key(), n)
	}
	return n
}

// viewOf returns a view as of a moment ago.
func (f *FS) viewOf(ctx context.Context, s subject, path string) (*computed, error) {
	nodes, err := f.nodesOf(ctx, s)
	if err != nil {
		nodes = []*catalog.Node{s.node} // The build meets the error again, and keeps it.
	}
	if n, ok := f.remembered(s).Get(s.key()); ok && slices.Equal(n.built.nodes, nodes) {
		return n, nil
	}
	built, err := f.build(ctx, s, path, nodes)
	if err != nil {
		return nil, err
	}
	return f.remember(built), nil
}

// build fails only if it is interrupted.
func (f *FS) build(ctx context.Context, s subject, path string, nodes []*catalog.Node) (*builtView, error) {
	src := &source{fs: f}
	defer src.close()
	b := &builtView{subject: s, id: f.newID(s.inode()), path: path, nodes: nodes}
	var nameErr error
	compose := func(c view.Catalog, n *catalog.Node) (view.File, error) {
		return s.kind.Build(ctx, view.Env{Catalog: c, Source: src, Log: f.arrays.Log(), FileName: func(kind string) string {
			name, err := f.fileName(ctx, n, kind)
			nameErr = errors.Join(nameErr, err)
			return name
		}}, n)
	}
	if s.part == nil {
		b.content, b.err = compose(f.catalog, s.node)
	} else {
		b.content, b.places, b.err = f.buildPart(ctx, s, src, compose)
	}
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
	if array.Part != nil {
		return f.partName(ctx, group, array, kind)
	}
	return f.namer(ctx, group).nameOf(entry{array, f.kindNamed(kind, false)})
}

// kindNamed returns nil if there is none.
func (f *FS) kindNamed(name string, ofGroup bool) *view.Kind {
	if i := slices.IndexFunc(f.kinds, func(k view.Kind) bool { return k.Name == name && k.OfGroup == ofGroup }); i >= 0 {
		return &f.kinds[i]
	}
	return nil
}

// nodesOf returns the stored nodes that a view is built from, its own first.
func (f *FS) nodesOf(ctx context.Context, s subject) (nodes []*catalog.Node, err error) {
	switch {
	case s.node.IsArray && s.node.Array == nil: // It has nothing to describe.
	case s.kind.Inputs != nil:
		nodes, err = s.kind.Inputs(ctx, f.catalog, s.node)
	case s.part != nil && s.node.IsArray && (s.part.NeedsMeaning() || s.kind.Name == jsonKind):
		nodes, err = view.ImageInputs(ctx, f.catalog, s.node)
	}
	return append([]*catalog.Node{s.node}, nodes...), err
}

// refreshNodes is nodesOf for a node that may itself have changed.
func (f *FS) refreshNodes(ctx context.Context, s subject) ([]*catalog.Node, error) {
	node, err := f.catalog.Lookup(ctx, s.node.Path)
	if errors.Is(err, store.ErrNotFound) || err == nil && (node.IsArray != s.node.IsArray || (s.part == nil || !node.IsArray) && !s.kind.Applies(node)) {
		return nil, ErrOutdated
	}
	if err != nil {
		return nil, err
	}
	s.node = node
	return f.nodesOf(ctx, s)
}
