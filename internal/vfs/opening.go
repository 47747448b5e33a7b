package vfs

import (
	"context"
	"time"

	"github.com/zarrfs/zarrfs/internal/view"
)

// open(2) reaches us as a lookup, which needs a view's size and so its nodes, and then an
// open, which needs them as of the call. For a remote group that would be every member's
// metadata twice. So such a name is looked up at each use, which makes a thread's latest
// lookup a part of its open(2), and what that lookup fetched is new enough.

// maxOpenDelay is how soon the open must follow.
const maxOpenDelay = time.Second

type lookup struct{ began, ended time.Time }

// isCostly reports whether a kind of view takes a request for each member of a group.
func (f *FS) isCostly(kind *view.Kind) bool {
	return kind.OfGroup && kind.Inputs != nil && f.catalog.IsDistant()
}

func (f *FS) noteLookup(ctx context.Context, e entry, began time.Time) {
	if thread := threadOf(ctx); thread != 0 && f.isCostly(e.kind) {
		f.lookups.Add(retry{thread, inodeNumber(e.node.Path, e.kindName())}, lookup{began, time.Now()})
	}
}

// openBegan returns a time within the caller's open(2). A file that is open already can be
// opened through /proc, with no lookup.
func (n *computed) openBegan(ctx context.Context) time.Time {
	attempt := retry{threadOf(ctx), n.built.id.Inode}
	l, ok := n.fs.lookups.Peek(attempt)
	n.fs.lookups.Remove(attempt)
	if !ok || time.Since(l.ended) > maxOpenDelay || n.openers.any() {
		return time.Now()
	}
	return l.began
}
