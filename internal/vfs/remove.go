package vfs

import (
	"context"
	"errors"
	"syscall"

	"github.com/zarrfs/zarrfs/internal/store"
)

// jsonlKind stands for a variable-length array, which has no raw or npy file.
const jsonlKind = "jsonl"

// Rmdir removes a group that has no children.
func (d *Dir) Rmdir(ctx context.Context, name string) error {
	return d.alter(ctx, name, func(ctx context.Context, path string) error {
		group, err := d.fs.catalog.Refresh(ctx, path)
		if errors.Is(err, store.ErrNotFound) || err == nil && group.IsArray {
			return errNoEntry
		}
		if err != nil {
			return err
		}
		children, err := d.fs.catalog.Children(ctx, path)
		switch {
		case err != nil:
			return err
		case len(children) > 0 || len(d.fs.pending.in(path)) > 0:
			return quietError(syscall.ENOTEMPTY)
		case (len(group.Attributes) > 0 || group.Err != nil) && !d.fs.cfg.AllowDelete:
			return refuse(syscall.EPERM, "removing a group that has attributes needs --allow-delete")
		}
		return d.fs.catalog.Delete(ctx, path)
	})
}

// Unlink removes a file that is not stored, or a whole array.
func (d *Dir) Unlink(ctx context.Context, name string) error {
	return d.alter(ctx, name, func(ctx context.Context, path string) error {
		listing := d.fs.removers.find(ctx, d.path)
		listed := listing.take(name)
		if file := d.fs.pending.take(path); file != nil {
			return file.unlink()
		}
		e, err := d.resolve(ctx, name)
		switch isArray := e.kind != nil && (e.kind.Writable || e.kind.Name == jsonlKind); {
		case err != nil:
			return err
		case !isArray && listed:
			return nil
		case e.node == nil:
			return errNoEntry
		case d.fs.isDocument(e) && d.fs.documents.beginReplacing(ctx, path):
			return nil
		case !isArray:
			return refuse(syscall.EPERM, "the file is computed; only a .raw, .npy or .jsonl file stands for its array")
		case !d.fs.cfg.AllowDelete:
			return refuse(syscall.EPERM, "deleting an array needs --allow-delete")
		}
		listing.started.Store(true)
		return d.fs.arrays.Delete(ctx, e.node.Path)
	})
}
