package mem

// maxSpareSizes bounds how many sizes are kept at once.
const maxSpareSizes = 8

// spares keeps freed working buffers for the next request of the same size.
// Otherwise smaller, long-lived entries would move into their spans, and each
// new working buffer would have to evict a run of neighbours, some still wanted.
type spares struct {
	bySize map[int64]*spareStack
	bytes  int64
}

type spareStack struct {
	offsets []int64
	usedAt  int64 // by the cache's churn
}

func (s *spares) keep(free span, now int64) bool {
	stack := s.bySize[free.size]
	if stack == nil {
		if len(s.bySize) == maxSpareSizes {
			return false
		}
		if stack = (&spareStack{usedAt: now}); s.bySize == nil {
			s.bySize = map[int64]*spareStack{}
		}
		s.bySize[free.size] = stack
	}
	stack.offsets, s.bytes = append(stack.offsets, free.off), s.bytes+free.size
	return true
}

func (s *spares) take(size, now int64) (off int64, ok bool) {
	stack := s.bySize[size]
	if stack == nil || len(stack.offsets) == 0 {
		return 0, false
	}
	last := len(stack.offsets) - 1
	off, stack.offsets = stack.offsets[last], stack.offsets[:last]
	stack.usedAt, s.bytes = now, s.bytes-size
	return off, true
}

// release returns to the arena the sizes that were last asked for no later than
// the given time.
func (s *spares) release(a *Arena, unusedSince int64) {
	for size, stack := range s.bySize {
		if stack.usedAt <= unusedSince {
			for _, off := range stack.offsets {
				a.give(span{off, size})
				s.bytes -= size
			}
			delete(s.bySize, size)
		}
	}
}
