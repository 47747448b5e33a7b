package edit

import (
	"slices"
	"sync"
)

// maxUnkept is how many ranges are told apart. More are copied with what lies between.
const maxUnkept = 1024

// unkept is the ranges of an unfinished array's file that its spool lacks.
//
// Those bytes go to a draft, which does not outlive its mount. But mv removes its
// source once close has succeeded, so a close that leaves the file unfinished copies
// them to the spool. A file that is written in one go never pays for that.
type unkept struct {
	mu    sync.Mutex
	spans []span
}

func (u *unkept) add(s span) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for i, other := range slices.Backward(u.spans) {
		if s.start <= other.end && other.start <= s.end {
			u.spans[i] = s.join(other)
			return
		}
	}
	if len(u.spans) == maxUnkept {
		for _, other := range u.spans {
			s = s.join(other)
		}
		u.spans = u.spans[:0]
	}
	u.spans = append(u.spans, s)
}

// noteWritten follows a write to a range of the file.
func (f *File) noteWritten(s *Status, start, end int64) {
	if s.Phase == Creating {
		f.unkept.add(span{start, end})
	} else if h := f.hidden.Load(); h != nil && end > s.headerSize() {
		f.mixed.Store(true)
	}
}

// keep needs f.mu alone. It makes the bytes of a file that is not Stored survive a crash.
func (f *File) keep() error {
	s := f.now.Load()
	draft, bound := s.Body.(Draft)
	if !bound {
		return f.spool.sync(s.Length)
	}
	if err := f.spool.writeAt(s.header, 0); err != nil {
		return err
	}
	buf := make([]byte, min(s.Length, copyBufferSize))
	for _, r := range f.unkept.spans {
		for off, end := max(r.start, s.headerSize()), min(r.end, s.Length); off < end; off += copyBufferSize {
			part := buf[:min(end-off, copyBufferSize)]
			if err := draft.ReadAt(part, off-s.headerSize()); err != nil {
				return err
			}
			if err := f.spool.writeAt(part, off); err != nil {
				return err
			}
		}
	}
	f.unkept.spans = nil
	return f.spool.sync(s.Length)
}

// Keep makes sure that the rescue directory has the bytes of a file that is not Stored.
func (f *File) Keep() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if phase := f.now.Load().Phase; phase == Stored || phase == Discarded {
		return nil
	}
	return f.keep()
}

// Abandon is Discard at the end of a mount. What was kept stays.
func (f *File) Abandon() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := f.now.Load()
	if s.Phase == Stored {
		return nil
	}
	f.spool.close(s.Length > 0)
	return f.empty(Discarded)
}
