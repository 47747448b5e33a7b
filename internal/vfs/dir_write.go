package vfs

import (
	"context"
	"errors"
	"strings"
	"syscall"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/vfs/edit"
)

// alter runs a call that changes a name in the directory, and so trusts no earlier answer.
func (d *Dir) alter(ctx context.Context, name string, do func(ctx context.Context, path string) error) error {
	if !d.fs.Writable() {
		return errReadOnly
	}
	if err := store.CheckWritable(ctx, d.fs.catalog.Store(), d.path); err != nil {
		return err
	}
	ctx = d.fs.catalog.Fresh(ctx)
	if err := d.checkNotSelection(ctx, name); err != nil {
		return err
	}
	return do(ctx, store.Join(d.path, name))
}

// newArrayPath returns the array that a new file of this name would make.
func (d *Dir) newArrayPath(name string) (string, bool) {
	stem, ok := strings.CutSuffix(name, "."+npyKind)
	return store.Join(d.path, stem), ok && strings.Trim(stem, ".") != ""
}

// checkVacant refuses, before any byte is written, a new array or group that
// cannot be made at a path in the directory.
func (d *Dir) checkVacant(ctx context.Context, path string) error {
	group, err := d.group(ctx)
	if err != nil {
		return err
	}
	if group.IsArray {
		return refuse(syscall.EPERM, "the store is a single array, which can hold no other")
	}
	switch _, err := d.fs.catalog.Refresh(ctx, path); {
	case err == nil:
		return refuse(syscall.EEXIST, "the store already has an array or a group named %q", path)
	case errors.Is(err, store.ErrNotFound):
		return nil
	default:
		return err
	}
}

// Create starts a new array if the name ends in .npy, and otherwise a staged file.
func (d *Dir) Create(ctx context.Context, name string, flags, mode uint32) (created File, h Handle, err error) {
	err = d.alter(ctx, name, func(ctx context.Context, path string) error {
		if d.fs.documents.endReplacing(ctx, path) {
			created, h, err = d.recreate(ctx, name, flags)
			return err
		}
		file, err := d.newFile(ctx, name)
		if err != nil {
			return err
		}
		file.mode.Store(mode)
		if caller, ok := ctx.Value(callerKey{}).(Caller); ok {
			file.creator = caller.Owner
		}
		if err := d.fs.pending.add(path, file); err != nil {
			return err
		}
		created, h = file, file.open(ctx, flags)
		return nil
	})
	return created, h, err
}

func (d *Dir) newFile(ctx context.Context, name string) (*file, error) {
	if err := checkNewName(name); err != nil {
		return nil, err
	}
	f, path := d.fs, store.Join(d.path, name)
	arrayPath, isArray := d.newArrayPath(name)
	if !isArray {
		return f.newStaged(path), nil
	}
	if err := d.checkVacant(ctx, arrayPath); err != nil {
		return nil, err
	}
	file := f.newFile(path, inodeNumber(arrayPath, npyKind))
	file.File = edit.Create(file.spoolPath, f.drafter(arrayPath, file))
	return file, nil
}

func (f *FS) newStaged(path string) *file {
	file := f.newFile(path, 0)
	file.File = edit.Stage(file.spoolPath)
	file.id.Inode = file.id.Generation + rootInode // It may outlive its name.
	return file
}

// Mkdir makes a group.
func (d *Dir) Mkdir(ctx context.Context, name string, mode uint32) (child *Dir, err error) {
	err = d.alter(ctx, name, func(ctx context.Context, path string) error {
		if d.fs.pending.get(path+"."+npyKind) != nil {
			return refuse(syscall.EEXIST, "an array of that name is being made")
		}
		if err := d.checkVacant(ctx, path); err != nil {
			return err
		}
		group, err := d.fs.catalog.CreateGroup(ctx, path, d.fs.cfg.Template.Format)
		if err != nil {
			return err
		}
		child = d.fs.newDir(group)
		return d.fs.applyFirstMode(path, mode)
	})
	return child, err
}
