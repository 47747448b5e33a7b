package fs

import (
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/zarrfs/zarrfs/internal/arrayio"
)

// read serves a READ. fill copies its bytes into dest, or adds them to the loan.
func (f *FS) read(ctx context.Context, name string, dest []byte, fill func(context.Context, *arrayio.Loan) (int, error)) (fuse.ReadResult, syscall.Errno) {
	r := new(reply)
	errno := f.serve(ctx, "read", name, func(ctx context.Context) (err error) {
		r.size, err = fill(ctx, &r.loan)
		return err
	})
	switch {
	case errno != 0:
		r.Done()
		return nil, errno // go-fuse would let any result hide the error
	case r.size == 0:
		return fuse.ReadResultData(nil), 0
	}
	f.cfg.Stats.BytesServed.Add(int64(r.size))
	r.parts = r.loan.Slices(dest[:r.size])
	return r, 0
}

// reply is a fuse.ReadResult that the kernel copies straight from the cache.
type reply struct {
	loan  arrayio.Loan
	parts [][]byte
	size  int
}

// Slices makes go-fuse send the parts in one writev.
func (r *reply) Slices() ([][]byte, fuse.Status) { return r.parts, fuse.OK }

// Bytes takes the read's own buffer, where the parts that are not lent already lie.
func (r *reply) Bytes(dest []byte) ([]byte, fuse.Status) {
	if len(r.parts) == 1 {
		return r.parts[0], fuse.OK
	}
	dest = dest[:0]
	for _, part := range r.parts {
		dest = append(dest, part...)
	}
	return dest, fuse.OK
}

func (r *reply) Size() int { return r.size }
func (r *reply) Done()     { r.loan.Release() }
