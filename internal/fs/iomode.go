package fs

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
	// Reading a file of hugeFileSize takes a hundred times companyWait.
	hugeFileSize = 1 << 30
	companyEvery = time.Second
)

// companyWait is a variable for tests.
var companyWait = 2 * time.Millisecond

// ioChoice is how one handle is served.
type ioChoice struct {
	flags   uint32 // FOPEN_*
	counted bool   // in FS.readers
}

// wantsDirect is --io auto. The page cache makes small reads fast, but parallel
// readers and writers queue for it. Its read-ahead would also run on from a
// computed view's header into elements that nobody asked for. With few cores, its
// extra copy takes the time that decoding needs: on two, the benchmark's np.load
// of seed is twice as fast without it.
func (f *FS) wantsDirect(writing, computed bool, size, otherReaders int64) bool {
	return writing || computed || size > smallFileSize && (otherReaders > 0 || f.cores <= fewCores || f.awaitCompany(size))
}

// chooseIO decides for a new handle, which must later call endIO. No choice
// keeps cached pages: an open must see what was stored before it.
func (f *FS) chooseIO(flags uint32, size int64, computed bool) ioChoice {
	c := ioChoice{counted: size > smallFileSize}
	var others int64
	if c.counted {
		others = f.readers.Add(1) - 1
	}
	direct := f.cfg.IO == IODirect || f.cfg.IO != IOCached && f.wantsDirect(isWriting(flags), computed, size, others)
	// Any handle may be mapped, except that O_DIRECT asks for this by name.
	if direct && f.mapsDirectIO || flags&syscall.O_DIRECT != 0 {
		c.flags = fuse.FOPEN_DIRECT_IO | fuse.FOPEN_PARALLEL_DIRECT_WRITES
	}
	return c
}

// awaitCompany reports whether a very large file's first reader proves to have
// others. Parallel readers start together, and one left with the page cache would
// finish last. A program that opens files in a loop waits only now and then.
func (f *FS) awaitCompany(size int64) bool {
	now, last := int64(time.Since(f.started)), f.mayAwait.Load()
	if size < hugeFileSize || now < last || !f.mayAwait.CompareAndSwap(last, now+int64(companyEvery)) {
		return false
	}
	time.Sleep(companyWait)
	return f.readers.Load() > 1
}

func (f *FS) endIO(c ioChoice) {
	if c.counted {
		f.readers.Add(-1)
	}
}
