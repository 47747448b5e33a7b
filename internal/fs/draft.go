package fs

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/fs/edit"
	"github.com/zarrfs/zarrfs/internal/fs/reorder"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/view/npy"
	"github.com/zarrfs/zarrfs/internal/writeback"
)

const zeroBufferSize = 1 << 20

// draft is a new array as the .npy file that makes it has it, which may be
// big-endian or in Fortran order. It stays that file's body after publication.
type draft struct {
	*array
	entry   *catalog.Draft
	layout  reorder.Layout
	reached atomic.Int64 // the file has only ever had zeros from here on
	failure atomic.Pointer[error]
}

// drafter returns how a file starts the array at a path.
func (f *FS) drafter(path string, file *file) edit.DraftFunc {
	return func(info npy.Info) (edit.Draft, error) {
		entry, err := f.claim(path, info)
		if err != nil {
			return nil, err
		}
		// Nothing is stored there, so another program deleted any that we knew.
		for _, a := range f.arrays.retire(path) {
			a.replaced.Store(true)
		}
		d := &draft{
			array:  f.newArray(entry.Node),
			entry:  entry,
			layout: reorder.Layout{Type: info.Type, Shape: info.Shape, Fortran: info.Fortran},
		}
		d.maker = file
		d.drafted.Store(true)
		d.modified.Store(file.modified.Load())
		if d.layout.IsNative() {
			d.show(npyKind, file)
		}
		if err := d.prepare(); err != nil {
			return nil, errors.Join(err, d.Discard())
		}
		return d, nil
	}
}

func (f *FS) claim(path string, info npy.Info) (*catalog.Draft, error) {
	spec := catalog.NewArray{Shape: info.Shape, Type: info.Type.WithOrder(false), Fortran: info.Fortran, Template: f.cfg.Template}
	// The mount's chunks and shards are a default, and only for arrays of their rank.
	if t := &spec.Template; max(len(t.Chunks), len(t.Shards)) != len(info.Shape) {
		t.Chunks, t.Shards = nil, nil
	}
	if _, err := spec.Template.NewArray(spec.Shape, spec.Type, spec.Fortran); err != nil {
		return nil, refusalError{syscall.EINVAL, err}
	}
	return f.cfg.Catalog.Draft(context.Background(), path, spec)
}

// prepare makes every element zero, as the gaps in a file are.
func (d *draft) prepare() error {
	if err := d.checkWritable(); err != nil {
		return err
	}
	meta := d.stored.Meta
	if meta.Size() > 0 && (meta.FillIsNull || slices.Max(meta.Fill) > 0) {
		return d.array.WriteZeros(0, meta.Size())
	}
	return nil
}

// WriteAt implements edit.Body. A write that extends the file runs alone.
func (d *draft) WriteAt(p []byte, off int64) error {
	d.reach(off + int64(len(p)))
	return d.write(func(w *writeback.Array) error {
		return d.layout.Write(reorder.Access{At: w.WriteAt, Box: w.WriteBox}, p, off)
	})
}

func (d *draft) reach(end int64) {
	if end > d.reached.Load() {
		d.reached.Store(end)
	}
}

// WriteZeros implements edit.Body.
func (d *draft) WriteZeros(off, n int64) error {
	end := min(off+n, d.reached.Load())
	d.reach(off + n)
	if off >= end {
		return nil
	}
	if d.layout.IsNative() {
		return d.array.WriteZeros(off, end-off)
	}
	for zeros := make([]byte, min(end-off, zeroBufferSize)); off < end; off += zeroBufferSize {
		if err := d.WriteAt(zeros[:min(end-off, zeroBufferSize)], off); err != nil {
			return err
		}
	}
	return nil
}

func (d *draft) readAt(ctx context.Context, r *arrayio.Reader, p []byte, off int64) error {
	return d.layout.Read(reorder.Access{
		At:  func(p []byte, off int64) error { return d.array.readAt(ctx, r, p, off) },
		Box: func(p []byte, box grid.Box) error { return d.writes().ReadBox(ctx, r, p, box) },
	}, p, off)
}

// Commit implements edit.Draft. The chunks are durable before the metadata is written.
func (d *draft) Commit(int64, int64) error {
	err := d.array.Commit(0, d.stored.Meta.Size())
	if err == nil && d.drafted.Load() {
		err = d.fs.arrays.publish(d.array, func() (*catalog.Node, error) {
			return d.fs.cfg.Catalog.Publish(context.Background(), d.entry)
		})
	}
	d.failure.Store(&err)
	return err
}

// Discard implements edit.Draft.
func (d *draft) Discard() error {
	d.drop()
	return d.fs.cfg.Catalog.Discard(context.Background(), d.entry)
}
