package vfs

import (
	"context"

	"github.com/cespare/xxhash/v2"
)

const rootInode = 1

// inodeNumber is the same in every mount of a store. Small numbers are left for
// staged files.
func inodeNumber(path, kind string) uint64 {
	if path == "" && kind == "" {
		return rootInode
	}
	return xxhash.Sum64String(path+"\x00"+kind)>>2 | 1<<62
}

// newID returns the ID of a new version of a file.
func (f *FS) newID(inode uint64) ID {
	return ID{inode, f.generation.Add(1)}
}

// retry is one thread's attempt to open one file.
type retry struct {
	thread uint32
	inode  uint64
}

// outdated returns ErrOutdated if a file has changed, but not twice running to
// one thread. The kernel retries only once, and by then the file is no older
// than the call, however quickly another program keeps changing it.
func (f *FS) outdated(ctx context.Context, id ID, changed bool) error {
	attempt := retry{threadOf(ctx), id.Inode}
	refused, again := f.retries.Peek(attempt)
	if !changed || again && (attempt.thread != 0 || id.Generation > refused) {
		f.retries.Remove(attempt)
		return nil
	}
	f.retries.Add(attempt, id.Generation)
	return ErrOutdated
}
