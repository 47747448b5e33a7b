package fs

import (
	"context"
	"errors"
	"strings"
	"syscall"

	gofs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/fs/edit"
	"github.com/zarrfs/zarrfs/internal/store"
)

var _ interface {
	gofs.NodeCreater
	gofs.NodeMkdirer
	gofs.NodeRmdirer
	gofs.NodeUnlinker
	gofs.NodeRenamer
} = (*dirNode)(nil)

// alter runs a request that changes a name in the directory.
func (d *dirNode) alter(op, name string, do func(ctx context.Context, path string) error) syscall.Errno {
	path := store.Join(d.path, name)
	return d.fs.change(op, path, func(ctx context.Context) error {
		if !d.fs.writable() {
			return errReadOnly
		}
		return do(ctx, path)
	})
}

// newArrayPath returns the array that a new file of this name would make.
func (d *dirNode) newArrayPath(name string) (string, bool) {
	stem, ok := strings.CutSuffix(name, "."+npyKind)
	return store.Join(d.path, stem), ok && strings.Trim(stem, ".") != ""
}

// checkVacant refuses, before any byte is written, a new array or group that
// cannot be made at a path in the directory.
func (d *dirNode) checkVacant(ctx context.Context, path string) error {
	group, err := d.group(ctx)
	if err != nil {
		return err
	}
	if group.IsArray {
		return refuse(syscall.EPERM, "the store is a single array, which can hold no other")
	}
	switch _, err := d.fs.cfg.Catalog.Refresh(ctx, path); {
	case err == nil:
		return refuse(syscall.EEXIST, "the store already has an array or a group named %q", path)
	case errors.Is(err, store.ErrNotFound):
		return nil
	default:
		return err
	}
}

// Create starts a new array if the name ends in .npy, and otherwise a staged file.
func (d *dirNode) Create(request context.Context, name string, flags, _ uint32, out *fuse.EntryOut) (
	child *gofs.Inode, handle gofs.FileHandle, openFlags uint32, errno syscall.Errno,
) {
	errno = d.alter("create", name, func(ctx context.Context, path string) error {
		file, err := d.newFile(ctx, name)
		if err != nil {
			return err
		}
		if caller, ok := fuse.FromContext(request); ok {
			file.creator = caller.Owner
		}
		if err := d.fs.pending.add(path, file); err != nil {
			return err
		}
		h := file.newHandle(flags)
		child, handle, openFlags = d.adopt(ctx, &fileNode{file: file}, out), h, h.io.flags
		return nil
	})
	return child, handle, openFlags, errno
}

func (d *dirNode) newFile(ctx context.Context, name string) (*file, error) {
	f, path := d.fs, store.Join(d.path, name)
	arrayPath, isArray := d.newArrayPath(name)
	if !isArray {
		file := f.newFile(path, 0, edit.Stage(f.cfg.Scratch))
		file.id.Ino = file.id.Gen + fuse.FUSE_ROOT_ID // It may outlive its name.
		return file, nil
	}
	if err := d.checkVacant(ctx, arrayPath); err != nil {
		return nil, err
	}
	file := f.newFile(path, inodeNumber(arrayPath, npyKind), nil)
	file.File = edit.Create(f.cfg.Scratch, f.drafter(arrayPath, file))
	return file, nil
}

// Mkdir makes a group.
func (d *dirNode) Mkdir(_ context.Context, name string, _ uint32, out *fuse.EntryOut) (child *gofs.Inode, errno syscall.Errno) {
	errno = d.alter("mkdir", name, func(ctx context.Context, path string) error {
		if d.fs.pending.get(path+"."+npyKind) != nil {
			return refuse(syscall.EEXIST, "an array of that name is being made")
		}
		if err := d.checkVacant(ctx, path); err != nil {
			return err
		}
		defer d.fs.listings.Remove(d.path)
		group, err := d.fs.cfg.Catalog.CreateGroup(ctx, path, d.fs.cfg.Template.Format)
		if err != nil {
			return err
		}
		child = d.adopt(ctx, d.fs.newDir(group), out)
		return nil
	})
	return child, errno
}

