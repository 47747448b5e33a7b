package mem

import (
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// maxAhead is how many bytes, from its own page on, a caller may prepare.
const maxAhead = 32 << 20

// page is a huge page of an arena.
type page struct {
	begun, ready atomic.Bool
	once         sync.Once
}

// Prepare makes a range resident, in huge pages where it can. Faulting in and
// pinning small pages costs more than decoding into them, and kernels seldom give
// shared memory huge pages unasked.
//
// Small buffers share a page, and clearing it takes longer than filling one. So
// rather than queue behind one core, callers clear the pages that come next.
func (a *Arena) Prepare(off, size int64) {
	count := int64(len(a.pages))
	for n := off / hugePage; n < count && n*hugePage < off+size; n++ {
		for next := n; next < min(n+maxAhead/hugePage, count) && !a.pages[n].ready.Load(); next++ {
			if a.pages[next].begun.CompareAndSwap(false, true) {
				a.populate(next)
			}
		}
		a.populate(n)
	}
}

func (a *Arena) populate(n int64) {
	a.pages[n].once.Do(func() {
		b := a.mem[n*hugePage:][:hugePage]
		// A fault holds no lock of the whole process, as madvise would while it cleared
		// the page. Adding nothing is safe where a large buffer is already in use.
		atomic.AddUint32((*uint32)(unsafe.Pointer(&b[0])), 0)
		// The kernel collapses only a range that has a page already. Each step is an
		// optimisation that an older kernel may refuse.
		if !wantHuge || a.faultsHuge || unix.Madvise(b, unix.MADV_COLLAPSE) != nil {
			_ = unix.Madvise(b, unix.MADV_POPULATE_WRITE)
		}
		a.pages[n].ready.Store(true)
	})
}
