package vfs

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/vfs/edit"
	"github.com/zarrfs/zarrfs/internal/vfs/reorder"
	"github.com/zarrfs/zarrfs/internal/view/npy"
	"github.com/zarrfs/zarrfs/internal/writeback"
)

const zeroBufferSize = 1 << 20

// draft is a new array as the .npy file that makes it has it, which may be
// big-endian or in Fortran order. It stays that file's body after publication.
type draft struct {
	body
	file    *file
	entry   *arrays.Draft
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
		d := &draft{
			body:   body{entry.Version},
			file:   file,
			entry:  entry,
			layout: reorder.Layout{Type: info.Type, Shape: info.Shape, Fortran: info.Fortran},
		}
		if file.show(d.Version, makerKind); d.layout.IsNative() {
			file.show(d.Version, npyKind)
		}
		if err := cmp.Or(d.CheckWritable(), f.applyFirstMode(path, file.mode.Load()), d.prepare(), file.join(&path)); err != nil {
			return nil, errors.Join(err, d.Discard())
		}
		return d, nil
	}
}

func (f *FS) claim(path string, info npy.Info) (*arrays.Draft, error) {
	spec := catalog.NewArray{Shape: info.Shape, Type: info.Type.WithOrder(false), Fortran: info.Fortran, Template: f.cfg.Template}
	// The mount's chunks and shards are a default, and only for arrays of their rank.
	if t := &spec.Template; max(len(t.Chunks), len(t.Shards)) != len(info.Shape) {
		t.Chunks, t.Shards = nil, nil
	}
	d, err := f.arrays.Draft(context.Background(), path, spec)
	if errors.As(err, new(catalog.SpecError)) {
		err = refusalError{syscall.EINVAL, err}
	}
	return d, err
}

// prepare makes every element zero, as the gaps in a file are.
func (d *draft) prepare() error {
	if meta := d.Meta; meta.Size() > 0 && (meta.FillIsNull || slices.Max(meta.Fill) > 0) {
		return d.body.WriteZeros(0, meta.Size())
	}
	return nil
}

// WriteAt implements edit.Body. A write that extends the file runs alone.
func (d *draft) WriteAt(p []byte, off int64) error {
	d.reach(off + int64(len(p)))
	return d.layout.Write(reorder.Access{At: d.body.WriteAt, Box: d.WriteBox}, p, off)
}

func (d *draft) reach(end int64) {
	if end > d.reached.Load() {
		d.reached.Store(end)
	}
}

// WriteChanges implements edit.Body.
func (d *draft) WriteChanges(p, old []byte, off int64) error {
	if d.layout.IsNative() {
		return d.body.WriteChanges(p, old, off)
	}
	for lo, hi := range writeback.Differences(p, old) {
		if err := d.WriteAt(p[lo:hi], off+lo); err != nil {
			return err
		}
	}
	return nil
}

// WriteZeros implements edit.Body.
func (d *draft) WriteZeros(off, n int64) error {
	end := min(off+n, d.reached.Load())
	d.reach(off + n)
	if off >= end {
		return nil
	}
	if d.layout.IsNative() {
		return d.body.WriteZeros(off, end-off)
	}
	for zeros := make([]byte, min(end-off, zeroBufferSize)); off < end; off += zeroBufferSize {
		if err := d.WriteAt(zeros[:min(end-off, zeroBufferSize)], off); err != nil {
			return err
		}
	}
	return nil
}

// Hide implements edit.Body.
func (d *draft) Hide(off int64) (edit.Tail, error) {
	if d.layout.IsNative() {
		return d.body.Hide(off)
	}
	tail, err := d.body.Hide(0)
	return reorderedTail{d, tail}, err
}

// reorderedTail is the tail of a file whose bytes are not in the array's order. Its
// gaps are no ranges of the array, and cannot spare other writers' objects.
type reorderedTail struct {
	*draft
	whole edit.Tail
}

func (t reorderedTail) Changed(ctx context.Context, _ int64) bool { return t.whole.Changed(ctx, 0) }

func (t reorderedTail) WriteZeros(off, n int64) error {
	if t.Changed(context.Background(), 0) {
		return edit.ErrOvertaken
	}
	return t.draft.WriteZeros(off, n)
}

func (d *draft) lend(ctx context.Context, r *arrays.Reader, p []byte, off int64, _ *arrayio.Loan) error {
	return d.layout.Read(reorder.Access{
		At:  func(p []byte, off int64) error { return r.ReadAt(ctx, p, off) },
		Box: func(p []byte, box grid.Box) error { return r.ReadBox(ctx, p, box) },
	}, p, off)
}

// ReadAt implements edit.Draft.
func (d *draft) ReadAt(p []byte, off int64) error {
	r := d.NewReader()
	defer r.Close()
	return d.lend(context.Background(), r, p, off, nil)
}

// Commit implements edit.Body.
func (d *draft) Commit(int64, int64) error { return d.body.Commit(0, d.Meta.Size()) }

// Publish implements edit.Draft.
func (d *draft) Publish() error {
	err := d.file.fs.checkArchiveMode(d.file.mode.Load())
	if err == nil {
		err = d.Commit(0, 0)
	}
	if err == nil {
		err = d.entry.Publish(context.Background())
	}
	d.failure.Store(&err)
	return err
}

// Discard implements edit.Draft.
func (d *draft) Discard() error { return d.entry.Discard(context.Background()) }
