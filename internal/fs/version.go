package fs

import (
	"context"
	"syscall"

	"github.com/cespare/xxhash/v2"
	gofs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// inodeNumber is the same in every mount of a store. Small numbers are left for
// staged files.
func inodeNumber(path, kind string) uint64 {
	if path == "" && kind == "" {
		return fuse.FUSE_ROOT_ID
	}
	return xxhash.Sum64String(path+"\x00"+kind)>>2 | 1<<62
}

// newIdentity returns the identity of a new version of a file.
func (f *FS) newIdentity(inode uint64) gofs.StableAttr {
	return gofs.StableAttr{Mode: syscall.S_IFREG, Ino: inode, Gen: f.generation.Add(1)}
}

// threadOf returns who made a request: zero for all outside our PID namespace.
func threadOf(ctx context.Context) uint32 {
	if caller, ok := fuse.FromContext(ctx); ok {
		return caller.Pid
	}
	return 0
}

// retry is one thread's attempt to open one file.
type retry struct {
	thread uint32
	inode  uint64
}

// outdated returns errOutdated if a file has changed, but not twice running to
// one thread. The kernel retries only once, and by then the file is no older
// than the call, however quickly another program keeps changing it.
func (f *FS) outdated(ctx context.Context, id gofs.StableAttr, changed bool) error {
	attempt := retry{threadOf(ctx), id.Ino}
	refused, again := f.retries.Peek(attempt)
	if !changed || again && (attempt.thread != 0 || id.Gen > refused) {
		f.retries.Remove(attempt)
		return nil
	}
	f.retries.Add(attempt, id.Gen)
	return errOutdated
}
