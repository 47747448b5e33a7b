package fs

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"syscall"

	gofs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/zarrfs/zarrfs/internal/locks"
)

var lockModes = map[uint32]locks.Mode{
	syscall.F_UNLCK: locks.Unlocked,
	syscall.F_RDLCK: locks.Shared,
	syscall.F_WRLCK: locks.Exclusive,
}

// lockServer answers the requests that concern locks. It sits in front of go-fuse's
// nodes, which are told neither whose FLUSH it is nor which reads fill pages.
type lockServer struct {
	*pageWatch
	fs      *FS
	tickets atomic.Uint64
	asked   sync.Map // a ticket to the *locker that a node is to fill in
}

func (f *FS) serveLocks(nodes fuse.RawFileSystem) fuse.RawFileSystem {
	f.lockServer = &lockServer{pageWatch: &pageWatch{RawFileSystem: nodes, inodes: map[uint64]*watchedInode{}}, fs: f}
	return f.lockServer
}

// locker finds what is behind a handle's number, which only go-fuse knows, by
// sending its node a GETLK with a ticket for an owner.
func (s *lockServer) locker(header fuse.InHeader, handle uint64) *locker {
	k, ticket := &locker{fs: s.fs, node: header.NodeId, number: handle}, s.tickets.Add(1)
	s.asked.Store(ticket, k)
	s.RawFileSystem.GetLk(nil, &fuse.LkIn{InHeader: header, Fh: handle, Owner: ticket}, &fuse.LkOut{})
	return k
}

func (s *lockServer) redeem(ticket uint64) *locker {
	k, _ := s.asked.LoadAndDelete(ticket)
	return k.(*locker)
}

var _ = []gofs.NodeGetlker{(*fileNode)(nil), (*viewNode)(nil)}

// Getlk answers lockServer.locker.
func (n *fileNode) Getlk(_ context.Context, handle gofs.FileHandle, ticket uint64, _ *fuse.FileLock, _ uint32, _ *fuse.FileLock) syscall.Errno {
	k, h := n.file.fs.lockServer.redeem(ticket), handle.(*fileHandle)
	k.name, k.file, k.source, k.handle = n.file.name, n.file.lockable(), &h.source, h
	k.openers, k.private = &n.file.openers, n.file.isPrivate
	return 0
}

// Getlk answers lockServer.locker.
func (n *viewNode) Getlk(_ context.Context, handle gofs.FileHandle, ticket uint64, _ *fuse.FileLock, _ uint32, _ *fuse.FileLock) syscall.Errno {
	k, h := n.fs.lockServer.redeem(ticket), handle.(*viewHandle)
	k.name, k.file, k.source, k.handle = func() string { return n.built.path }, n.lockable(), &h.source, h
	k.openers, k.private = &n.openers, func() bool { return false }
	return 0
}

func parseLock(in *fuse.LkIn) locks.Lock {
	return locks.Lock{
		Range: locks.Range{First: int64(in.Lk.Start), Last: int64(min(in.Lk.End, math.MaxInt64))},
		Mode:  lockModes[in.Lk.Typ], Flock: in.LkFlags&fuse.LK_FLOCK != 0, Owner: in.Owner, Handle: in.Fh, PID: in.Lk.Pid,
	}
}

// GetLk finds a conflicting lock in any mount.
func (s *lockServer) GetLk(_ <-chan struct{}, in *fuse.LkIn, out *fuse.LkOut) fuse.Status {
	k := s.locker(in.InHeader, in.Fh)
	found, err := s.fs.locks.Conflict(k.file, parseLock(in))
	out.Lk = fuse.FileLock{Start: uint64(found.First), End: uint64(found.Last), Pid: found.PID}
	for kind, mode := range lockModes {
		if mode == found.Mode {
			out.Lk.Typ = kind
		}
	}
	return fuse.Status(k.report(err))
}

// SetLk takes a lock if it is free.
func (s *lockServer) SetLk(cancel <-chan struct{}, in *fuse.LkIn) fuse.Status {
	return fuse.Status(s.locker(in.InHeader, in.Fh).set(&fuse.Context{Caller: in.Caller, Cancel: cancel}, parseLock(in), false))
}

// SetLkw waits for a lock.
func (s *lockServer) SetLkw(cancel <-chan struct{}, in *fuse.LkIn) fuse.Status {
	return fuse.Status(s.locker(in.InHeader, in.Fh).set(&fuse.Context{Caller: in.Caller, Cancel: cancel}, parseLock(in), true))
}

// Flush ends the fcntl locks that the closing process has on the file.
func (s *lockServer) Flush(cancel <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	status := s.pageWatch.Flush(cancel, in)
	errno := s.locker(in.InHeader, in.Fh).end(func(l locks.Lock) bool { return !l.Flock && l.Owner == in.LockOwner })
	if status.Ok() {
		return fuse.Status(errno)
	}
	return status
}

// Release ends the locks that the open file owns. It goes by the handle, because
// the kernel may already have given the owner's number to another open file.
func (s *lockServer) Release(cancel <-chan struct{}, in *fuse.ReleaseIn) {
	_ = s.locker(in.InHeader, in.Fh).end(func(l locks.Lock) bool { return l.Handle == in.Fh }) // It has been logged.
	s.pageWatch.Release(cancel, in)
}
