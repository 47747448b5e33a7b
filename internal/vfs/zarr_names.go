package vfs

import (
	"cmp"
	"slices"
	"syscall"

	"github.com/zarrfs/zarrfs/internal/metadata"
)

var metadataNames = []string{metadata.NodeV3, metadata.ArrayV2, metadata.GroupV2, metadata.AttributesV2, metadata.ConsolidatedV2}

// checkNewName stops a Zarr library that is writing a store inside the mount. Its
// files would be staged, and read back, and never become an array.
func checkNewName(name string) error {
	if slices.Contains(metadataNames, name) {
		return refuse(syscall.EPERM, "a Zarr store cannot be written inside a mount; give the library the store's own location")
	}
	return nil
}

// Link always fails. zarr-python names a new document this way, and is told why.
func (d *Dir) Link(name string) error {
	return d.alter(name, func(string) error { return cmp.Or(checkNewName(name), error(quietError(syscall.EOPNOTSUPP))) })
}
