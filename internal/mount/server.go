// Package mount puts a vfs.FS under the kernel. It is the only package that speaks
// FUSE: it numbers inodes and handles, chooses between direct and cached I/O, and
// lets no signal end a call. The rules of names and writing are not here.
//
// A read is filled or fails, because the kernel takes a short one for the end of the
// file. Nothing here calls into the mount or touches the kernel's pages: a thread
// that waits for its own process survives even SIGKILL. An open keeps the pages that
// were cached before it only if vfs says that they are current.
//
// The locks of its tables are never held during a call to vfs.
package mount

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/zarrfs/zarrfs/internal/chain/buffers"
	"github.com/zarrfs/zarrfs/internal/mem"
	"github.com/zarrfs/zarrfs/internal/vfs"
)

// server answers the requests of the kernel, or of a mock of it.
type server struct {
	fuse.RawFileSystem // refuses what is not implemented here

	fs *vfs.FS
	io IOMode

	// Tests replace these.
	isDying func(thread uint32) bool
	buffer  func(size int) *buffers.Buffer

	// Mount sets these before the first request.
	mapsDirectIO bool
	mountPoint   string

	replies  mem.Budget
	watch    watch
	inodes   inodeTable
	fleeting pruner
	handles  numbered[*handle]
	listings numbered[*atomic.Pointer[vfs.Listing]]
}

func newServer(fs *vfs.FS, io IOMode) *server {
	s := &server{
		RawFileSystem: fuse.NewDefaultRawFileSystem(),
		fs:            fs, io: io, isDying: isDying, buffer: buffers.Get, mapsDirectIO: true, replies: mem.NewBudget(maxReplies),
	}
	root := fs.Root()
	s.inodes.remember(root, root.Attr().ID) // It gets the first number, which is the kernel's for it.
	return s
}

func (s *server) String() string { return "zarrfs" }

func callerOf(in *fuse.InHeader) vfs.Caller {
	return vfs.Caller{Owner: vfs.Owner{UID: in.Uid, GID: in.Gid}, Thread: in.Pid}
}

// serve runs one request that changes nothing. It gives up only if the caller is
// being killed.
func (s *server) serve(cancel <-chan struct{}, in *fuse.InHeader, op, name string, do func(context.Context) error) (status fuse.Status) {
	ctx := &untilKilled{Context: &fuse.Context{Cancel: cancel}, thread: in.Pid, isDying: s.isDying}
	defer ctx.end()
	defer func() {
		if p := recover(); p != nil {
			status = s.panicked(op, name, p)
		}
	}()
	err := do(vfs.WithCaller(ctx, callerOf(in)))
	if err != nil && ctx.Err() != nil {
		return fuse.Status(syscall.EINTR)
	}
	return fuse.Status(s.fs.Report(op, name, err))
}

// change is serve for a request that must run to its end. It ignores signals, and
// relies on the store's timeouts.
func (s *server) change(in *fuse.InHeader, op, name string, do func(context.Context) error) fuse.Status {
	return s.serve(nil, in, op, name, do)
}

func (s *server) panicked(op, name string, p any) fuse.Status {
	if store := s.fs.Store(); store.Stats().Fail(fmt.Errorf("%s %q: panic: %v", op, name, p)) {
		store.Log().Error(op+" panicked", "file", name, "cause", p, "stack", string(debug.Stack()))
	}
	return fuse.EIO
}
