package arrayio

import (
	"context"
	"fmt"

	"github.com/zarrfs/zarrfs/internal/arrayio/deliver"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/mem"
	"github.com/zarrfs/zarrfs/internal/offload"
)

// Unsaved is written data that is not in the store yet.
type Unsaved interface {
	// Touches reports whether any of the chunk's bytes differ from the store's.
	Touches(chunk int64) bool
	// ReadBox is Reader.ReadBox with those bytes laid over the stored ones.
	ReadBox(ctx context.Context, r *Reader, p []byte, box grid.Box) error
}

// Deliver places boxes in another process's GPU memory, each in C order and one
// after another. Their total size must equal the buffer's Length. unsaved may
// be nil. Errors include offload.ErrUnavailable and offload.ErrBadBuffer.
func (r *Reader) Deliver(ctx context.Context, dst offload.Foreign, boxes []grid.Box, unsaved Unsaved) error {
	a, e := r.array, r.array.engine
	var total int64
	for _, box := range boxes {
		if err := a.Meta.Chunks.Check(box); err != nil {
			return err
		}
		total = min(total+grid.Volume(box.Shape)*a.Meta.Type.Size, grid.MaxProduct)
	}
	if total != dst.Length {
		return fmt.Errorf("%w: the boxes hold %d bytes and the buffer %d", offload.ErrBadBuffer, total, dst.Length)
	}
	if err := e.needGPU(); err != nil {
		return err
	}
	parts := grid.Parts(a.Meta.Type.Size, boxes...)
	onGPU := a.Meta.Codec.Plannable() && !a.quickerOnCPU(parts)
	if len(parts) == 1 && onGPU {
		r.plan(a.slabs.Region, parts, true, nil)
	}
	return e.courier.Boxes(ctx, deliver.Source{
		Meta:   a.Meta,
		OnGPU:  func(chunk int64) bool { return onGPU && (unsaved == nil || !unsaved.Touches(chunk)) },
		Stored: r.visitStored,
		Decoded: func(ctx context.Context, p []byte, box grid.Box) error {
			if unsaved != nil {
				return unsaved.ReadBox(ctx, r, p, box)
			}
			return r.gather(ctx, p, grid.Parts(a.Meta.Type.Size, box), way{array: a}, nil)
		},
	}, boxes, dst)
}

func (a *Array) quickerOnCPU(parts []grid.Part) bool {
	left := a.facts().Quick(a.slabs.ChunkBytes)
	for _, p := range parts {
		if len(p.Shape) == 0 {
			return false
		}
		if left -= a.slabs.Cover(p).Chunks; left < 0 {
			return false
		}
	}
	return true
}

// visitStored caches chunks as they are stored, so that a job which comes back to them
// pays only for the GPU's work.
func (r *Reader) visitStored(ctx context.Context, chunks []int64, use func(deliver.Stored)) error {
	a, c := r.array, r.array.engine.cache
	b := &batch{entries: make([]*entry, len(chunks))}
	for _, chunk := range chunks {
		b.add(grid.Piece{Chunk: chunk}, mem.Key{Encoded: true, Array: a.ID, Chunk: chunk}, r.needed(chunk))
	}
	v := visitor{Reader: r, way: way{array: a}, use: func(p grid.Piece, e *entry) {
		c.Retain(e)
		use(deliver.Stored{Chunk: p.Chunk, Missing: e.Buffer == nil, Release: func() { c.Release(e) }, Job: func() (offload.Job, bool) {
			shape, _ := a.geometry(p.Chunk)
			return a.gpuJob(e.Buffer, e.Buffer.Bytes[:e.Value.length], shape)
		}})
	}}
	return v.visit(ctx, b)
}

// Collect passes the bytes of another process's GPU buffer to use, in order and in parts.
// A part is valid only during its call.
func (e *Engine) Collect(ctx context.Context, src offload.Foreign, use func(part []byte, off int64) error) error {
	if err := e.needGPU(); err != nil {
		return err
	}
	return e.courier.Collect(ctx, src, use)
}

func (e *Engine) needGPU() error {
	if e.gpu != nil || e.gpuMissing != nil {
		return e.gpuMissing
	}
	return fmt.Errorf("%w: the store is mounted with --device cpu", offload.ErrUnavailable)
}
