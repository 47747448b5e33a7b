package mount

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/zarrfs/zarrfs/internal/ioctl"
	"github.com/zarrfs/zarrfs/internal/locks"
	"github.com/zarrfs/zarrfs/internal/vfs"
)

// handle is an open file.
type handle struct {
	vfs.Handle
	inode   *inode
	direct  bool // it bypasses the page cache
	writing bool
	commits sync.WaitGroup // may outlast their requests
	cleared atomic.Uint64  // the inode's fills that the kernel is known to have forgotten

	dropping atomic.Pointer[vfs.Edition] // until its open is known to have dropped the pages
}

func (s *server) Open(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	n := s.inodes.get(in.NodeId)
	return s.serve(cancel, &in.InHeader, "open", n.Path(), func(ctx context.Context) error {
		h, err := n.Node.(vfs.File).Open(ctx, in.Flags)
		if err == nil {
			s.opened(ctx, n, h, in.Flags, out)
		}
		return err
	})
}

func (s *server) opened(ctx context.Context, n *inode, opened vfs.Handle, flags uint32, out *fuse.OpenOut) {
	h := &handle{Handle: opened, inode: n, writing: flags&syscall.O_ACCMODE != syscall.O_RDONLY}
	keeps := h.keepsPages(ctx, flags)
	if h.direct = s.bypassesCache(h, flags, keeps && n.mapped.Load()); h.direct {
		out.OpenFlags = fuse.FOPEN_DIRECT_IO | fuse.FOPEN_PARALLEL_DIRECT_WRITES
	}
	if out.Fh = s.handles.add(h); keeps {
		out.OpenFlags |= fuse.FOPEN_KEEP_CACHE
		return
	}
	n.opens.Add(1)
	h.cleared.Store(n.fills.Load())
}

// route relies on this: only direct requests name a lock owner.
func (h *handle) route(hasOwner bool) vfs.Route {
	if hasOwner {
		return vfs.Direct
	}
	if h.inode.fills.Add(1); h.direct {
		h.inode.mapped.Store(true)
	}
	return vfs.Cached
}

func (s *server) Read(cancel <-chan struct{}, in *fuse.ReadIn, buf []byte) (fuse.ReadResult, fuse.Status) {
	h, r := s.handles.get(in.Fh), &reply{by: s, prompt: s.watch.begin()}
	h.noteOpened()
	status := s.serve(cancel, &in.InHeader, "read", h.Path(), func(ctx context.Context) (err error) {
		if buf, err = r.prepare(ctx, buf); err != nil {
			return err
		}
		r.size, err = h.Read(ctx, buf, int64(in.Offset), h.route(in.ReadFlags&fuse.READ_LOCKOWNER != 0), &r.loan)
		return err
	})
	if status.Ok() && r.size > 0 {
		r.parts = r.loan.Slices(buf[:r.size])
		return r, fuse.OK
	}
	r.prompt = false // This comes before the reply.
	if r.Done(); !status.Ok() {
		return nil, status // go-fuse would let any result hide the error
	}
	return fuse.ReadResultData(nil), fuse.OK
}

// Write is what go-fuse falls back on, since there is no Writev.
func (s *server) Write(_ <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	h, route := s.handles.get(in.Fh), vfs.Mapped
	if in.WriteFlags&fuse.WRITE_CACHE == 0 {
		route = h.route(in.WriteFlags&fuse.WRITE_LOCKOWNER != 0)
	}
	status := s.change(&in.InHeader, "write", h.Path(), func(ctx context.Context) error {
		return h.Write(ctx, data, int64(in.Offset), route)
	})
	if !status.Ok() {
		return 0, status
	}
	return uint32(len(data)), fuse.OK
}

func (s *server) commit(in *fuse.InHeader, h *handle, do func() error) fuse.Status {
	return s.change(in, "commit", h.Path(), func(context.Context) error { return do() })
}

// Flush also ends the fcntl locks that the closing process has on the file.
func (s *server) Flush(cancel <-chan struct{}, request *fuse.FlushIn) fuse.Status {
	h, in := s.handles.get(request.Fh), *request
	h.noteOpened()
	flush := func() fuse.Status {
		status := s.commit(&in.InHeader, h, h.Flush)
		unlocked := s.endLocks(&in.InHeader, h, func(l locks.Lock) bool { return !l.Flock && l.Owner == in.LockOwner })
		return cmp.Or(status, unlocked)
	}
	if !h.writing {
		return flush()
	}
	return s.outlastKill(cancel, in.Pid, &h.commits, flush)
}

func (s *server) Fsync(cancel <-chan struct{}, request *fuse.FsyncIn) fuse.Status {
	h, in := s.handles.get(request.Fh), request.InHeader
	return s.outlastKill(cancel, in.Pid, &h.commits, func() fuse.Status { return s.commit(&in, h, h.Sync) })
}

// Release can only log a failure. It ends the locks that the open file owns, and
// goes by the handle: the kernel may have given the owner's number to another.
func (s *server) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	h := s.handles.remove(in.Fh)
	h.commits.Wait()
	s.endLocks(&in.InHeader, h, func(l locks.Lock) bool { return l.Handle == in.Fh })
	s.commit(&in.InHeader, h, h.Release)
}

func (s *server) Fallocate(<-chan struct{}, *fuse.FallocateIn) fuse.Status { return fuse.ENOTSUP }

// Ioctl gives a failure as a negative result, which the caller sees as an errno.
// With an errno of the request's own, the kernel would not copy the reason back.
func (s *server) Ioctl(cancel <-chan struct{}, in *fuse.IoctlIn, request []byte, out *fuse.IoctlOut, reply []byte) fuse.Status {
	if _, isDir := s.inodes.get(in.NodeId).Node.(*vfs.Dir); isDir || in.Cmd != ioctl.Command || len(reply) != ioctl.Size {
		return fuse.Status(syscall.ENOTTY)
	}
	h := s.handles.get(in.Fh)
	out.Result = -int32(s.serve(cancel, &in.InHeader, "ioctl", h.Path(), func(ctx context.Context) error {
		return h.Ioctl(ctx, request, reply)
	}))
	return fuse.OK
}
