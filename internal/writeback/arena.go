package writeback

import (
	"fmt"
	"math/bits"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// regionSize is how much address space is mapped at a time. Buffers are cut
	// from regions because the kernel allows a process only 65,530 mappings.
	regionSize = 256 << 20
	// idleAfter is how long unused buffers keep their memory.
	idleAfter = 2 * time.Second
	// AddressOverhead is the address space that a Pool takes beyond its budget.
	AddressOverhead = regionSize + minWork
)

var pageSize = int64(os.Getpagesize())

// pagesFor returns the number of pages that n bytes need.
func pagesFor(n int64) int64 { return (n + pageSize - 1) / pageSize }

// sizeClass rounds n up to whole pages and by at most a sixteenth, so that
// similar sizes can reuse each other's space.
func sizeClass(n int64) int64 {
	step := max(int64(1)<<bits.Len64(uint64(n))>>5, pageSize)
	return (max(n, 1) + step - 1) / step * step
}

// buffer is address space outside the Go heap, where the collector would let
// garbage grow to the same size again. Only touched pages use memory. Its
// contents are whatever the previous owner left.
type buffer struct {
	bytes   []byte
	touched set // pages
}

func (b *buffer) resident() int64 { return b.touched.count * pageSize }

// arena recycles buffers. A warm one has kept its pages, which saves the next
// owner a fault for each.
type arena struct {
	limit int64 // warm buffers are cooled to keep resident below it
	// addresses, unless zero, bounds mapped.
	addresses int64

	mu         sync.Mutex
	resident   int64 // of all buffers, in use or not
	regions    [][]byte
	mapped     int64  // by regions
	rest       []byte // of the newest region
	warm, cold map[int64][]*buffer
	idle       *time.Timer
}

func newArena(limit int64) *arena {
	a := &arena{limit: limit, warm: map[int64][]*buffer{}, cold: map[int64][]*buffer{}}
	a.idle = time.AfterFunc(idleAfter, func() { a.trim(0) })
	return a
}

// get returns a buffer of at least n bytes. The caller touches what it uses, and
// ends with put or cool.
func (a *arena) get(n int64) (*buffer, error) {
	class := sizeClass(n)
	a.mu.Lock()
	defer a.mu.Unlock()
	if b, ok := pop(a.warm, class); ok {
		return b, nil
	}
	if b, ok := pop(a.cold, class); ok {
		return b, nil
	}
	if int64(len(a.rest)) < class {
		size := max(class, regionSize)
		if a.addresses > 0 && a.mapped+size > a.addresses {
			return nil, fmt.Errorf("allocating %d bytes for unsaved data would exceed ulimit: %w", n, unix.ENOMEM)
		}
		region, err := unix.Mmap(-1, 0, int(size), unix.PROT_READ|unix.PROT_WRITE,
			unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
		if err != nil {
			return nil, fmt.Errorf("allocating %d bytes for unsaved data: %w", n, err)
		}
		// A huge page would make a touched page cost 512 times what is counted.
		// This fails only on kernels that have none.
		_ = unix.Madvise(region, unix.MADV_NOHUGEPAGE)
		a.regions, a.rest, a.mapped = append(a.regions, region), region, a.mapped+size
	}
	b := &buffer{bytes: a.rest[:class:class], touched: set{size: class / pageSize}}
	a.rest = a.rest[class:]
	return b, nil
}

// pop takes the newest entry of a size class.
func pop[T any](free map[int64][]T, class int64) (entry T, ok bool) {
	list := free[class]
	if len(list) == 0 {
		return entry, false
	}
	free[class] = list[:len(list)-1]
	return list[len(list)-1], true
}

// touch counts the pages from first up to end as resident, and reports whether
// any was not.
func (a *arena) touch(b *buffer, first, end int64) bool {
	before := b.resident()
	b.touched.add(first, end)
	if b.resident() == before {
		return false
	}
	a.mu.Lock()
	a.resident += b.resident() - before
	over := a.resident > a.limit
	a.mu.Unlock()
	if over {
		a.trim(a.limit)
	}
	return true
}

// borrow returns n bytes for the caller to fill, and the buffer that it puts back.
func (a *arena) borrow(n int64) ([]byte, *buffer, error) {
	b, err := a.get(n)
	if err != nil {
		return nil, nil, err
	}
	a.touch(b, 0, pagesFor(n))
	return b.bytes[:n:n], b, nil
}

// put takes a buffer back warm.
func (a *arena) put(b *buffer) {
	class := int64(len(b.bytes))
	a.mu.Lock()
	defer a.mu.Unlock()
	a.warm[class] = append(a.warm[class], b)
	a.idle.Reset(idleAfter)
}

// cool takes a buffer back and gives its pages to the kernel.
func (a *arena) cool(b *buffer) {
	// This fails only for locked memory, which then stays as usable as it was.
	_ = unix.Madvise(b.bytes, unix.MADV_DONTNEED)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.addCold(b)
}

func (a *arena) addCold(b *buffer) {
	class := int64(len(b.bytes))
	a.resident -= b.resident()
	b.touched.reset()
	a.cold[class] = append(a.cold[class], b)
}

// trim cools warm buffers until no more than target is resident. It keeps the
// lock throughout, so that close cannot unmap a buffer that it is cooling.
func (a *arena) trim(target int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for class := range a.warm {
		for a.resident > target {
			b, ok := pop(a.warm, class)
			if !ok {
				delete(a.warm, class)
				break
			}
			_ = unix.Madvise(b.bytes, unix.MADV_DONTNEED) // as in cool
			a.addCold(b)
		}
	}
}

// close unmaps everything. No buffer may be in use.
func (a *arena) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.idle.Stop()
	for _, region := range a.regions {
		_ = unix.Munmap(region) // fails only for what Mmap did not return
	}
	a.regions, a.rest, a.resident = nil, nil, 0
	clear(a.warm)
	clear(a.cold)
}
