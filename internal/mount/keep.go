package mount

import (
	"context"
	"syscall"
)

// The kernel forgets an inode's pages at each open, unless it is told to keep them. It
// does so after the reply, so only a later request of that handle proves them gone.
// From then on they are all of that open's edition, or newer.

// keepsPages reports whether a new handle may share the pages from before it. O_DIRECT
// is how a lock asks for them to be dropped.
func (h *handle) keepsPages(ctx context.Context, flags uint32) bool {
	edition, known := h.Edition(ctx)
	if !known {
		return false
	}
	if pages := h.inode.pages.Load(); pages != nil && *pages == edition && flags&syscall.O_DIRECT == 0 {
		return true
	}
	h.dropping.Store(&edition)
	return false
}

// noteOpened is for a request that the kernel sends only after the open has returned.
func (h *handle) noteOpened() {
	if h.dropping.Load() == nil {
		return
	}
	if edition := h.dropping.Swap(nil); edition != nil {
		h.inode.pages.Store(edition)
	}
}
