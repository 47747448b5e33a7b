package worker

import (
	"iter"
	"sync"
	"sync/atomic"

	"github.com/zarrfs/zarrfs/internal/offload/cuda"
	"github.com/zarrfs/zarrfs/internal/offload/wire"
)

// host is the memory that jobs refer to. It is pinned a segment at a time as
// jobs reach it, so a mount that reads little pins little.
type host struct {
	driver   cuda.Driver
	mem      []byte
	segments []segment // none if the memory must not be pinned
	pinned   atomic.Int64
}

type segment struct {
	once   sync.Once
	mapped cuda.Ptr
}

// part is a range of the host that lies in one segment.
type part struct {
	bytes  []byte
	mapped cuda.Ptr // where kernels reach it; zero if they cannot
}

func newHost(driver cuda.Driver, arena []byte) *host {
	return &host{driver: driver, mem: arena, segments: make([]segment, (len(arena)+wire.Segment-1)/wire.Segment)}
}

// parts pins a range of the host, and yields each part with its offset in the range.
func (h *host) parts(off, size int64) iter.Seq2[int64, part] {
	return func(yield func(int64, part) bool) {
		for at := off; at < off+size; {
			n := at / wire.Segment
			p := part{bytes: h.mem[at:min(off+size, (n+1)*wire.Segment)]}
			if mapped := h.pin(n); mapped != 0 {
				p.mapped = mapped.Add(at % wire.Segment)
			}
			if !yield(at-off, p) {
				return
			}
			at += int64(len(p.bytes))
		}
	}
}

// pin ignores a failure, which only makes the segment's copies slower.
func (h *host) pin(n int64) cuda.Ptr {
	if n >= int64(len(h.segments)) {
		return 0
	}
	s := &h.segments[n]
	s.once.Do(func() {
		rest := h.mem[n*wire.Segment:]
		b := rest[:min(len(rest), wire.Segment)]
		if mapped, err := h.driver.Pin(b); err == nil {
			s.mapped = mapped
			h.pinned.Add(int64(len(b)))
		}
	})
	return s.mapped
}

func (h *host) download(s cuda.Queue, off, size int64, src cuda.Ptr) error {
	for at, p := range h.parts(off, size) {
		if err := s.Download(p.bytes, src.Add(at)); err != nil {
			return err
		}
	}
	return nil
}
