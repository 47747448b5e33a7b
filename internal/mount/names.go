package mount

import (
	"context"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/vfs"
)

// nameTimeout is how long the kernel may trust a name.
const nameTimeout = time.Second

func (s *server) dir(in *fuse.InHeader) *vfs.Dir { return s.inodes.get(in.NodeId).Node.(*vfs.Dir) }

// enter describes a child to the kernel.
func (s *server) enter(child vfs.Node, out *fuse.EntryOut) *inode {
	attr := child.Attr()
	n := s.inodes.remember(child, attr.ID)
	out.NodeId, out.Generation = n.number, attr.Generation
	describe(attr, &out.Attr)
	if attr.Fleeting {
		s.fleeting.add(n.number)
	}
	if !s.fs.Writable() && !attr.AlwaysLookUp { // Otherwise writes to one name change or remove another.
		out.SetEntryTimeout(nameTimeout)
		out.SetAttrTimeout(attr.Lasts)
	}
	return n
}

func (s *server) Lookup(cancel <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	dir := s.dir(in)
	return s.serve(cancel, in, "lookup", store.Join(dir.Path(), name), func(ctx context.Context) error {
		child, err := dir.Lookup(ctx, name)
		if err == nil {
			s.enter(child, out)
		}
		return err
	})
}

func (s *server) Forget(number, lookups uint64) {
	if number != fuse.FUSE_ROOT_ID {
		s.inodes.forget(number, lookups)
	}
}

// alter runs a request that changes a name in a directory.
func (s *server) alter(in *fuse.InHeader, op, name string, do func(context.Context, *vfs.Dir) error) fuse.Status {
	dir := s.dir(in)
	return s.change(in, op, store.Join(dir.Path(), name), func(ctx context.Context) error { return do(ctx, dir) })
}

func (s *server) Create(_ <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	return s.alter(&in.InHeader, "create", name, func(ctx context.Context, dir *vfs.Dir) error {
		file, h, err := dir.Create(ctx, name, in.Flags, in.Mode)
		if err == nil {
			s.opened(ctx, s.enter(file, &out.EntryOut), h, in.Flags, &out.OpenOut)
		}
		return err
	})
}

func (s *server) Mkdir(_ <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return s.alter(&in.InHeader, "mkdir", name, func(ctx context.Context, dir *vfs.Dir) error {
		child, err := dir.Mkdir(ctx, name, in.Mode)
		if err == nil {
			s.enter(child, out)
		}
		return err
	})
}

func (s *server) Unlink(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return s.alter(in, "unlink", name, func(ctx context.Context, dir *vfs.Dir) error { return dir.Unlink(ctx, name) })
}

func (s *server) Rmdir(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return s.alter(in, "rmdir", name, func(ctx context.Context, dir *vfs.Dir) error { return dir.Rmdir(ctx, name) })
}

func (s *server) Rename(_ <-chan struct{}, in *fuse.RenameIn, name, newName string) fuse.Status {
	if in.Flags&^unix.RENAME_NOREPLACE != 0 { // The kernel enforces that one.
		return fuse.EINVAL
	}
	to := s.dir(&fuse.InHeader{NodeId: in.Newdir})
	return s.alter(&in.InHeader, "rename", name, func(ctx context.Context, dir *vfs.Dir) error { return dir.Rename(ctx, name, to, newName) })
}

func (s *server) Link(_ <-chan struct{}, in *fuse.LinkIn, name string, _ *fuse.EntryOut) fuse.Status {
	return s.alter(&in.InHeader, "link", name, func(ctx context.Context, dir *vfs.Dir) error { return dir.Link(ctx, name) })
}

func (s *server) Symlink(<-chan struct{}, *fuse.InHeader, string, string, *fuse.EntryOut) fuse.Status {
	return fuse.ENOTSUP
}

func (s *server) Mknod(<-chan struct{}, *fuse.MknodIn, string, *fuse.EntryOut) fuse.Status {
	return fuse.ENOTSUP
}

func (s *server) OpenDir(_ <-chan struct{}, _ *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	out.Fh = s.listings.add(new(atomic.Pointer[vfs.Listing]))
	return fuse.OK
}

// ReadDir lists the directory whenever it is read from the start.
func (s *server) ReadDir(cancel <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	dir, held := s.dir(&in.InHeader), s.listings.get(in.Fh)
	return s.serve(cancel, &in.InHeader, "list", dir.Path(), func(ctx context.Context) error {
		if in.Offset == 0 || held.Load() == nil {
			listing, err := dir.List(ctx)
			if err != nil {
				return err
			}
			held.Swap(listing).Close()
		}
		dots, entries := dir.Dots(), held.Load().Entries
		for i := in.Offset; i < uint64(len(dots)+len(entries)); i++ {
			var e vfs.Entry
			if i < uint64(len(dots)) {
				e = dots[i]
			} else {
				e = entries[i-uint64(len(dots))]
			}
			if !out.AddDirEntry(fuse.DirEntry{Name: e.Name, Ino: e.Inode, Mode: typeBits(e.IsDir), Off: i + 1}) {
				break
			}
		}
		return nil
	})
}

func (s *server) ReleaseDir(in *fuse.ReleaseIn) { s.listings.remove(in.Fh).Load().Close() }

// FsyncDir has nothing to do: changes to names are durable when they return.
func (s *server) FsyncDir(<-chan struct{}, *fuse.FsyncIn) fuse.Status { return fuse.OK }

func typeBits(isDir bool) uint32 {
	if isDir {
		return syscall.S_IFDIR
	}
	return syscall.S_IFREG
}
