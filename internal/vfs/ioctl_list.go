package vfs

import (
	"context"
	"slices"
	"syscall"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/ioctl"
)

// boxList is the boxes of List requests, a slice for each. It is a selection of no bytes.
type boxList struct {
	parts [][]grid.Box
	count int
}

func (boxList) ReadAt(context.Context, []byte, int64, *arrayio.Loan) (int, error) { return 0, nil }

// withListed returns all the boxes of a request, or keeps them if it is a List. A request
// says how many it expects, so that it never gets those of a batch that was given up.
func (h *fileHandle) withListed(request ioctl.Request) ([]grid.Box, error) {
	var list boxList
	if s := h.selection.Load(); s != nil && request.Listed > 0 {
		list, _ = (*s).(boxList)
	}
	if list.count != request.Listed {
		return nil, ioctl.Refuse(syscall.EINVAL, "%d boxes are listed, not %d", list.count, request.Listed)
	}
	if len(request.Boxes) > 0 {
		list = boxList{append(slices.Clip(list.parts), request.Boxes), list.count + len(request.Boxes)}
	}
	if request.Operation != ioctl.List {
		return slices.Concat(list.parts...), nil
	}
	kept := chosen(list)
	h.selection.Store(&kept)
	return nil, nil
}
