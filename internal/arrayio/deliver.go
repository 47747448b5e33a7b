package arrayio

import (
	"context"
	"fmt"

	"github.com/zarrfs/zarrfs/internal/arrayio/deliver"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/offload"
	"github.com/zarrfs/zarrfs/internal/panics"
)

// Unsaved is written data that is not in the store yet.
type Unsaved interface {
	// Touches reports whether any of the chunk's bytes differ from the store's.
	Touches(chunk int64) bool
	// ReadBox is Reader.ReadBoxes of one box, with those bytes laid over the stored ones.
	ReadBox(ctx context.Context, r *Reader, p []byte, box grid.Box) error
}

// Deliver places boxes inside the array in another process's GPU memory, each in C order and one
// after another. Their total size must equal the buffer's Length. unsaved may
// be nil. Errors include offload.ErrUnavailable and offload.ErrBadBuffer.
func (r *Reader) Deliver(ctx context.Context, dst offload.Foreign, boxes []grid.Box, unsaved Unsaved) error {
	a, e := r.array, r.array.engine
	var total int64
	for _, box := range boxes {
		total = min(total+grid.Volume(box.Shape)*a.Meta.Type.Size, grid.MaxProduct)
	}
	if total != dst.Length {
		return fmt.Errorf("%w: the boxes hold %d bytes and the buffer %d", offload.ErrBadBuffer, total, dst.Length)
	}
	parts := grid.Parts(a.Meta.Type.Size, boxes...)
	onGPU := a.Meta.Codec.Plannable()
	if len(parts) == 1 && onGPU && e.gpu.Ready() {
		r.plan(a.slabs.Region, parts, true, nil)
	}
	return e.courier.Boxes(ctx, deliver.Source{
		Meta:   a.Meta,
		OnGPU:  func(chunk int64) bool { return onGPU && (unsaved == nil || !unsaved.Touches(chunk)) },
		Stored: r.holdStored,
		Decoded: func(ctx context.Context, p []byte, box grid.Box) error {
			if unsaved != nil {
				return unsaved.ReadBox(ctx, r, p, box)
			}
			return r.gather(ctx, p, grid.Parts(a.Meta.Type.Size, box), way{array: a}, nil)
		},
	}, boxes, dst)
}

// holdStored caches chunks as they are stored, so that a job which comes back to them
// pays only for the GPU's work. A local one that was used up makes room for the next at
// once: the kernel caches it too, and pinning new memory takes longer than delivering.
func (r *Reader) holdStored(ctx context.Context, chunks []grid.Cell) (stored []deliver.Stored, release func(usedUp []grid.Cell), err error) {
	a, c := r.array, r.array.engine.cache
	var held []*entry
	hold := func(p grid.Piece, e *entry) {
		c.Retain(e)
		s := deliver.Stored{Chunk: p.Chunk, Missing: e.Buffer == nil}
		if held = append(held, e); !s.Missing {
			shape, _ := a.geometry(p.Chunk)
			s.Job = a.gpuJob(e.Buffer, e.Buffer.Bytes[:e.Value.length], shape)
		}
		stored = append(stored, s)
	}
	err = panics.Run(func() error {
		return r.visit(ctx, a.batchOf(chunks, true, r.since.Load()), way{array: a}, hold, func() {})
	})
	return stored, func(usedUp []grid.Cell) {
		for _, e := range held {
			c.Release(e)
		}
		if !a.Remote {
			c.Forget(a.batchOf(usedUp, true, 0).keys...)
		}
	}, err
}
