package fs

import (
	"context"
	"errors"
	"path/filepath"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/zarrfs/zarrfs/internal/fs/reopen"
)

var errSuperseded = errors.New("the file has been replaced or resized since it was opened; open it again")

// pageWatch knows whether the kernel may have gained pages of a file since a handle
// last made it forget them, and so spares most locks the cost of a child process.
type pageWatch struct {
	fuse.RawFileSystem

	mu     sync.Mutex
	inodes map[uint64]*watchedInode // those that are open, by the kernel's number
}

type watchedInode struct {
	opens   uint64
	fills   uint64            // requests that passed through the page cache
	cleared map[uint64]uint64 // for each handle, the fills that it knows to be forgotten
}

func (w *pageWatch) opened(node, handle uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	n := w.inodes[node]
	if n == nil {
		n = &watchedInode{cleared: map[uint64]uint64{}}
		w.inodes[node] = n
	}
	n.opens++
	n.cleared[handle] = n.fills
}

func (w *pageWatch) filled(node uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if n := w.inodes[node]; n != nil {
		n.fills++
	}
}

// Open is followed by the kernel's forgetting all pages.
func (w *pageWatch) Open(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	status := w.RawFileSystem.Open(cancel, in, out)
	if status.Ok() {
		w.opened(in.NodeId, out.Fh)
	}
	return status
}

// Create starts with no pages.
func (w *pageWatch) Create(cancel <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	status := w.RawFileSystem.Create(cancel, in, name, out)
	if status.Ok() {
		w.opened(out.NodeId, out.Fh)
	}
	return status
}

// Read names a lock owner only if it is direct.
func (w *pageWatch) Read(cancel <-chan struct{}, in *fuse.ReadIn, buf []byte) (fuse.ReadResult, fuse.Status) {
	if in.ReadFlags&fuse.READ_LOCKOWNER == 0 {
		w.filled(in.NodeId)
	}
	return w.RawFileSystem.Read(cancel, in, buf)
}

// Writev does likewise. A mapping's write comes from a page that was already there.
func (w *pageWatch) Writev(cancel <-chan struct{}, in *fuse.WriteIn, data [][]byte) (uint32, fuse.Status) {
	if in.WriteFlags&(fuse.WRITE_LOCKOWNER|fuse.WRITE_CACHE) == 0 {
		w.filled(in.NodeId)
	}
	return w.RawFileSystem.Writev(cancel, in, data)
}

// Release forgets the handle before its number can be used again.
func (w *pageWatch) Release(cancel <-chan struct{}, in *fuse.ReleaseIn) {
	w.mu.Lock()
	if n := w.inodes[in.NodeId]; n != nil {
		if delete(n.cleared, in.Fh); len(n.cleared) == 0 {
			delete(w.inodes, in.NodeId)
		}
	}
	w.mu.Unlock()
	w.RawFileSystem.Release(cancel, in)
}

// clear makes the kernel write what mappings have changed in an open file, and
// forget its pages.
func (w *pageWatch) clear(ctx context.Context, node, handle uint64, mountPoint, name string) error {
	w.mu.Lock()
	n := w.inodes[node]
	opens, fills, cleared := n.opens, n.fills, n.cleared[handle]
	w.mu.Unlock()
	if fills == cleared || mountPoint == "" {
		return nil
	}
	if err := reopen.File(ctx, filepath.Join(mountPoint, name)); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if n.opens == opens {
		return errSuperseded // The name has led to another inode.
	}
	n.cleared[handle] = max(n.cleared[handle], fills)
	return nil
}
