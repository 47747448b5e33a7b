package mount

import (
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/zarrfs/zarrfs/internal/arrayio"
)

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
