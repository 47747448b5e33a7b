package vfs

import (
	"context"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/view"
)

// jsonKind shows metadata only, so writes leave its time alone.
const jsonKind = "json"

// smallSelection is a size that nobody names to read only part of.
const smallSelection = 8 << 20

var errComputed = refuse(syscall.EACCES, "the file is computed; only .raw, .npy and .json files can be written")

// computed is a view that has no writer.
type computed struct {
	fs    *FS
	built *builtView

	openers openers
	// newest is what the latest open found. It has built's size, but may differ in
	// the parts that depend on chunks.
	newest atomic.Pointer[builtView]
}

var _ File = (*computed)(nil)

func (n *computed) Path() string { return n.built.path }

// Attr shows the size that the lookup computed.
func (n *computed) Attr() Attr {
	b := n.built
	paths := make([]string, len(b.nodes))
	for i, node := range b.nodes {
		paths[i] = node.Path
	}
	a := Attr{ID: b.id, Mode: 0o444, Size: b.size(), BlockSize: pageSize, Modified: time.Now()}
	a.AlwaysLookUp = n.fs.isCostly(b.kind)
	n.fs.restrict(&a, paths...)
	return a
}

func (n *computed) Stat(ctx context.Context) Attr {
	a, b := n.Attr(), n.built
	a.Inode = n.fs.aliases.shown(ctx, b.id)
	known := !b.node.Modified.IsZero()
	if a.Modified = b.node.Modified; b.kind.Name != jsonKind || b.places != "" {
		a.Modified, known = n.fs.arrays.Modified(ctx, b.nodes)
	}
	if !known {
		a.Modified, a.Guessed = n.openers.guess(ctx), true
	}
	return a
}

func (n *computed) Change(_ context.Context, c Change) error {
	if c.Size != nil {
		return errComputed
	}
	return nil
}

func isChanging(flags uint32) bool { return isWriting(flags) || flags&syscall.O_TRUNC != 0 }

func (n *computed) Open(ctx context.Context, flags uint32) (Handle, error) {
	if isChanging(flags) {
		return nil, errComputed
	}
	var changed time.Time
	if n.built.kind.SharedByInode {
		changed = n.fs.arrays.LastChange(ctx, n.built.nodes) // before anything is read
	}
	built, err := n.current(ctx)
	if err != nil {
		return nil, err
	}
	return n.open(ctx, built, changed)
}

func (n *computed) open(ctx context.Context, built *builtView, changed time.Time) (Handle, error) {
	if built.err != nil {
		return nil, built.err
	}
	h := &computedHandle{node: n, built: built, source: source{fs: n.fs}}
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
	if built.kind.SharedByInode {
		h.shared = n.fs.aliases.add(ctx, n.built.id, changed)
	}
	return h, nil
}

// current returns an up-to-date build that has the Node's size.
func (n *computed) current(ctx context.Context) (*builtView, error) {
	old := n.built
	ctx = n.fs.catalog.Since(ctx, n.openBegan(ctx))
	nodes, err := n.fs.refreshNodes(ctx, old.subject)
	if err != nil {
		return nil, err
	}
	built, changed := old, !slices.Equal(nodes, old.nodes)
	if !changed && old.volatile {
		if built, err = n.fs.build(ctx, old.subject, old.path, nodes); err != nil {
			return nil, err
		}
		if changed = !built.isLike(old); changed {
			n.fs.remember(built)
			built = old
		}
	}
	return built, n.fs.outdated(ctx, old.id, changed)
}

// computedHandle is one open of a computed view.
type computedHandle struct {
	node   *computed
	built  *builtView
	opener *opener
	shared *sharedOpen // or nil
	source source

	promised atomic.Bool
}

func (h *computedHandle) Path() string   { return h.built.path }
func (h *computedHandle) Size() int64    { return h.built.size() }
func (h *computedHandle) Computed() bool { return true }
func (h *computedHandle) Flush() error   { return nil }
func (h *computedHandle) Sync() error    { return nil }

func (h *computedHandle) Edition(context.Context) (Edition, bool) { return Edition{}, false }

func (h *computedHandle) Read(ctx context.Context, p []byte, off int64, route Route, loan *arrayio.Loan) (int, error) {
	content := h.built.content
	if route != Direct {
		h.source.catchUp(h.node.openers.total())
		content = h.node.newest.Load().content
	}
	n := min(int64(len(p)), content.Size()-off)
	if n <= 0 {
		return 0, nil
	}
	h.source.asked.add(off, n)
	// A program that wants less of a large selection maps it, or asks for little at a time.
	plain, ok := content.(*view.Plain)
	wantsAll := n > largeBlockSize || n >= pageSize && content.Size() <= smallSelection
	if ok && route == Direct && off <= int64(len(plain.Header))+pageSize && wantsAll && !h.promised.Swap(true) {
		h.source.promise(ctx, plain.Array)
	}
	if array, at := view.Verbatim(content, off, n); array != nil {
		return h.node.fs.served(int(n), h.source.lend(ctx, array, p[:n], at, loan))
	}
	return h.node.fs.served(int(n), content.ReadAt(ctx, &h.source, p[:n], off))
}

func (h *computedHandle) Write(context.Context, []byte, int64, Route) error {
	return quietError(syscall.EBADF)
}

func (h *computedHandle) Ioctl(context.Context, []byte, []byte) error {
	return quietError(syscall.ENOTTY)
}

// Release ends the handle's read-ahead.
func (h *computedHandle) Release() error {
	h.node.fs.aliases.remove(h.shared)
	h.node.openers.remove(h.opener)
	h.source.close()
	if b := h.built; b.part == nil {
		h.node.fs.advise(b.path, b.entry, &h.source)
	}
	return nil
}
