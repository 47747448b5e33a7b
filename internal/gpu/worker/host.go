package worker

import (
	"sync"
	"sync/atomic"

	"github.com/zarrfs/zarrfs/internal/gpu/cuda"
	"github.com/zarrfs/zarrfs/internal/gpu/wire"
)

// host is the memory that jobs refer to. It is pinned a segment at a time as
// jobs reach it, so a mount that reads little pins little.
type host struct {
	driver   cuda.Driver
	mem      []byte
	segments []sync.Once // none if the memory must not be pinned
	pinned   atomic.Int64
}

func newHost(driver cuda.Driver, arena []byte) *host {
	return &host{driver: driver, mem: arena, segments: make([]sync.Once, (len(arena)+wire.Segment-1)/wire.Segment)}
}

// transfer copies size bytes between an offset of the host and the device.
func (h *host) transfer(off, size int64, device cuda.Ptr, move func(host []byte, device cuda.Ptr) error) error {
	for size > 0 {
		segment := off / wire.Segment
		if segment < int64(len(h.segments)) {
			h.segments[segment].Do(func() { h.pin(segment) })
		}
		n := min(size, (segment+1)*wire.Segment-off)
		if err := move(h.mem[off:off+n], device); err != nil {
			return err
		}
		off, size, device = off+n, size-n, device.Add(n)
	}
	return nil
}

// pin ignores a failure, which only makes the segment's copies slower.
func (h *host) pin(segment int64) {
	rest := h.mem[segment*wire.Segment:]
	if b := rest[:min(len(rest), wire.Segment)]; h.driver.Pin(b) == nil {
		h.pinned.Add(int64(len(b)))
	}
}

func (h *host) upload(s cuda.Stream, dst cuda.Ptr, off, size int64) error {
	return h.transfer(off, size, dst, func(b []byte, p cuda.Ptr) error { return s.Upload(p, b) })
}

func (h *host) download(s cuda.Stream, off, size int64, src cuda.Ptr) error {
	return h.transfer(off, size, src, s.Download)
}
