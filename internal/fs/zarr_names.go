package fs

import (
	"context"
	"slices"
	"syscall"

	gofs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/zarrfs/zarrfs/internal/zarr"
)

var metadataNames = []string{zarr.NodeV3, zarr.ArrayV2, zarr.GroupV2, zarr.AttributesV2, zarr.ConsolidatedV2}

// checkNewName stops a Zarr library that is writing a store inside the mount. Its
// files would be staged, and read back, and never become an array.
func checkNewName(name string) error {
	if slices.Contains(metadataNames, name) {
		return refuse(syscall.EPERM, "a Zarr store cannot be written inside a mount; give the library the store's own location")
	}
	return nil
}

var _ gofs.NodeLinker = (*dirNode)(nil)

// Link always fails. zarr-python names a new document this way, and is told why.
func (d *dirNode) Link(_ context.Context, _ gofs.InodeEmbedder, name string, _ *fuse.EntryOut) (*gofs.Inode, syscall.Errno) {
	return nil, d.alter("link", name, func(context.Context, string) error {
		if err := checkNewName(name); err != nil {
			return err
		}
		return quietError(syscall.EOPNOTSUPP)
	})
}
