package writeback

import (
	"iter"
	"math/bits"
	"slices"
	"sort"
)

const (
	spanBytes = 16
	// fewSpans is how many spans a set may always have, however small it is.
	fewSpans = 8
)

// span is the integers from lo up to, and not including, hi.
type span struct {
	lo, hi int64
}

// set holds integers from 0 up to size: the written bytes of a chunk, the pages
// of a buffer, or the objects of an array. It is a list of spans until a bitmap
// would be smaller.
type set struct {
	size, count int64
	spans       []span // ascending, and never adjacent
	bitmap      []uint64
}

func (s *set) full() bool { return s.count == s.size }

func (s *set) reset() { *s = set{size: s.size} }

// memory returns the bytes that the set has allocated.
func (s *set) memory() int64 { return int64(spanBytes*cap(s.spans) + 8*cap(s.bitmap)) }

func (s *set) add(lo, hi int64) {
	switch {
	case lo >= hi:
	case s.bitmap != nil:
		s.count += setBits(s.bitmap, lo, hi)
	default:
		s.addSpan(lo, hi)
		if n := int64(len(s.spans)); n > fewSpans && n*spanBytes > s.size/8 {
			s.bitmap = make([]uint64, (s.size+63)/64)
			for _, r := range s.spans {
				setBits(s.bitmap, r.lo, r.hi)
			}
			s.spans = nil
		}
	}
}

func (s *set) addSpan(lo, hi int64) {
	first := s.after(lo - 1)
	last := first
	for ; last < len(s.spans) && s.spans[last].lo <= hi; last++ {
		r := s.spans[last]
		lo, hi = min(lo, r.lo), max(hi, r.hi)
		s.count -= r.hi - r.lo
	}
	s.spans = slices.Replace(s.spans, first, last, span{lo, hi})
	s.count += hi - lo
}

// after returns the index of the first span that has a member from x on.
func (s *set) after(x int64) int {
	return sort.Search(len(s.spans), func(i int) bool { return s.spans[i].hi > x })
}

// setBits returns how many of the bits were clear.
func setBits(bitmap []uint64, lo, hi int64) (added int64) {
	for lo < hi {
		n := min(64-lo%64, hi-lo)
		mask := ^uint64(0) >> (64 - n) << (lo % 64)
		added += int64(bits.OnesCount64(mask &^ bitmap[lo/64]))
		bitmap[lo/64] |= mask
		lo += n
	}
	return added
}

// seek returns the first integer from lo on that is, or is not, a member. It
// returns hi if there is none below that.
func (s *set) seek(lo, hi int64, member bool) int64 {
	if s.bitmap != nil {
		return seekBit(s.bitmap, lo, hi, member)
	}
	i := s.after(lo)
	inside := i < len(s.spans) && s.spans[i].lo <= lo
	switch {
	case inside == member:
		return min(lo, hi)
	case inside:
		return min(s.spans[i].hi, hi)
	case i < len(s.spans):
		return min(s.spans[i].lo, hi)
	}
	return hi
}

func seekBit(bitmap []uint64, lo, hi int64, want bool) int64 {
	for ; lo < hi; lo += 64 - lo%64 {
		word := bitmap[lo/64]
		if !want {
			word = ^word
		}
		if word >>= lo % 64; word != 0 {
			return min(lo+int64(bits.TrailingZeros64(word)), hi)
		}
	}
	return hi
}

func (s *set) covers(lo, hi int64) bool { return s.seek(lo, hi, false) == hi }

func (s *set) overlaps(lo, hi int64) bool { return s.seek(lo, hi, true) < hi }

// within yields the spans of members between lo and hi.
func (s *set) within(lo, hi int64) iter.Seq2[int64, int64] { return s.stretches(lo, hi, true) }

// gaps yields the spans between lo and hi that have no member.
func (s *set) gaps(lo, hi int64) iter.Seq2[int64, int64] { return s.stretches(lo, hi, false) }

// stretches tolerates additions to the span that it has just yielded.
func (s *set) stretches(lo, hi int64, member bool) iter.Seq2[int64, int64] {
	return func(yield func(int64, int64) bool) {
		for start := s.seek(lo, hi, member); start < hi; {
			end := s.seek(start, hi, !member)
			if !yield(start, end) {
				return
			}
			start = s.seek(end, hi, member)
		}
	}
}
