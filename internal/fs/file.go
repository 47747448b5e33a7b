package fs

import (
	"context"
	"errors"
	"sync/atomic"
	"syscall"
	"time"

	gofs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/fs/edit"
	"github.com/zarrfs/zarrfs/internal/fs/pages"
	"github.com/zarrfs/zarrfs/internal/rescue"
	"github.com/zarrfs/zarrfs/internal/zarr"
)

// How long after a close of a truncated file others wait for its release; see
// edit.File.Settle. Under "cmd > file" none comes and cmd's fstat waits it out.
// A writer waits longer, because it would zero the gap if it came too soon.
const (
	statPatience  = 25 * time.Millisecond
	writePatience = 500 * time.Millisecond
)

// file is a raw or npy view, a new array, or a staged file. A rename can turn
// the last into either of the others while it is open.
type file struct {
	*edit.File
	fs       *FS
	id       gofs.StableAttr
	path     atomic.Pointer[string]
	modified atomic.Int64 // while it has no stored array, in Unix nanoseconds
	dated    atomic.Bool  // a program has set that since the last write
	creator  fuse.Owner
	mode     atomic.Uint32 // as its creator, or a chmod, has asked
	links    atomic.Int64  // its name and its handles
	openers  openers
	given    pages.Given
	joining  atomic.Pointer[string] // see join
}

// newFile returns a file for the caller to give its edit.File.
func (f *FS) newFile(path string, inode uint64) *file {
	file := &file{fs: f, id: f.newIdentity(inode), creator: f.owner}
	file.path.Store(&path)
	file.modified.Store(time.Now().UnixNano())
	file.links.Store(1)
	file.mode.Store(0o666)
	return file
}

func (f *file) name() string { return *f.path.Load() }

// keep is the file's edit.Keeper.
func (f *file) keep() (*rescue.Dir, string) { return f.fs.rescue, f.name() }

// version returns the array or the draft that the file belongs to, or nil.
func (f *file) version() *arrays.Version {
	if body := f.Body(); body != nil {
		return body.(elements).version()
	}
	return nil
}

// lastModified is the file's modification time, which an array's views share.
func (f *file) lastModified(ctx context.Context) time.Time {
	if f.Status().Phase != edit.Stored {
		return time.Unix(0, f.modified.Load())
	}
	v := f.version()
	if at, known := v.Modified(ctx); known {
		return at
	}
	return later(f.openers.guess(ctx), v.Written())
}

func (f *file) setModified(ctx context.Context, at time.Time) {
	f.modified.Store(at.UnixNano())
	f.dated.Store(true)
	f.passTimeOn(ctx)
}

// passTimeOn gives the file's array, if it has one, the time that a program set.
func (f *file) passTimeOn(ctx context.Context) {
	if v := f.version(); v != nil && f.dated.Load() {
		v.SetModified(ctx, time.Unix(0, f.modified.Load()))
	}
}

// unlink ends a pending file that has lost its name. A staged file lasts while
// it is open, but a new array must never be published.
func (f *file) unlink() error {
	if f.links.Add(-1) == 0 || f.Status().Phase == edit.Creating {
		return f.Discard()
	}
	return f.Unlinked()
}

// fileNode is the inode of a file.
type fileNode struct {
	gofs.Inode
	file *file
}

var _ interface {
	gofs.NodeOpener
	gofs.NodeGetattrer
	gofs.NodeSetattrer
	gofs.NodeStatfser
} = (*fileNode)(nil)

func (n *fileNode) id() gofs.StableAttr { return n.file.id }

func (n *fileNode) attr(out *fuse.Attr) {
	f := n.file
	f.Settle(statPatience)
	status := f.Status()
	fillAttr(out, status.Length, time.Now())
	// Even a lossy array looks writable. The kernel would refuse an open of a
	// read-only file by itself, and nothing would say why.
	out.Mode = 0o666
	if status.Phase != edit.Stored {
		out.Blksize = maxRequestSize
		f.fs.restrict(out, zarr.Parent(f.name()))
		out.Mode, out.Owner = out.Mode&f.mode.Load()&0o044|0o600, f.creator
		return
	}
	stored := f.version()
	out.Blksize = blockSize(stored.Meta)
	f.fs.restrict(out, stored.Path)
}

// Getattr shows the kept length.
func (n *fileNode) Getattr(ctx context.Context, _ gofs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	return getattr(n, n.file.lastModified(ctx), out)
}

// Setattr changes the length, who may read, and for a while the modification time.
// It accepts and ignores the rest, which cp -p and shutil.copy insist on.
func (n *fileNode) Setattr(ctx context.Context, handle gofs.FileHandle, in *fuse.SetAttrIn, out *fuse.AttrOut) syscall.Errno {
	f := n.file
	errno := f.fs.change("change", f.name(), func(ctx context.Context) error {
		if !f.fs.writable() {
			return errReadOnly
		}
		if mode, ok := in.GetMode(); ok {
			if err := f.setMode(mode); err != nil {
				return err
			}
		}
		if size, ok := in.GetSize(); ok {
			return f.truncate(ctx, handle, int64(size))
		}
		if modified, ok := in.GetMTime(); ok {
			f.setModified(ctx, modified)
		}
		return nil
	})
	if errno != 0 {
		return errno
	}
	return n.Getattr(ctx, nil, out)
}

func (f *file) truncate(ctx context.Context, handle gofs.FileHandle, size int64) error {
	defer f.fs.truncated.note(f)
	if size > f.Status().Length {
		f.fs.truncated.overtake(f)
	}
	if h, ok := handle.(*fileHandle); ok && h.writer != nil {
		return h.writer.Truncate(size)
	}
	if err := f.check(ctx, true); err != nil {
		return err
	}
	f.Settle(writePatience)
	return f.Truncate(size)
}

// check returns nil if the file may be opened: it is what its name stands for
// in the store as it is now.
func (f *file) check(ctx context.Context, writing bool) error {
	if writing && !f.fs.writable() {
		return errReadOnly
	}
	switch f.Status().Phase {
	case edit.Staged, edit.Creating:
		return nil
	case edit.Discarded:
		return errOutdated
	}
	v := f.version()
	now, err := v.Look(ctx)
	if errors.Is(err, arrays.ErrStale) || err == nil && f != shown(v, rawKind) && f != shown(v, npyKind) {
		return errOutdated
	}
	if err != nil {
		return err
	}
	// The kernel learns of a restored length by looking the name up again.
	if err := f.fs.outdated(ctx, f.id, now != v || f.Review(ctx)); err != nil || !writing {
		return err
	}
	return f.fs.checkWritable(v)
}

// Open sees everything that was stored before it.
func (n *fileNode) Open(ctx context.Context, flags uint32) (handle gofs.FileHandle, openFlags uint32, errno syscall.Errno) {
	f := n.file
	errno = f.fs.serve(ctx, "open", f.name(), func(ctx context.Context) error {
		if err := f.check(ctx, isWriting(flags)); err != nil {
			return err
		}
		h := f.newHandle(ctx, flags)
		handle, openFlags = h, h.io.flags
		return nil
	})
	return handle, openFlags, errno
}

// Statfs describes the store's space.
func (n *fileNode) Statfs(_ context.Context, out *fuse.StatfsOut) syscall.Errno {
	return n.file.fs.statfs(out)
}
