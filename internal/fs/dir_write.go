package fs

import (
	"context"
	"errors"
	"strings"
	"syscall"

	gofs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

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
func (d *dirNode) Create(request context.Context, name string, flags, mode uint32, out *fuse.EntryOut) (
	child *gofs.Inode, handle gofs.FileHandle, openFlags uint32, errno syscall.Errno,
) {
	errno = d.alter("create", name, func(ctx context.Context, path string) error {
		file, err := d.newFile(ctx, name)
		if err != nil {
			return err
		}
		file.mode.Store(mode)
		if caller, ok := fuse.FromContext(request); ok {
			file.creator = caller.Owner
		}
		if err := d.fs.pending.add(path, file); err != nil {
			return err
		}
		h := file.newHandle(request, flags)
		child, handle, openFlags = d.adopt(ctx, &fileNode{file: file}, out), h, h.io.flags
		return nil
	})
	return child, handle, openFlags, errno
}

func (d *dirNode) newFile(ctx context.Context, name string) (*file, error) {
	if err := checkNewName(name); err != nil {
		return nil, err
	}
	f, path := d.fs, store.Join(d.path, name)
	arrayPath, isArray := d.newArrayPath(name)
	if !isArray {
		file := f.newFile(path, 0)
		file.File = edit.Stage(file.keep)
		file.id.Ino = file.id.Gen + fuse.FUSE_ROOT_ID // It may outlive its name.
		return file, nil
	}
	if err := d.checkVacant(ctx, arrayPath); err != nil {
		return nil, err
	}
	file := f.newFile(path, inodeNumber(arrayPath, npyKind))
	file.File = edit.Create(file.keep, f.drafter(arrayPath, file))
	return file, nil
}

// Mkdir makes a group.
func (d *dirNode) Mkdir(_ context.Context, name string, mode uint32, out *fuse.EntryOut) (child *gofs.Inode, errno syscall.Errno) {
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
		err = d.fs.applyFirstMode(path, mode)
		child = d.adopt(ctx, d.fs.newDir(group), out)
		return err
	})
	return child, errno
}
