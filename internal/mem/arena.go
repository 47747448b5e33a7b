package mem

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sort"

	"golang.org/x/sys/unix"
)

// alignment keeps buffers on cache lines of their own.
const alignment = 64

// Arena is one mapping that holds every decoded chunk. It takes physical memory
// only as far as it has been used, and hands out the lowest free addresses so
// that this stays small.
type Arena struct {
	mem        []byte
	file       *os.File // nil unless shared
	pages      []page
	faultsHuge bool

	// Cache.space guards these.
	free []span // sorted, and never adjacent
	used int64
}

type span struct {
	off, size int64
}

// NewArena reserves size bytes. A shared arena is a file in RAM, which a GPU
// worker can map and pin.
func NewArena(size int64, shared bool) (*Arena, error) {
	size = roundUp(max(size, 1), int64(os.Getpagesize()))
	a := &Arena{free: []span{{0, size}}, pages: make([]page, size/hugePage), faultsHuge: true}
	fd, flags := -1, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE
	var err error
	if shared {
		if fd, a.faultsHuge, err = sharedMemory(); err != nil {
			return nil, fmt.Errorf("create the cache: %w", err)
		}
		a.file, flags = os.NewFile(uintptr(fd), "zarrfs-cache"), unix.MAP_SHARED
		err = a.file.Truncate(size)
	}
	if err == nil {
		a.mem, err = Map(fd, size, flags)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("reserve %d bytes for the cache: %w", size, err), a.close())
	}
	return a, nil
}

// File returns the file of a shared arena, which keeps owning it.
func (a *Arena) File() *os.File { return a.file }

// Size returns the arena's capacity.
func (a *Arena) Size() int64 { return int64(len(a.mem)) }

func (a *Arena) close() error {
	var err error
	if a.mem != nil {
		err = Unmap(a.mem)
	}
	if a.file != nil {
		err = errors.Join(err, a.file.Close())
	}
	return err
}

// take allocates from the first free span that is large enough.
func (a *Arena) take(size int64) (off int64, ok bool) {
	i := slices.IndexFunc(a.free, func(s span) bool { return s.size >= size })
	if i < 0 {
		return 0, false
	}
	off = a.free[i].off
	if a.free[i] = (span{off + size, a.free[i].size - size}); a.free[i].size == 0 {
		a.free = slices.Delete(a.free, i, i+1)
	}
	a.used += size
	return off, true
}

// give frees a span, and returns the size of the free span that it is now part of.
func (a *Arena) give(s span) int64 {
	a.used -= s.size
	first := sort.Search(len(a.free), func(i int) bool { return a.free[i].off > s.off })
	end := first
	if end < len(a.free) && a.free[end].off == s.off+s.size {
		s.size += a.free[end].size
		end++
	}
	if first > 0 && a.free[first-1].off+a.free[first-1].size == s.off {
		first--
		s = span{a.free[first].off, a.free[first].size + s.size}
	}
	a.free = slices.Replace(a.free, first, end, s)
	return s.size
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }
