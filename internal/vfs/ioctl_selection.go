package vfs

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/ioctl"
	"github.com/zarrfs/zarrfs/internal/metadata"
)

// maxChunksSearched bounds the search for an irregular axis's smallest chunk.
const maxChunksSearched = 1 << 16

func (h *fileHandle) choose(s chosen, size int64, reply []byte) {
	h.selection.Store(&s)
	ioctl.SetLength(reply, size)
}

// oneRequest is the most that the kernel asks for at once.
const oneRequest = 1 << 20

// boxSelection is packed boxes. It holds none of their bytes: each read decodes
// what it covers.
type boxSelection struct {
	handle *fileHandle
	from   *arrays.Reader
	boxes  *ioctl.Packed
	// promised is set for one box of several requests. Those are a scan of it.
	promised bool
}

func (h *fileHandle) selectBoxes(ctx context.Context, from *arrays.Reader, boxes *ioctl.Packed, reply []byte) error {
	s := &boxSelection{h, from, boxes, len(boxes.Boxes()) == 1 && boxes.Size() > oneRequest}
	if s.promised {
		if err := from.Promise(ctx, boxes.Boxes()[0].Region()); err != nil {
			return err
		}
	}
	h.choose(s, boxes.Size(), reply)
	return nil
}

func (s *boxSelection) ReadAt(ctx context.Context, p []byte, off int64, loan *arrayio.Loan) (int, error) {
	if err := s.handle.checkLength(s.boxes, s.from.Version); err != nil {
		return 0, err
	}
	if p = p[:max(0, min(int64(len(p)), s.boxes.Size()-off))]; s.promised && len(p) > 0 {
		return len(p), s.from.LendRegion(ctx, p, off, s.boxes.Boxes()[0].Region(), loan)
	}
	return len(p), s.boxes.ReadAt(p, off, func(p []byte, boxes []grid.Box) error { return s.from.ReadBoxes(ctx, p, boxes...) })
}

type textSelection []byte

func (s textSelection) ReadAt(_ context.Context, p []byte, off int64, _ *arrayio.Loan) (int, error) {
	return copy(p, s[min(off, int64(len(s))):]), nil
}

// description is what a Describe request selects.
type description struct {
	Metadata      metadata.Summary `json:"metadata"`
	Descr         string           `json:"descr"`
	Extension     string           `json:"extension"`
	SmallestChunk []int64          `json:"smallest_chunk"`
	Offset        int64            `json:"offset"`
	Path          string           `json:"path"`
}

func (h *fileHandle) describe(ctx context.Context, v *arrays.Version, reply []byte) error {
	node, err := h.file.fs.catalog.Lookup(ctx, v.Path)
	if err != nil {
		return err
	}
	if v.Ended() != nil || node.Array == nil || !slices.Equal(node.Array.Shape, v.Meta.Shape) {
		return ErrOutdated
	}
	meta := v.Meta
	d := description{
		Metadata:      node.Summary,
		Descr:         meta.Type.Descr(),
		SmallestChunk: smallestChunk(meta.Chunks),
		Offset:        h.file.Status().Size - meta.Size(),
		Path:          v.Path,
	}
	if meta.Type.Kind == dtype.Extension {
		d.Extension = meta.Type.Name
	}
	text, err := json.Marshal(d)
	if err == nil {
		h.choose(textSelection(text), int64(len(text)), reply)
	}
	return err
}

// smallestChunk returns, for each axis, a size of at least one that no chunk is below.
func smallestChunk(g grid.Grid) []int64 {
	sizes, regular := make([]int64, len(g.Shape())), g.IsRegular()
	for axis, count := range g.Counts() {
		size := g.Largest()[axis]
		if !regular && count > maxChunksSearched {
			size = 1
		}
		for n := int64(0); !regular && size > 1 && n < count; n++ {
			_, this := g.Extent(axis, n)
			size = min(size, this)
		}
		sizes[axis] = max(size, 1)
	}
	return sizes
}
