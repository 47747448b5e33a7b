package pagefill

import (
	"bytes"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// A reader of stored pages sends no requests. So a run leaves out the first page of
// each later leg, its gate, and learns from the read of it how far the reader has got.
//
// That read is answered only when the leg, and all that the kernel may read ahead
// from it, is stored. A store therefore does not meet a page that the kernel has
// locked for a read. It would wait for the reply, and if the daemon were killed
// just then, it would stay in the kernel until the mount was forced off.
const (
	startAfter = 16 << 20 // of a scan
	// startSooner is for a scan from the first byte, so that the run gets going while
	// the first chunks are decoded. It exceeds what is read for a header.
	startSooner = 2 << 20
	legSize     = 16 << 20 // a gate costs a round trip, about 3% of a leg's time
	firstLeg    = 4 << 20  // nothing is stored yet, so the reader waits for all of it
	legsKept    = 6        // behind the latest, of which the reader may be on the third
	pieceSize   = 1 << 20
	// patience bounds a gate's wait for bytes that the reader may never want.
	patience = time.Second
)

var (
	pageSize = int64(os.Getpagesize())
	buffers  = sync.Pool{New: func() any { return new([pieceSize]byte) }}
)

// run is the filling ahead of one scan.
type run struct {
	fs      *FS
	inode   *inode
	handle  *handle
	like    fuse.ReadIn
	start   int64
	stopped chan struct{}

	mu           sync.Mutex
	next, target int64   // pieces are taken up to the target
	ended        bool    // at the end of the file, or by a failure
	taken        []int64 // one for each worker
	gates        map[int64][]byte
	progress     chan struct{} // closed and replaced as each piece is done
}

// newRun needs FS.mu.
func (f *FS) newRun(n *inode, like fuse.ReadIn, from int64) *run {
	start := (from + pieceSize - 1) / pieceSize * pieceSize
	return &run{
		fs: f, inode: n, handle: n.newest, like: like, start: start, next: start,
		stopped: make(chan struct{}), gates: map[int64][]byte{}, progress: make(chan struct{}),
	}
}

// stop is called once. Stores that have begun still land.
func (r *run) stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ended = true
	close(r.stopped)
}

func (r *run) isGate(off, end int64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return end-off == pageSize && r.beginsLeg(off) && off < r.next
}

func (r *run) beginsLeg(off int64) bool { return off > r.start && (off-r.start)%legSize == firstLeg }

// pass holds the read of a gate, or the one that started the run, and returns a
// gate's bytes if it has them. The next leg is stored while the reader is on this one.
func (r *run) pass(cancel <-chan struct{}, off int64) []byte {
	next := r.start + firstLeg // gate
	if r.beginsLeg(off) {
		next = off + legSize
	}
	needed := next + r.fs.cfg.ReadAhead
	r.extend(needed + legSize)
	for impatient := time.After(patience); ; {
		progress, page := r.await(off, needed)
		if progress == nil {
			return page
		}
		select {
		case <-progress:
		case <-r.stopped:
			return nil
		case <-cancel:
			return nil
		case <-impatient:
			return nil
		}
	}
}

// await returns what to wait for, unless everything before needed is done.
func (r *run) await(gate, needed int64) (progress <-chan struct{}, page []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.ended && r.next < needed || len(r.taken) > 0 && r.taken[0] < needed {
		return r.progress, nil
	}
	page = r.gates[gate]
	delete(r.gates, gate)
	return nil, page
}

func (r *run) extend(target int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.target = max(r.target, target)
	for len(r.taken) < r.fs.cfg.Workers {
		off, ok := r.take()
		if !ok {
			return
		}
		r.handle.workers.Add(1)
		r.fs.workers.Go(func() {
			defer r.handle.workers.Done()
			for more := true; more; {
				off, more = r.finish(off, r.fill(off))
			}
		})
	}
}

// take needs r.mu.
func (r *run) take() (off int64, ok bool) {
	if r.ended || r.next >= r.target {
		return 0, false
	}
	off, r.next = r.next, r.next+pieceSize
	r.taken = append(r.taken, off)
	return off, true
}

// finish ends a worker's piece, and gives it the next.
func (r *run) finish(off int64, whole bool) (next int64, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.taken = slices.DeleteFunc(r.taken, func(at int64) bool { return at == off })
	r.ended = r.ended || !whole
	close(r.progress)
	r.progress = make(chan struct{})
	return r.take()
}

// fill stores a piece, and reports whether it was a whole one. The kernel asks for
// whatever is left out, and so learns of any error.
func (r *run) fill(off int64) bool {
	buf, _ := buffers.Get().(*[pieceSize]byte)
	defer buffers.Put(buf)
	in := r.like
	in.Offset, in.Size = uint64(off), pieceSize
	result, status := r.fs.RawFileSystem.Read(r.stopped, &in, buf[:])
	if !status.Ok() {
		return false
	}
	defer result.Done()
	data, status := result.Bytes(buf[:])
	if !status.Ok() || len(data) != pieceSize {
		return false
	}
	if r.beginsLeg(off) {
		r.keepGate(off, data[:pageSize])
		r.dropBehind(off)
		off, data = off+pageSize, data[pageSize:]
	}
	r.fs.allocators <- struct{}{}
	stored := r.store(off, data)
	<-r.fs.allocators
	// The kernel moves a page to its active list at the second use. A second store
	// spares the reader that, which would cost it nearly what allocating did.
	return stored && r.store(off, data)
}

// dropBehind frees a leg that the reader has left, once the scan has had its share of
// memory. Being active, its pages would push out those of every other program.
func (r *run) dropBehind(gate int64) {
	if leg := gate - legsKept*legSize; leg > r.start+r.fs.cfg.Keep {
		r.fs.Kernel.InodeNotify(r.like.NodeId, leg, legSize)
	}
}

func (r *run) store(off int64, data []byte) bool {
	r.inode.stores.RLock()
	defer r.inode.stores.RUnlock()
	select {
	case <-r.stopped:
		return false
	default:
		return r.fs.Kernel.InodeNotifyStoreCache(r.like.NodeId, off, data).Ok()
	}
}

// keepGate saves a second read, far behind the others, whose chunks may be gone.
func (r *run) keepGate(off int64, page []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.gates[off] = bytes.Clone(page)
	delete(r.gates, off-legsKept*legSize) // a mapping's reader can skip gates
}
