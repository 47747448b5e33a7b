package fs

import (
	"context"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	gofs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/zarrfs/zarrfs/internal/arrayio"
)

// jsonKind shows metadata only, so writes leave its time alone.
const jsonKind = "json"

var errComputed = refuse(syscall.EACCES, "the file is computed; only .raw and .npy files can be written")

// viewNode is the inode of a read-only view.
type viewNode struct {
	gofs.Inode
	fs    *FS
	built *builtView

	openers openers
	// newest is what the latest open found. It has built's size, but may differ in
	// the parts that depend on chunks.
	newest atomic.Pointer[builtView]
}

var _ interface {
	gofs.NodeOpener
	gofs.NodeGetattrer
	gofs.NodeSetattrer
	gofs.NodeStatfser
} = (*viewNode)(nil)

func (n *viewNode) id() gofs.StableAttr { return n.built.id }

func (n *viewNode) attr(out *fuse.Attr) {
	b := n.built
	paths := make([]string, len(b.nodes))
	for i, node := range b.nodes {
		paths[i] = node.Path
	}
	fillAttr(out, b.size(), time.Now())
	out.Mode = 0o444
	n.fs.restrict(out, paths...)
}

// Getattr shows the size that the lookup computed.
func (n *viewNode) Getattr(ctx context.Context, _ gofs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	b := n.built
	modified, known := b.node.Modified, !b.node.Modified.IsZero()
	if b.kind.Name != jsonKind {
		modified, known = n.fs.arrays.Modified(ctx, b.nodes)
	}
	if !known {
		modified = n.openers.guess(ctx)
	}
	return getattr(n, modified, out)
}

// Setattr refuses a new size, and accepts and ignores the rest.
func (n *viewNode) Setattr(ctx context.Context, _ gofs.FileHandle, in *fuse.SetAttrIn, out *fuse.AttrOut) syscall.Errno {
	if _, ok := in.GetSize(); ok {
		return n.fs.report("truncate", n.built.path, errComputed)
	}
	return n.Getattr(ctx, nil, out)
}

// Open sees everything that was stored before it.
func (n *viewNode) Open(ctx context.Context, flags uint32) (handle gofs.FileHandle, openFlags uint32, errno syscall.Errno) {
	errno = n.fs.serve(ctx, "open", n.built.path, func(ctx context.Context) error {
		if isWriting(flags) || flags&syscall.O_TRUNC != 0 {
			return errComputed
		}
		built, err := n.current(ctx)
		if err != nil {
			return err
		}
		if built.err != nil {
			return built.err
		}
		h := &viewHandle{node: n, built: built, source: source{fs: n.fs}}
		for _, node := range built.nodes {
			// The handle is of these arrays, not of others that come to have their paths.
			if node != nil && node.Array != nil && built.kind.Name != jsonKind {
				_, _ = h.source.openNode(ctx, node) // A read meets the error again.
			}
		}
		n.newest.Store(built)
		var number int64
		h.opener, number = n.openers.add(ctx)
		h.source.opens.Store(number)
		h.io = n.fs.chooseIO(flags, built.size(), true)
		handle, openFlags = h, h.io.flags
		return nil
	})
	return handle, openFlags, errno
}

// current returns an up-to-date build that has the inode's size.
func (n *viewNode) current(ctx context.Context) (*builtView, error) {
	old := n.built
	nodes, err := n.fs.refreshNodes(ctx, old.entry)
	if err != nil {
		return nil, err
	}
	built, changed := old, !slices.Equal(nodes, old.nodes)
	if !changed && old.volatile {
		if built, err = n.fs.build(ctx, old.entry, old.path, nodes); err != nil {
			return nil, err
		}
		if changed = built.size() != old.size(); changed {
			n.fs.built.Add(keyOf(old.entry), built)
			built = old
		}
	}
	return built, n.fs.outdated(ctx, old.id, changed)
}

// Statfs describes the store's space.
func (n *viewNode) Statfs(_ context.Context, out *fuse.StatfsOut) syscall.Errno {
	return n.fs.statfs(out)
}

// viewHandle is one open of a read-only view.
type viewHandle struct {
	node   *viewNode
	built  *builtView
	opener *opener
	io     ioChoice
	source source
}

var _ interface {
	gofs.FileReader
	gofs.FileFsyncer
	gofs.FileReleaser
} = (*viewHandle)(nil)

// Read fills dest unless the file ends first.
func (h *viewHandle) Read(ctx context.Context, dest []byte, off int64) (fuse.ReadResult, syscall.Errno) {
	content := h.built.content
	if fillsPages(ctx) {
		h.source.catchUp(h.node.openers.total())
		content = h.node.newest.Load().content
	}
	return h.source.fs.read(ctx, h.built.path, dest, func(ctx context.Context, _ *arrayio.Loan) (int, error) {
		n := min(int64(len(dest)), content.Size()-off)
		if n <= 0 {
			return 0, nil
		}
		return int(n), content.ReadAt(ctx, &h.source, dest[:n], off)
	})
}

// Fsync has nothing to commit.
func (h *viewHandle) Fsync(context.Context, uint32) syscall.Errno { return 0 }

// Release ends the handle's read-ahead.
func (h *viewHandle) Release(context.Context) syscall.Errno {
	h.source.fs.endIO(h.io)
	h.node.openers.remove(h.opener)
	h.source.close()
	return 0
}
