package mount

import (
	"os"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// outsidersOnly keeps this process out of its own mount, where a symbolic link in
// the store can lead it. A thread that waits there for a reply survives SIGKILL,
// and keeps the mount hanging.
type outsidersOnly struct {
	fuse.RawFileSystem
	pid int
}

const errOwnMount = fuse.Status(unix.EDEADLK)

func forOutsiders(raw fuse.RawFileSystem) fuse.RawFileSystem {
	return outsidersOnly{raw, os.Getpid()}
}

// isOwn relies on the kernel's naming the calling thread, and on signal 0 doing nothing.
func (o outsidersOnly) isOwn(in *fuse.InHeader) bool {
	return unix.Tgkill(o.pid, int(in.Pid), 0) == nil
}

func (o outsidersOnly) Lookup(cancel <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	if o.isOwn(in) {
		return errOwnMount
	}
	return o.RawFileSystem.Lookup(cancel, in, name, out)
}

// GetAttr, Open and OpenDir need no lookup while the kernel remembers the name.
func (o outsidersOnly) GetAttr(cancel <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	if o.isOwn(&in.InHeader) {
		return errOwnMount
	}
	return o.RawFileSystem.GetAttr(cancel, in, out)
}

func (o outsidersOnly) Open(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	if o.isOwn(&in.InHeader) {
		return errOwnMount
	}
	return o.RawFileSystem.Open(cancel, in, out)
}

func (o outsidersOnly) OpenDir(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	if o.isOwn(&in.InHeader) {
		return errOwnMount
	}
	return o.RawFileSystem.OpenDir(cancel, in, out)
}
