package mount

import (
	"context"
	"errors"
	"math"
	"path/filepath"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/zarrfs/zarrfs/internal/locks"
	"github.com/zarrfs/zarrfs/internal/mount/reopen"
)

var errSuperseded = errors.New("the file has been replaced or resized since it was opened; open it again")

var lockModes = map[uint32]locks.Mode{
	syscall.F_UNLCK: locks.Unlocked,
	syscall.F_RDLCK: locks.Shared,
	syscall.F_WRLCK: locks.Exclusive,
}

func parseLock(in *fuse.LkIn) locks.Lock {
	return locks.Lock{
		Range: locks.Range{First: int64(in.Lk.Start), Last: int64(min(in.Lk.End, math.MaxInt64))},
		Mode:  lockModes[in.Lk.Typ], Flock: in.LkFlags&fuse.LK_FLOCK != 0, Owner: in.Owner, Handle: in.Fh, PID: in.Lk.Pid,
	}
}

// GetLk finds a conflicting lock in any mount.
func (s *server) GetLk(_ <-chan struct{}, in *fuse.LkIn, out *fuse.LkOut) fuse.Status {
	h := s.handles.get(in.Fh)
	return s.change(&in.InHeader, "lock", h.Path(), func(context.Context) error {
		found, err := h.Locks().Conflict(parseLock(in))
		out.Lk = fuse.FileLock{Start: uint64(found.First), End: uint64(found.Last), Pid: found.PID}
		for kind, mode := range lockModes {
			if mode == found.Mode {
				out.Lk.Typ = kind
			}
		}
		return err
	})
}

// SetLk takes a lock if it is free.
func (s *server) SetLk(cancel <-chan struct{}, in *fuse.LkIn) fuse.Status {
	return s.setLock(cancel, in, nil)
}

// SetLkw is the one request that any signal ends, as on a disk: programs put a time
// limit on a lock with alarm. The kernel restarts it under SA_RESTART.
func (s *server) SetLkw(cancel <-chan struct{}, in *fuse.LkIn) fuse.Status {
	return s.setLock(cancel, in, cancel)
}

func (s *server) setLock(cancel <-chan struct{}, in *fuse.LkIn, waitUntil <-chan struct{}) fuse.Status {
	h := s.handles.get(in.Fh)
	return s.serve(cancel, &in.InHeader, "lock", h.Path(), func(ctx context.Context) error {
		return h.Locks().Set(parseLock(in), waitUntil, func() error { return s.clearPages(ctx, h) })
	})
}

func (s *server) endLocks(in *fuse.InHeader, h *handle, match func(locks.Lock) bool) fuse.Status {
	return s.change(in, "lock", h.Path(), func(context.Context) error { return h.Locks().End(match) })
}

// clearPages makes the kernel write what mappings have changed in an open file, and
// forget its pages. That takes a child process, so it is done only if there may be any.
func (s *server) clearPages(ctx context.Context, h *handle) error {
	opens, fills := h.inode.opens.Load(), h.inode.fills.Load()
	if fills == h.cleared.Load() || s.mountPoint == "" {
		return nil
	}
	if err := reopen.File(ctx, filepath.Join(s.mountPoint, h.Path())); err != nil {
		return err
	}
	if h.inode.opens.Load() == opens {
		return errSuperseded // The name has led to another inode.
	}
	h.cleared.Store(fills)
	return nil
}
