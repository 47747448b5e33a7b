package vfs

import (
	"context"
	"errors"
	"syscall"

	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/ioctl"
	"github.com/zarrfs/zarrfs/internal/offload"
)

func (h *fileHandle) Ioctl(ctx context.Context, in, out []byte) error {
	copy(out, in)
	request, err := ioctl.Parse(in)
	if request.Operation.Writes() {
		ctx = context.WithoutCancel(ctx) // A write runs to its end.
	}
	if err == nil {
		request.Boxes, err = h.withListed(request)
	}
	if err == nil && request.Operation != ioctl.List {
		err = h.perform(ctx, request, out)
	}
	return explain(err, out)
}

// explain puts a failure's reason in the reply, and gives the failure its errno.
func explain(err error, reply []byte) error {
	if err == nil {
		return nil
	}
	ioctl.SetReason(reply, err.Error())
	refusal, refused := errors.AsType[*ioctl.RefusalError](err)
	switch {
	case refused:
		return quietError(refusal.Errno)
	case errors.Is(err, offload.ErrBadBuffer):
		return quietError(syscall.EFAULT)
	case errors.Is(err, offload.ErrUnavailable):
		return quietError(syscall.ENODEV)
	}
	return err
}

func (h *fileHandle) perform(ctx context.Context, request ioctl.Request, reply []byte) error {
	if request.Operation == ioctl.Describe || request.Operation == ioctl.Select {
		h.selection.Store(nil)
	}
	r := h.reader()
	if r == nil {
		return ioctl.Refuse(syscall.ENOTTY, "the file is not an array of the store yet")
	}
	if request.Operation == ioctl.Describe {
		return h.describe(ctx, r.Version, reply)
	}
	meta := r.Version.Meta
	boxes, err := ioctl.Pack(meta.Chunks, meta.Type.Size, request.Boxes)
	if err != nil {
		return err
	}
	if err := h.admit(request, boxes, r.Version); err != nil {
		return err
	}
	switch request.Operation {
	case ioctl.Select:
		return h.selectBoxes(ctx, r, boxes, reply)
	case ioctl.Read:
		p, err := ioctl.Payload(reply, boxes.Size())
		if err == nil && len(p) > 0 {
			_, err = h.file.fs.served(len(p), r.ReadBoxes(ctx, p, boxes.Boxes()...))
		}
		return err
	case ioctl.ReadGPU:
		if boxes.Size() == 0 {
			return nil
		}
		return r.Deliver(ctx, request.Buffer, boxes.Boxes())
	case ioctl.WriteGPU:
		if boxes.Size() == 0 {
			return nil
		}
		return h.writeBoxes(r.Version, func(write boxWriter) error {
			return h.file.fs.arrays.Config().Engine.Courier().Collect(ctx, request.Buffer, boxes.Writer(write))
		})
	default:
		return h.writeBoxes(r.Version, func(write boxWriter) error {
			return boxes.Write(request.Data, request.Buffer.Offset, write)
		})
	}
}

// admit refuses boxes that this handle may not have, or that do not fill the buffer.
func (h *fileHandle) admit(request ioctl.Request, boxes *ioctl.Packed, v *arrays.Version) error {
	op := request.Operation
	switch {
	case op.Writes() && h.writer == nil:
		return ioctl.Refuse(syscall.EBADF, "the file is not open for writing")
	case op.Writes() && h.writer.Refused():
		return ioctl.Refuse(syscall.EINVAL, "an earlier write to this open file was refused")
	case (op == ioctl.ReadGPU || op == ioctl.WriteGPU) && request.Buffer.Length != boxes.Size():
		return ioctl.Refuse(syscall.EINVAL, "the boxes have %d bytes, but the buffer's length is %d", boxes.Size(), request.Buffer.Length)
	}
	return h.checkLength(boxes, v)
}

// checkLength refuses boxes that end past the file's kept length. Unlike a
// plain write, a box never lengthens a file: its gaps would have no clear value.
func (h *fileHandle) checkLength(boxes *ioctl.Packed, v *arrays.Version) error {
	s := h.file.Status()
	kept := v.Meta.Size() - (s.Size - s.Length)
	if boxes.Reach() > 0 && (s.Body == nil || boxes.Reach() > kept) {
		return ioctl.Refuse(syscall.EINVAL, "the file is truncated to %d bytes, and a box ends past that", s.Length)
	}
	return nil
}

type boxWriter = func([]byte, grid.Box) error

func (h *fileHandle) writeBoxes(v *arrays.Version, produce func(boxWriter) error) error {
	f := h.file
	f.fs.truncated.overtake(f)
	err := produce(func(p []byte, box grid.Box) error {
		defer h.writer.MarkWritten()
		f.fs.arrays.Stats().BytesWritten.Add(int64(len(p)))
		return v.WriteBox(p, box)
	})
	if err == nil && h.sync {
		return h.writer.Flush()
	}
	return err
}
