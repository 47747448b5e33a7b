package vfs

import (
	"cmp"
	"context"
	"syscall"

	"github.com/zarrfs/zarrfs/internal/store"
)

// checkNewName stops a Zarr library that is writing a store inside the mount. Its
// files would be staged, and read back, and never become an array.
func checkNewName(name string) error {
	if store.IsMetadata(name) {
		return refuse(syscall.EPERM, "a Zarr store cannot be written inside a mount; give the library the store's own location")
	}
	return nil
}

// Link always fails. zarr-python names a new document this way, and is told why.
func (d *Dir) Link(ctx context.Context, name string) error {
	return d.alter(ctx, name, func(context.Context, string) error {
		return cmp.Or(checkNewName(name), error(quietError(syscall.EOPNOTSUPP)))
	})
}
