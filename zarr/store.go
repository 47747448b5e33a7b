// Package zarr reads and writes Zarr v2 and v3 arrays, in a directory, a zip file, or
// at an s3, gs or http URL.
//
//	store, err := zarr.Open(ctx, "s3://bucket/era5.zarr", zarr.Anonymous())
//	defer store.Close()
//	temp, err := store.Array(ctx, "temp")
//	day := make([]float32, 24*721*1440)
//	err = zarr.Read(ctx, temp, day, []int64{0, 0, 0}, []int64{24, 721, 1440})
//
// A box is an origin and a shape, in elements. Its buffer holds it in C order and
// little-endian, however the array is stored. Only the chunks that a box touches are
// fetched, and they are decoded in parallel and cached.
//
// Everything is safe for concurrent use, and other programs may use the store
// meanwhile. A read sees all that was stored before it began. A write changes exactly
// its elements, even where another writer shares a chunk, and is durable when it
// returns. Errors are told apart with errors.Is.
//
// Package cache sets how much is kept in memory, package gpu decodes on a GPU, package
// codec adds codecs, and package fs shows a store as files.
package zarr

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"

	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/errkind"
	"github.com/zarrfs/zarrfs/internal/store"
)

// Store is a hierarchy of groups and arrays. Paths are relative to its top, which
// is "", and have "/" between their parts. Only Open makes one.
type Store arrays.Store

// Open returns the store at a path or URL. It is read-only without the option Writable.
// The caller closes it.
//
// A missing path, S3 bucket or S3 prefix is ErrNotFound. An empty directory is an empty
// store, and so is an unused prefix that is opened for writing.
//
// Other URLs are not checked, since arrays may open by name where nothing can be listed:
// if nothing is there, Array, Group and Walk give ErrNotFound.
func Open(ctx context.Context, location string, options ...Option) (*Store, error) {
	var s settings
	for _, o := range options {
		o(&s)
	}
	if err := cmp.Or(s.err, ctx.Err()); err != nil {
		return nil, err
	}
	s.Scratch = cmp.Or(s.Scratch, arrays.DefaultScratch())
	opened, err := arrays.Open(ctx, location, s.Options)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errkind.With(ErrNotFound, err)
	}
	return (*Store)(opened), errkind.Explain(err)
}

func (s *Store) inner() *arrays.Store { return (*arrays.Store)(s) }

// Close waits for the calls in progress, and tries again to store what failed writes
// have left. Its error says where any that it could not is kept. Later calls fail
// with io/fs.ErrClosed, as do the files of package fs. A store that is mounted cannot be closed.
func (s *Store) Close() error { return s.inner().Close() }

// call runs what needs the store to be open.
func (s *Store) call(ctx context.Context, do func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := s.inner().Begin(); err != nil {
		return err
	}
	defer s.inner().End()
	return errkind.Explain(do())
}

// node returns what is at a path now.
func (s *Store) node(ctx context.Context, path string) (n *catalog.Node, err error) {
	err = s.call(ctx, func() error {
		if n, err = s.inner().Catalog().Refresh(ctx, cleanPath(path)); err != nil {
			return err
		}
		return s.checkTop(ctx, n)
	})
	return n, err
}

// checkTop tells a mistyped URL from an empty store. A server has no empty directories,
// so only a writer can mean the latter.
func (s *Store) checkTop(ctx context.Context, n *catalog.Node) error {
	objects := s.inner().Catalog().Store()
	if n.Path != "" || n.Format != 0 || n.IsArray || n.Err != nil || s.inner().Writable() || !objects.Traits().Remote {
		return nil
	}
	entries, err := objects.List(ctx, "")
	if errors.Is(err, store.ErrNoListing) || err == nil && len(entries) == 0 {
		return fmt.Errorf("store %q: %w", s.inner().Location(), store.ErrNotFound)
	}
	return err
}

// Entry names a group or an array.
type Entry struct {
	Path    string
	IsArray bool
}

// Walk calls visit for what is at a path and for all below it, parents first and
// siblings by name. It stops at visit's first error, and returns that.
func (s *Store) Walk(ctx context.Context, path string, visit func(Entry) error) error {
	top, err := s.node(ctx, path)
	if err != nil {
		return err
	}
	// A visit may close the store, so none is made within a call.
	var entries []Entry
	walkErr := s.call(ctx, func() error {
		return s.inner().Catalog().Walk(ctx, top.Path, func(n *catalog.Node) error {
			entries = append(entries, Entry{n.Path, n.IsArray})
			return nil
		})
	})
	for _, e := range entries {
		if err := visit(e); err != nil {
			return err
		}
	}
	return walkErr
}

// Group is a group as it was when it was asked for. A plain directory that leads to
// groups or arrays counts as one.
type Group struct {
	store *Store
	node  *catalog.Node
}

// Group returns the group at a path.
func (s *Store) Group(ctx context.Context, path string) (*Group, error) {
	switch n, err := s.node(ctx, path); {
	case err != nil:
		return nil, err
	case n.IsArray:
		return nil, fmt.Errorf("group %q: %w: it is an array", path, ErrNotFound)
	case n.Err != nil:
		return nil, errkind.With(ErrUnsupported, fmt.Errorf("group %q: %w", path, n.Err))
	default:
		return &Group{s, n}, nil
	}
}

// Path returns the group's path in its store.
func (g *Group) Path() string { return g.node.Path }

// Attributes returns a JSON object. NaN and the infinities are strings in it.
func (g *Group) Attributes() json.RawMessage { return attributesOf(g.node) }

// Children returns what is directly in the group now, sorted by name.
func (g *Group) Children(ctx context.Context) (entries []Entry, err error) {
	err = g.store.call(ctx, func() error {
		children, err := g.store.inner().Catalog().Children(ctx, g.node.Path)
		for _, n := range children {
			entries = append(entries, Entry{n.Path, n.IsArray})
		}
		return err
	})
	return entries, err
}

func attributesOf(n *catalog.Node) json.RawMessage {
	text, err := json.Marshal(n.Attributes)
	if err != nil {
		panic(err) // They were parsed from JSON.
	}
	return text
}
