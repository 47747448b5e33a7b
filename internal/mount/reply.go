package mount

import (
	"context"
	"os"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/chain/buffers"
)

// maxReplies is the bytes of all reads that are served at once. The kernel sends one for each
// thread that reads, and more would only take memory and evict each other's chunks.
const maxReplies = 64 << 20

// reply is a fuse.ReadResult that the kernel copies straight from the cache.
type reply struct {
	by     *server
	prompt bool // see watch
	held   int64
	buf    *buffers.Buffer
	loan   arrayio.Loan
	parts  [][]byte
	size   int
}

// prepare waits for room, and returns the buffer to read into. go-fuse gives every request
// one at once, and a thousand waiting threads would keep them all resident.
func (r *reply) prepare(ctx context.Context, given []byte) (_ []byte, err error) {
	if r.held = int64(len(given)); !r.by.replies.Try(r.held) {
		_ = unix.Madvise(given[:len(given)&^(os.Getpagesize()-1)], unix.MADV_DONTNEED) // It refuses an unaligned one.
		if r.held, err = r.by.replies.Take(ctx, r.held); err != nil {
			return nil, err
		}
	}
	r.buf = r.by.buffer(len(given))
	return r.buf.Bytes, nil
}

// Slices makes go-fuse send the parts in one writev.
func (r *reply) Slices() ([][]byte, fuse.Status) { return r.parts, fuse.OK }

// Bytes is what go-fuse would use without Slices.
func (r *reply) Bytes(dest []byte) ([]byte, fuse.Status) {
	dest = dest[:0]
	for _, part := range r.parts {
		dest = append(dest, part...)
	}
	return dest, fuse.OK
}

func (r *reply) Size() int { return r.size }

func (r *reply) Done() {
	r.loan.Release()
	r.buf.Release()
	r.by.replies.Give(r.held)
	r.by.watch.end(r.prompt)
}
