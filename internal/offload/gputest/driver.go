package gputest

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"unsafe"

	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/offload/cuda"
)

// driver is one worker's view of the fake GPU.
type driver struct {
	gpu     *GPU
	killed  <-chan struct{}
	ordinal int

	mu      sync.Mutex
	regions []region
	pinned  [][]byte
	next    cuda.Ptr
	streams int
	broken  error
}

type region struct {
	at  cuda.Ptr
	mem []byte
}

// fault is what a device operation panics with.
type fault struct{ error }

func (d *driver) Exclusive(int) bool { return d.gpu.Exclusive }

func (d *driver) Open(ordinal int, _ string) (cuda.Device, error) {
	d.gpu.Contexts.Add(1)
	d.ordinal = ordinal
	return cuda.Device{Name: "fake GPU", Memory: 4 << 30, UUIDs: UUIDs}, nil
}

func (d *driver) Bind() error { return nil }

func (d *driver) add(mem []byte) cuda.Ptr {
	d.mu.Lock()
	defer d.mu.Unlock()
	at := d.next
	d.regions, d.next = append(d.regions, region{at, mem}), at.Add(1<<36)
	return at
}

// selfTesting holds until the lanes have made their streams.
func (d *driver) selfTesting() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.streams == 1
}

func (d *driver) Alloc(size int64) (cuda.Ptr, error) {
	if d.gpu.Full.Load() && !d.selfTesting() {
		return 0, cuda.ErrOutOfMemory
	}
	mem := make([]byte, size)
	grid.Repeat(mem[:min(size, 1<<20)], []byte{0xcd})
	return d.add(mem), nil
}

func (d *driver) Free(p cuda.Ptr) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	i := slices.IndexFunc(d.regions, func(r region) bool { return r.at == p })
	if i < 0 {
		return errors.New("freeing what was not allocated")
	}
	d.regions = slices.Delete(d.regions, i, i+1)
	return nil
}

func (d *driver) Import(handle [64]byte) (cuda.Ptr, int64, error) {
	mem, ok := d.gpu.exported(handle, d.ordinal)
	if !ok {
		return 0, 0, errors.New("invalid handle")
	}
	d.gpu.Imports.Add(1)
	return d.add(mem), int64(len(mem)), nil
}

func (d *driver) CloseImport(p cuda.Ptr) error {
	d.gpu.Imports.Add(-1)
	return d.Free(p)
}

func (d *driver) Pin(host []byte) (cuda.Ptr, error) {
	mapped := d.add(host)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.pinned = append(d.pinned, host)
	return mapped, nil
}

// isPinned fails for memory that is pinned only in part.
func (d *driver) isPinned(host []byte) (bool, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, p := range d.pinned {
		if off := uintptr(unsafe.Pointer(&host[0])) - uintptr(unsafe.Pointer(&p[0])); off < uintptr(len(p)) {
			if int(off)+len(host) > len(p) {
				return false, errors.New("a copy crosses the end of a pinned range")
			}
			return true, nil
		}
	}
	return false, nil
}

// bytes returns device memory, or faults.
func (d *driver) bytes(at cuda.Ptr, size int64) []byte {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, r := range d.regions {
		if at >= r.at && at.Add(size) <= r.at.Add(int64(len(r.mem))) {
			return r.mem[at-r.at:][:size:size]
		}
	}
	panic(fault{fmt.Errorf("illegal access to %d bytes at %#x", size, at)})
}

// array returns n values in device memory.
func array[T any](d *driver, at cuda.Ptr, n int64) []T {
	if n == 0 {
		return nil
	}
	var zero T
	mustAlign(at, int64(unsafe.Alignof(zero)))
	return unsafe.Slice((*T)(unsafe.Pointer(&d.bytes(at, n*int64(unsafe.Sizeof(zero)))[0])), n)
}

func mustAlign(at cuda.Ptr, alignment int64) {
	if int64(at)%alignment != 0 {
		panic(fault{fmt.Errorf("address %#x is not aligned to %d", at, alignment)})
	}
}

func (d *driver) NewQueue() (cuda.Queue, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.streams++
	return &queue{driver: d}, nil
}

type queue struct {
	*driver
	queued []func()
}

func (s *queue) Handle() uintptr { return 0 }

func (s *queue) Upload(dst cuda.Ptr, src []byte) error {
	return s.transfer(src, func() { copy(s.bytes(dst, int64(len(src))), src) })
}

func (s *queue) Download(dst []byte, src cuda.Ptr) error {
	return s.transfer(dst, func() { copy(dst, s.bytes(src, int64(len(dst)))) })
}

func (s *queue) transfer(host []byte, move func()) error {
	pinned, err := s.isPinned(host)
	if s.queued = append(s.queued, move); err != nil || pinned {
		return err
	}
	return s.Wait()
}

func (s *queue) Wait() (err error) {
	defer func() {
		p := recover()
		s.mu.Lock()
		defer s.mu.Unlock()
		if f, ok := p.(fault); ok {
			s.broken = f
		} else if p != nil {
			panic(p)
		}
		s.queued, err = nil, s.broken
	}()
	for _, work := range s.queued {
		work()
	}
	return nil
}
