package fs

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	gofs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/fs/edit"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/kinds"
	"github.com/zarrfs/zarrfs/internal/zarr"
)

// dirNode is a group, a directory that leads to one, or a store that is one array.
type dirNode struct {
	gofs.Inode
	fs       *FS
	path     string
	modified time.Time
}

var _ interface {
	gofs.NodeLookuper
	gofs.NodeReaddirer
	gofs.NodeGetattrer
	gofs.NodeSetattrer
	gofs.NodeStatfser
	gofs.NodeFsyncer
} = (*dirNode)(nil)

// node is an inode of any kind.
type node interface {
	gofs.InodeEmbedder
	id() gofs.StableAttr
	attr(out *fuse.Attr)
}

func (f *FS) newDir(n *catalog.Node) *dirNode {
	return &dirNode{fs: f, path: n.Path, modified: f.modifiedAt(n)}
}

func (d *dirNode) id() gofs.StableAttr {
	return gofs.StableAttr{Mode: syscall.S_IFDIR, Ino: inodeNumber(d.path, "")}
}

func (d *dirNode) group(ctx context.Context) (*catalog.Node, error) {
	group, err := d.fs.cfg.Catalog.Lookup(ctx, d.path)
	if errors.Is(err, store.ErrNotFound) || err == nil && group.IsArray && d.path != "" {
		return nil, errNoEntry
	}
	return group, err
}

func (d *dirNode) resolve(ctx context.Context, name string) (entry, error) {
	group, err := d.group(ctx)
	if err != nil {
		return entry{}, err
	}
	asked := time.Now()
	e, err := d.fs.namer(ctx, group, d.fs.cfg.Catalog.Lookup).resolve(name)
	if err != nil || e.node != nil {
		return e, err
	}
	// An open notices that a name's meaning is old, but none follows "there is none".
	return d.fs.namer(ctx, group, func(ctx context.Context, path string) (*catalog.Node, error) {
		return d.fs.cfg.Catalog.LookupSince(ctx, path, asked)
	}).resolve(name)
}

// Lookup finds a name without listing the directory.
func (d *dirNode) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (child *gofs.Inode, errno syscall.Errno) {
	errno = d.fs.serve(ctx, "lookup", store.Join(d.path, name), func(ctx context.Context) error {
		n, err := d.lookup(ctx, name)
		if err == nil {
			child = d.adopt(ctx, n, out)
		}
		return err
	})
	return child, errno
}

func (d *dirNode) lookup(ctx context.Context, name string) (node, error) {
	path := store.Join(d.path, name)
	if file := d.fs.pending.get(path); file != nil && !d.displace(ctx, file, name) {
		return &fileNode{file: file}, nil
	}
	switch e, err := d.resolve(ctx, name); {
	case err != nil:
		return nil, err
	case e.node == nil:
		return d.fs.sweeps.find(ctx, d.path).remnant(d.fs, name)
	case e.kind == nil:
		return d.fs.newDir(e.node), nil
	case isEditable(e.kind):
		v, err := d.fs.arrays.Get(ctx, e.node)
		if err != nil {
			return nil, err
		}
		return &fileNode{file: d.fs.fileOf(v, e.kind.Name, path)}, nil
	default:
		built, err := d.fs.viewOf(ctx, e, path)
		return &viewNode{fs: d.fs, built: built}, err
	}
}

