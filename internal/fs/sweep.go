package fs

import (
	"context"
	"sync"
	"sync/atomic"
	"syscall"

	gofs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// sweep is a listing that a thread holds open in a mount with --allow-delete.
//
// "rm -r" and its kin keep a directory open, unlink every name that it listed,
// and give up on the directory if one fails. But computed views cannot be
// removed, and an array's views all go with the first. So that thread, and no
// other, may unlink each listed name once, to no effect if need be.
type sweep struct {
	dirStream
	table   *sweepTable
	key     sweepKey
	names   sync.Map    // of the files that it has not unlinked
	started atomic.Bool // it has deleted an array
}

type dirStream interface {
	gofs.DirStream
	gofs.FileSeekdirer
}

type sweepKey struct {
	thread uint32
	dir    string
}

// sweepTable holds each thread's latest open listing of each directory.
type sweepTable struct{ open sync.Map }

// add returns the stream of a listing, which the kernel closes.
func (t *sweepTable) add(ctx context.Context, dir string, list []fuse.DirEntry) gofs.DirStream {
	s := &sweep{dirStream: gofs.NewListDirStream(list).(dirStream), table: t, key: sweepKey{threadOf(ctx), dir}}
	for _, e := range list {
		if e.Mode == syscall.S_IFREG {
			s.names.Store(e.Name, nil)
		}
	}
	t.open.Store(s.key, s)
	return s
}

// find returns the caller's sweep of a directory, or an empty one.
func (t *sweepTable) find(ctx context.Context, dir string) *sweep {
	if s, ok := t.open.Load(sweepKey{threadOf(ctx), dir}); ok {
		return s.(*sweep)
	}
	return &sweep{}
}

// Close implements gofs.DirStream.
func (s *sweep) Close() { s.table.open.CompareAndDelete(s.key, s) }

func (s *sweep) start() { s.started.Store(true) }

// take reports whether a name was listed, and has not been taken before.
func (s *sweep) take(name string) bool {
	_, listed := s.names.LoadAndDelete(name)
	return listed
}

// remnant returns what the sweep finds under a name that is gone.
func (s *sweep) remnant(f *FS, name string) (node, error) {
	if _, listed := s.names.Load(name); !listed || !s.started.Load() {
		return nil, errNoEntry
	}
	return &remnantNode{fs: f, identity: f.newIdentity(inodeNumber(s.key.dir, name)), sweep: s, name: name}, nil
}

// remnantNode is an empty file that exists only to be unlinked.
type remnantNode struct {
	gofs.Inode
	fs       *FS
	identity gofs.StableAttr
	sweep    *sweep
	name     string
}

var _ interface {
	gofs.NodeOpener
	gofs.NodeGetattrer
} = (*remnantNode)(nil)

func (n *remnantNode) id() gofs.StableAttr { return n.identity }

func (n *remnantNode) attr(out *fuse.Attr) {
	fillAttr(out, 0, n.fs.started)
	out.Mode = 0o666
	n.fs.restrict(out, n.sweep.key.dir)
}

// Getattr shows an empty file.
func (n *remnantNode) Getattr(_ context.Context, _ gofs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	return getattr(n, n.fs.started, out)
}

// Open makes the kernel look the name up again, and find it gone.
func (n *remnantNode) Open(context.Context, uint32) (gofs.FileHandle, uint32, syscall.Errno) {
	n.sweep.take(n.name)
	return nil, 0, syscall.ESTALE
}
