package vfs

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/vfs/edit"
	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/kinds"
)

// Dir is a group, a directory that leads to one, or a store that is one array.
type Dir struct {
	fs       *FS
	path     string
	modified time.Time
}

var _ Node = (*Dir)(nil)

func (f *FS) newDir(n *catalog.Node) *Dir {
	return &Dir{fs: f, path: n.Path, modified: f.modifiedAt(n)}
}

// Path implements Node.
func (d *Dir) Path() string { return d.path }

func (d *Dir) group(ctx context.Context) (*catalog.Node, error) {
	group, err := d.fs.catalog.Lookup(ctx, d.path)
	if errors.Is(err, store.ErrNotFound) || err == nil && group.IsArray && d.path != "" {
		return nil, errNoEntry
	}
	return group, err
}

func (d *Dir) resolve(ctx context.Context, name string) (entry, error) {
	group, err := d.group(ctx)
	if err != nil {
		return entry{}, err
	}
	asked := time.Now()
	e, err := d.fs.namer(ctx, group).resolve(name)
	if err != nil || e.node != nil {
		return e, err
	}
	// An open notices that a name's meaning is old, but none follows "there is none".
	return d.fs.namer(d.fs.catalog.Since(ctx, asked), group).resolve(name)
}

// Lookup finds a name without listing the directory.
func (d *Dir) Lookup(ctx context.Context, name string) (Node, error) {
	path, began := store.Join(d.path, name), time.Now()
	ctx = d.fs.catalog.Recent(ctx)
	if file := d.fs.pending.get(path); file != nil && !d.displace(ctx, file, name) {
		return file, nil
	}
	switch e, err := d.resolve(ctx, name); {
	case e.node == nil && strings.Contains(name, "@"):
		if file, err := d.lookupSelection(ctx, name, began, err); file != nil || err != nil {
			return file, err
		}
		return d.fs.removers.find(ctx, d.path).placeholder(d.fs, name)
	case err != nil:
		return nil, err
	case e.node == nil:
		return d.fs.removers.find(ctx, d.path).placeholder(d.fs, name)
	case e.kind == nil:
		return d.fs.newDir(e.node), nil
	case d.fs.isDocument(e):
		return d.fs.documentOf(ctx, e, path)
	case e.kind.Writable:
		return d.fs.fileOf(ctx, e, path)
	default:
		defer d.fs.noteLookup(ctx, e, began)
		return d.fs.viewOf(ctx, subject{entry: e}, path)
	}
}

// displace gives a staged file another name if a view has come to own its name.
// It would otherwise take the writes that are meant for the array.
func (d *Dir) displace(ctx context.Context, staged *file, name string) bool {
	isView := func(name string) bool {
		e, _ := d.resolve(ctx, name) // A staged file outlasts the store's failures.
		return e.kind != nil
	}
	mayBeView := slices.ContainsFunc(d.fs.kinds, func(k view.Kind) bool { return strings.HasSuffix(name, "."+k.Name) })
	if staged.Status().Phase != edit.Staged || !mayBeView || !isView(name) {
		return false
	}
	for free := "_" + name; ; free = "_" + free {
		if !isView(free) && d.fs.pending.shift(store.Join(d.path, name), store.Join(d.path, free), staged) {
			_ = staged.Moved() // It is as safe under its old name.
			return true
		}
	}
}

// Dots returns the entries "." and "..".
func (d *Dir) Dots() []Entry {
	return []Entry{{".", inodeNumber(d.path, ""), true}, {"..", inodeNumber(metadata.Parent(d.path), ""), true}}
}

// List computes no size and builds no view. The caller closes the Listing.
func (d *Dir) List(ctx context.Context) (*Listing, error) {
	entries, err := d.list(ctx)
	if err != nil {
		return nil, err
	}
	l := &Listing{Entries: slices.SortedFunc(maps.Values(entries), func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })}
	if d.fs.cfg.AllowDelete {
		d.fs.removers.add(ctx, d.path, l)
	}
	return l, nil
}

func (d *Dir) list(ctx context.Context) (map[string]Entry, error) {
	group, err := d.group(ctx)
	if err != nil {
		return nil, err
	}
	children, err := d.fs.children(ctx, group)
	if err != nil {
		return nil, err
	}
	entries := d.fs.listedViews(nil, group, true)
	if view.IsDistantTree(d.fs.catalog, children) {
		// "ls -l" would fetch the whole tree for their size, and a guessed size would make
		// tar and its kin copy the wrong bytes. They still open by name.
		entries = slices.DeleteFunc(entries, func(e entry) bool { return e.kind.Nested })
	}
	for _, child := range children {
		d.fs.logUnreadable(child)
		if child.IsArray {
			entries = d.fs.listedViews(entries, child, false)
		} else {
			entries = append(entries, entry{node: child})
		}
	}
	named := make(map[string]Entry, len(entries))
	names := d.fs.namerOf(group, children)
	for _, e := range entries {
		if name, _ := names.nameOf(e); name != "" {
			named[name] = Entry{name, inodeNumber(e.node.Path, e.kindName()), e.kind == nil}
		}
	}
	for name, file := range d.fs.pending.in(d.path) {
		if _, taken := named[name]; taken {
			d.displace(ctx, file, name)
		}
		name = filepath.Base(file.Path())
		named[name] = Entry{Name: name, Inode: file.id.Inode}
	}
	return named, nil
}

// children returns what a directory shows. Known names still open in a store
// that cannot be listed.
func (f *FS) children(ctx context.Context, group *catalog.Node) ([]*catalog.Node, error) {
	if group.IsArray {
		return []*catalog.Node{group}, nil
	}
	children, err := f.catalog.Children(ctx, group.Path)
	if errors.Is(err, store.ErrNoListing) {
		if seen, _ := f.logged.ContainsOrAdd(err.Error(), struct{}{}); !seen {
			f.arrays.Log().Warn("arrays are not listed, but open by name", "directory", group.Path, "cause", err)
		}
		return nil, nil
	}
	return children, err
}

// listedViews appends the views of a node that a listing shows.
func (f *FS) listedViews(entries []entry, n *catalog.Node, ofGroup bool) []entry {
	for i := range f.kinds {
		kind := &f.kinds[i]
		// An unreadable array always shows the one file that says why.
		if kind.OfGroup == ofGroup && kind.Applies(n) && (f.isListed(kind, n) || !ofGroup && n.Err != nil) {
			entries = append(entries, entry{n, kind})
		}
	}
	return entries
}

func (f *FS) isListed(kind *view.Kind, n *catalog.Node) bool {
	if kind.Listed != nil {
		return kind.Listed(f.cfg.Views, n)
	}
	return kinds.Listed(f.cfg.Views, kind.Name)
}

// Attr implements Node.
func (d *Dir) Attr() Attr {
	a := Attr{ID: ID{Inode: inodeNumber(d.path, "")}, IsDir: true, Mode: 0o777, BlockSize: pageSize, Modified: d.modified}
	a.Lasts = maxLasting // Every path walks through directories.
	d.fs.restrict(&a, d.path)
	return a
}

// Stat asks no server, so that a mount whose store is gone can be found and ended.
func (d *Dir) Stat(context.Context) Attr { return d.Attr() }

// Change implements Node.
func (d *Dir) Change(_ context.Context, c Change) error {
	if c.Mode == nil || !d.fs.Writable() {
		return nil
	}
	return d.fs.applyMode(d.path, *c.Mode)
}