// displace gives a staged file another name if a view has come to own its name.
// It would otherwise take the writes that are meant for the array.
func (d *dirNode) displace(ctx context.Context, staged *file, name string) bool {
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

// adopt describes a child to the kernel. go-fuse keeps the first node that it is
// given for each identity, and drops the others.
func (d *dirNode) adopt(ctx context.Context, n node, out *fuse.EntryOut) *gofs.Inode {
	n.attr(&out.Attr)
	out.SetEntryTimeout(d.fs.timeout())
	if n.id().Mode == syscall.S_IFDIR { // A file's time is found out only when it is asked for.
		out.SetAttrTimeout(d.fs.timeout())
	}
	return d.NewInode(ctx, n, n.id())
}

// Readdir computes no size and builds no view.
func (d *dirNode) Readdir(ctx context.Context) (stream gofs.DirStream, errno syscall.Errno) {
	errno = d.fs.serve(ctx, "list", d.path, func(ctx context.Context) error {
		ids, err := d.list(ctx)
		if err != nil {
			return err
		}
		list := []fuse.DirEntry{
			{Name: ".", Mode: syscall.S_IFDIR, Ino: inodeNumber(d.path, "")},
			{Name: "..", Mode: syscall.S_IFDIR, Ino: inodeNumber(zarr.Parent(d.path), "")},
		}
		for _, name := range slices.Sorted(maps.Keys(ids)) {
			list = append(list, fuse.DirEntry{Name: name, Mode: ids[name].Mode, Ino: ids[name].Ino})
		}
		if stream = gofs.NewListDirStream(list); d.fs.cfg.AllowDelete {
			stream = d.fs.sweeps.add(ctx, d.path, list)
		}
		return nil
	})
	return stream, errno
}

func (d *dirNode) list(ctx context.Context) (map[string]gofs.StableAttr, error) {
	group, err := d.group(ctx)
	if err != nil {
		return nil, err
	}
	children, err := d.fs.children(ctx, group)
	if err != nil {
		return nil, err
	}
	d.fs.rememberDirectories(d.path, children)
	entries := d.fs.listedViews(nil, group, true)
	for _, child := range children {
		d.fs.logUnreadable(child)
		if child.IsArray {
			entries = d.fs.listedViews(entries, child, false)
		} else {
			entries = append(entries, entry{node: child})
		}
	}
	ids := make(map[string]gofs.StableAttr, len(entries))
	names := d.fs.namerOf(group, children)
	for _, e := range entries {
		id := gofs.StableAttr{Mode: syscall.S_IFREG, Ino: inodeNumber(e.node.Path, e.kindName())}
		if e.kind == nil {
			id.Mode = syscall.S_IFDIR
		}
		if name, _ := names.nameOf(e); name != "" {
			ids[name] = id
		}
	}
	for name, file := range d.fs.pending.in(d.path) {
		if _, taken := ids[name]; taken {
			d.displace(ctx, file, name)
		}
		ids[filepath.Base(file.name())] = file.id
	}
	return ids, nil
}

// children returns what a directory shows. Known names still open in a store
// that cannot be listed.
func (f *FS) children(ctx context.Context, group *catalog.Node) ([]*catalog.Node, error) {
	if group.IsArray {
		return []*catalog.Node{group}, nil
	}
	children, err := f.cfg.Catalog.Children(ctx, group.Path)
	if errors.Is(err, store.ErrNoListing) {
		if seen, _ := f.logged.ContainsOrAdd(err.Error(), struct{}{}); !seen {
			f.cfg.Log.Warn("arrays are not listed, but open by name", "directory", group.Path, "cause", err)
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
		listed := kinds.Listed(f.cfg.Views, kind.Name) || !ofGroup && n.Err != nil
		if kind.OfGroup == ofGroup && listed && kind.Applies(n) {
			entries = append(entries, entry{n, kind})
		}
	}
	return entries
}

func (d *dirNode) attr(out *fuse.Attr) {
	fillAttr(out, 0, d.modified)
	out.Mode = 0o777
	d.fs.restrict(out, d.path)
}

// Getattr asks no server, so that a mount whose store is gone can be found and ended.
func (d *dirNode) Getattr(_ context.Context, _ gofs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	defer out.SetTimeout(cacheTimeout) // Every path walks through directories.
	return getattr(d, d.modified, out)
}

// Setattr changes who may read. It accepts and ignores the rest, which cp -p and
// rsync -a insist on.
func (d *dirNode) Setattr(ctx context.Context, _ gofs.FileHandle, in *fuse.SetAttrIn, out *fuse.AttrOut) syscall.Errno {
	if mode, ok := in.GetMode(); ok && d.fs.writable() {
		if errno := d.fs.report("change", d.path, d.fs.applyMode(d.path, mode)); errno != 0 {
			return errno
		}
	}
	return d.Getattr(ctx, nil, out)
}

// Fsync has nothing to do: changes to names are durable when they return.
func (d *dirNode) Fsync(context.Context, gofs.FileHandle, uint32) syscall.Errno { return 0 }

// Statfs describes the store's space.
func (d *dirNode) Statfs(_ context.Context, out *fuse.StatfsOut) syscall.Errno {
	return d.fs.statfs(out)
}