// Rmdir removes a group that has no children.
func (d *dirNode) Rmdir(_ context.Context, name string) syscall.Errno {
	return d.alter("rmdir", name, func(ctx context.Context, path string) error {
		group, err := d.fs.cfg.Catalog.Refresh(ctx, path)
		if errors.Is(err, store.ErrNotFound) || err == nil && group.IsArray {
			return errNoEntry
		}
		if err != nil {
			return err
		}
		children, err := d.fs.cfg.Catalog.Children(ctx, path)
		switch {
		case err != nil:
			return err
		case len(children) > 0 || len(d.fs.pending.in(path)) > 0:
			return quietError(syscall.ENOTEMPTY)
		case (len(group.Attributes) > 0 || group.Err != nil) && !d.fs.cfg.AllowDelete:
			return refuse(syscall.EPERM, "removing a group that has attributes needs --allow-delete")
		}
		return d.fs.cfg.Catalog.Delete(ctx, path)
	})
}

// Unlink removes a file that is not stored, or a whole array.
func (d *dirNode) Unlink(_ context.Context, name string) syscall.Errno {
	return d.alter("unlink", name, func(ctx context.Context, path string) error {
		if file := d.fs.pending.take(path); file != nil {
			return file.unlink()
		}
		switch e, err := d.resolve(ctx, name); {
		case err != nil:
			return err
		case e.node == nil:
			return errNoEntry
		case e.kind == nil || !isEditable(e.kind):
			return refuse(syscall.EPERM, "the file is computed; only a .raw or .npy file stands for its array")
		case !d.fs.cfg.AllowDelete:
			return refuse(syscall.EPERM, "deleting an array needs --allow-delete")
		default:
			for _, a := range d.fs.arrays.retire(e.node.Path) {
				a.drop()
			}
			return d.fs.cfg.Catalog.Delete(ctx, e.node.Path)
		}
	})
}

// Rename moves a staged file. Nothing else can move: a store has no rename, and
// EXDEV would make mv copy the elements, lose the metadata and delete the original.
func (d *dirNode) Rename(_ context.Context, name string, parent gofs.InodeEmbedder, newName string, flags uint32) syscall.Errno {
	return d.alter("rename", name, func(ctx context.Context, path string) error {
		if flags&^unix.RENAME_NOREPLACE != 0 { // The kernel enforces that one.
			return quietError(syscall.EINVAL)
		}
		file := d.fs.pending.get(path)
		if file == nil || file.Status().Phase != edit.Staged {
			return refuse(syscall.EPERM, "arrays and groups cannot be renamed")
		}
		to := parent.(*dirNode)
		if err := to.receive(ctx, file, newName); err != nil {
			return err
		}
		if replaced := d.fs.pending.move(path, store.Join(to.path, newName), file); replaced != nil {
			return replaced.unlink()
		}
		return nil
	})
}

// receive gives a staged file's bytes the meaning that they have under a name.
func (d *dirNode) receive(ctx context.Context, file *file, name string) error {
	path := store.Join(d.path, name)
	e, err := d.resolve(ctx, name)
	if err != nil {
		return err
	}
	if e.node != nil {
		return d.fs.replaceView(ctx, e, path, file)
	}
	arrayPath, isArray := d.newArrayPath(name)
	if !isArray {
		return nil
	}
	if err := d.checkVacant(ctx, arrayPath); err != nil {
		return err
	}
	// An unfinished array of that name has chunks where this one's will go.
	if unfinished := d.fs.pending.take(path); unfinished != nil {
		if err := unfinished.unlink(); err != nil {
			return err
		}
	}
	return file.Become(d.fs.drafter(arrayPath, file))
}

func (f *FS) replaceView(ctx context.Context, e entry, path string, file *file) error {
	if e.kind == nil || !isEditable(e.kind) {
		return errComputed
	}
	node, err := f.cfg.Catalog.Refresh(ctx, e.node.Path)
	if err != nil {
		return err
	}
	if !e.kind.Applies(node) {
		return errOutdated
	}
	a := f.arrayOf(node)
	if !f.arrays.hold(a) {
		return errOutdated
	}
	defer f.arrays.release(a)
	if err := a.checkWritable(); err != nil {
		return err
	}
	if err := file.Replace(a.file(e.kind.Name, path).File); err != nil {
		return err
	}
	a.show(e.kind.Name, file)
	a.restoreOthers(file)
	a.modified.Store(file.modified.Load())
	return nil
}
