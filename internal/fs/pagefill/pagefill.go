// Package pagefill fills the kernel's page cache ahead of a front-to-back reader.
//
// The kernel's own read-ahead allocates every page on the reader's thread, which
// costs as much as the reader's copy. Here other cores do that (rows 1 and 2 of
// the benchmark). It wraps a file system, and reads from it as the kernel would.
//
// A stored page replaces whatever the kernel has, and every handle sees it. So
// only an inode's newest handle fills, and only while nothing can change the
// inode. An open or a truncation first waits for the stores in progress.
//
// Lock order: FS.mu, then run.mu. Neither is held across a read or a store.
package pagefill

import (
	"sync"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// maxAllocators is how many stores may add pages at once. They take turns at a lock
// of the file, and more of them only spin.
const maxAllocators = 4

// Kernel is the part of a fuse.Server that changes an inode's pages.
type Kernel interface {
	InodeNotifyStoreCache(node uint64, off int64, data []byte) fuse.Status
	InodeNotify(node uint64, off, length int64) fuse.Status
}

// Config sets up an FS.
type Config struct {
	Workers int   // for each run; zero turns filling off
	Keep    int64 // how much of a scan stays in the page cache
	// ReadAhead is the most that the kernel reads ahead in one step.
	ReadAhead int64
}

// FS is a file system with its page cache filled.
type FS struct {
	fuse.RawFileSystem
	// Kernel is set before the first request.
	Kernel Kernel

	cfg        Config
	workers    sync.WaitGroup
	allocators chan struct{}

	mu     sync.Mutex
	inodes map[uint64]*inode // those in use
}

// inode is guarded by FS.mu.
type inode struct {
	users    int // handles, and calls in progress
	changers int // those of them that can change the file
	handles  map[uint64]*handle
	turn     uint64  // counts opens and truncations
	newest   *handle // nil if a later turn has begun

	high, scanned int64 // where the kernel's scan has got to, and its length
	run           *run  // the latest, which may have stopped
	stores        sync.RWMutex
}

type handle struct {
	writes  bool
	workers sync.WaitGroup // that read through it
}

// Wrap returns inner with its page cache filled.
func Wrap(inner fuse.RawFileSystem, cfg Config) *FS {
	return &FS{RawFileSystem: inner, cfg: cfg, allocators: make(chan struct{}, maxAllocators), inodes: map[uint64]*inode{}}
}

// Close ends all filling. No request may be in progress.
func (f *FS) Close() {
	f.mu.Lock()
	for _, n := range f.inodes {
		n.stop()
	}
	f.mu.Unlock()
	f.workers.Wait()
}

func (n *inode) stop() {
	if n.run != nil {
		n.run.stop()
	}
	n.run, n.scanned = nil, 0
}

// enter begins a turn, and returns once no store of an earlier one can land.
func (f *FS) enter(id uint64, changes bool) (turn uint64) {
	f.mu.Lock()
	n := f.inodes[id]
	if n == nil {
		n = &inode{handles: map[uint64]*handle{}}
		f.inodes[id] = n
	}
	if n.users++; changes {
		n.changers++
	}
	n.turn++
	turn, n.newest = n.turn, nil
	n.stop()
	f.mu.Unlock()
	n.stores.Lock()
	defer n.stores.Unlock()
	return turn
}

func (f *FS) leave(id uint64, changes bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	n := f.inodes[id]
	if changes {
		n.changers--
	}
	if n.users--; n.users == 0 {
		delete(f.inodes, id)
	}
}

func (f *FS) opened(id, fh, turn uint64, writes bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	n, h := f.inodes[id], &handle{writes: writes}
	if n.handles[fh] = h; n.turn == turn {
		n.newest = h
	}
}

// Open ends the filling for older handles, which may see older data.
func (f *FS) Open(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	writes := in.Flags&(syscall.O_ACCMODE|syscall.O_TRUNC) != syscall.O_RDONLY
	turn := f.enter(in.NodeId, writes)
	status := f.RawFileSystem.Open(cancel, in, out)
	if status.Ok() {
		f.opened(in.NodeId, out.Fh, turn, writes)
	} else {
		f.leave(in.NodeId, writes)
	}
	return status
}

// Create counts as an open for writing.
func (f *FS) Create(cancel <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	status := f.RawFileSystem.Create(cancel, in, name, out)
	if status.Ok() {
		f.opened(out.NodeId, out.Fh, f.enter(out.NodeId, true), true)
	}
	return status
}

// SetAttr keeps a late store from making a truncated file long again.
func (f *FS) SetAttr(cancel <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	if _, resizes := in.GetSize(); resizes {
		f.enter(in.NodeId, true)
		defer f.leave(in.NodeId, true)
	}
	return f.RawFileSystem.SetAttr(cancel, in, out)
}

// Release waits for the reads that were made through the handle.
func (f *FS) Release(cancel <-chan struct{}, in *fuse.ReleaseIn) {
	f.mu.Lock()
	var h *handle
	if n := f.inodes[in.NodeId]; n != nil {
		h = n.handles[in.Fh]
		if delete(n.handles, in.Fh); h == n.newest {
			n.newest = nil
			n.stop()
		}
	}
	f.mu.Unlock()
	if h != nil {
		h.workers.Wait()
		defer f.leave(in.NodeId, h.writes)
	}
	f.RawFileSystem.Release(cancel, in)
}

// Read follows the reads that go into the page cache. Only direct ones name a
// lock owner.
func (f *FS) Read(cancel <-chan struct{}, in *fuse.ReadIn, buf []byte) (fuse.ReadResult, fuse.Status) {
	if in.ReadFlags&fuse.READ_LOCKOWNER == 0 && f.cfg.Workers > 0 {
		if r := f.follow(in); r != nil {
			if page := r.pass(cancel, int64(in.Offset)); page != nil {
				return fuse.ReadResultData(page), fuse.OK
			}
		}
	}
	return f.RawFileSystem.Read(cancel, in, buf)
}

// follow returns a run if the read is to wait for it: the read is of one of its
// gates, or has started it.
func (f *FS) follow(in *fuse.ReadIn) *run {
	f.mu.Lock()
	defer f.mu.Unlock()
	n := f.inodes[in.NodeId]
	if n == nil || n.newest == nil || n.changers > 0 {
		return nil
	}
	off, end, reach := int64(in.Offset), int64(in.Offset)+int64(in.Size), 2*f.cfg.ReadAhead
	if r := n.run; r != nil {
		switch {
		case r.isGate(off, end):
			return r
		case off >= r.start-2*reach && end <= r.start:
			return nil // on the way to its first gate
		}
		// The reader has gone elsewhere, or memory is too short to keep the pages.
		n.stop()
	}
	if off < n.high-reach || off > n.high+reach {
		n.high, n.scanned = 0, 0
	}
	n.high, n.scanned = max(n.high, end), n.scanned+end-off
	proven := n.scanned >= startAfter || n.scanned >= max(n.high, startSooner)
	if !proven || n.handles[in.Fh] != n.newest {
		return nil
	}
	n.run = f.newRun(n, *in, n.high+reach)
	return n.run
}
