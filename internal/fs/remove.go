package fs

import (
	"context"
	"errors"
	"syscall"

	"github.com/zarrfs/zarrfs/internal/store"
)

// jsonlKind stands for a variable-length array, which has no raw or npy file.
const jsonlKind = "jsonl"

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
func (d *dirNode) Unlink(request context.Context, name string) syscall.Errno {
	return d.alter("unlink", name, func(ctx context.Context, path string) error {
		sweep := d.fs.sweeps.find(request, d.path)
		listed := sweep.take(name)
		if file := d.fs.pending.take(path); file != nil {
			return file.unlink()
		}
		e, err := d.resolve(ctx, name)
		switch isArray := e.kind != nil && (isEditable(e.kind) || e.kind.Name == jsonlKind); {
		case err != nil:
			return err
		case !isArray && listed:
			return nil
		case e.node == nil:
			return errNoEntry
		case !isArray:
			return refuse(syscall.EPERM, "the file is computed; only a .raw, .npy or .jsonl file stands for its array")
		case !d.fs.cfg.AllowDelete:
			return refuse(syscall.EPERM, "deleting an array needs --allow-delete")
		}
		sweep.start()
		return d.fs.arrays.Delete(ctx, e.node.Path)
	})
}
