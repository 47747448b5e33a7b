// Package buffers lends temporary buffers, so that steady decoding and encoding
// allocate nothing large. Idle buffers go back to the garbage collector.
package buffers

import (
	"math/bits"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	minPooled = 4 << 10
	// maxPooled keeps one huge chunk from holding its size for every thread.
	maxPooled = 64 << 20
	// Each doubling has 1<<stepBits size classes, so at most a quarter is wasted.
	stepBits = 2
)

var pools [bits.UintSize << stepBits]sync.Pool

// Buffer is borrowed memory. Its first contents are arbitrary.
type Buffer struct {
	Bytes  []byte
	home   *sync.Pool
	mapped []byte
}

// Get lends a buffer of n bytes. The caller releases it.
func Get(n int) *Buffer {
	if n > maxPooled {
		return getMapped(n)
	}
	last := max(n, minPooled) - 1
	shift := bits.Len(uint(last)) - 1 - stepBits
	steps := last >> shift
	home := &pools[shift<<stepBits+steps-1<<stepBits]
	b, ok := home.Get().(*Buffer)
	if !ok {
		b = &Buffer{Bytes: make([]byte, (steps+1)<<shift), home: home}
	}
	b.Bytes = b.Bytes[:n]
	return b
}

// getMapped lends memory that costs only what is written to it. The heap clears
// whatever it reuses, so there a tiny stored chunk that is declared to be huge
// would make all of its size resident.
func getMapped(n int) *Buffer {
	mem, err := unix.Mmap(-1, 0, n, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return &Buffer{Bytes: make([]byte, n)}
	}
	_ = unix.Madvise(mem, unix.MADV_HUGEPAGE) // only for speed
	return &Buffer{Bytes: mem, mapped: mem}
}

// Release ends the loan. It does nothing to a nil Buffer.
func (b *Buffer) Release() {
	switch {
	case b == nil:
	case b.home != nil:
		b.home.Put(b)
	case b.mapped != nil:
		_ = unix.Munmap(b.mapped) // it fails only for what is not a mapping
		*b = Buffer{}
	}
}

// Pool is a typed sync.Pool whose new values are zero.
type Pool[T any] struct{ pool sync.Pool }

// Get returns a value that was Put, or a new one.
func (p *Pool[T]) Get() *T {
	if v, ok := p.pool.Get().(*T); ok {
		return v
	}
	return new(T)
}

// Put offers v for reuse.
func (p *Pool[T]) Put(v *T) { p.pool.Put(v) }

// Extend appends n arbitrary bytes to dst, and returns the whole and those bytes.
func Extend(dst []byte, n int) (whole, added []byte) {
	whole = slices.Grow(dst, n)[:len(dst)+n]
	return whole, whole[len(dst):len(whole):len(whole)]
}
