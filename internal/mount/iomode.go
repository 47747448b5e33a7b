package mount

import (
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// IOMode says whether reads go through the kernel's page cache.
type IOMode string

// The values of --io.
const (
	IOAuto   IOMode = "auto"
	IODirect IOMode = "direct"
	IOCached IOMode = "cached"
)

// smallFileSize is a guess at the size below which a file is read too quickly
// for direct I/O to matter.
const smallFileSize = 4 << 20

const (
	fewCores = 4
	// Reading a file of hugeFileSize takes a hundred times readersWait.
	hugeFileSize     = 1 << 30
	readersWaitEvery = time.Second
)

// readersWait is a variable for tests.
var readersWait = 2 * time.Millisecond

// ioChoice is how one handle is served.
type ioChoice struct {
	flags   uint32 // FOPEN_*
	counted bool   // in server.readers
}

// wantsDirect is --io auto. The page cache makes small reads fast, but parallel
// readers and writers queue for it. Its read-ahead would also run on from a
// computed view's header into elements that nobody asked for. With few cores, its
// extra copy takes the time that decoding needs: on two, the benchmark's np.load
// of seed is twice as fast without it.
func (s *server) wantsDirect(writing, computed bool, size, otherReaders int64) bool {
	return writing || computed || size > smallFileSize && (otherReaders > 0 || s.cores <= fewCores || s.awaitOtherReaders(size))
}

// chooseIO decides for a new handle, which must later call endIO. A file that is
// likely to be mapped again is cached, because mapping a direct handle drops all pages.
func (s *server) chooseIO(h *handle, flags uint32, mappedAgain bool) ioChoice {
	size := h.Size()
	c := ioChoice{counted: size > smallFileSize}
	var others int64
	if c.counted {
		others = s.readers.Add(1) - 1
	}
	direct := s.io == IODirect || s.io != IOCached && !mappedAgain && s.wantsDirect(h.writing, h.Computed(), size, others)
	// Any handle may be mapped, except that O_DIRECT asks for this by name.
	if direct && s.mapsDirectIO || flags&syscall.O_DIRECT != 0 {
		c.flags = fuse.FOPEN_DIRECT_IO | fuse.FOPEN_PARALLEL_DIRECT_WRITES
	}
	return c
}

// awaitOtherReaders reports whether a very large file's first reader proves to have
// others. Parallel readers start together, and one left with the page cache would
// finish last. A program that opens files in a loop waits only now and then.
func (s *server) awaitOtherReaders(size int64) bool {
	now, last := int64(time.Since(s.started)), s.mayAwait.Load()
	if size < hugeFileSize || now < last || !s.mayAwait.CompareAndSwap(last, now+int64(readersWaitEvery)) {
		return false
	}
	time.Sleep(readersWait)
	return s.readers.Load() > 1
}

func (s *server) endIO(c ioChoice) {
	if c.counted {
		s.readers.Add(-1)
	}
}
