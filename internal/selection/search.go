package selection

import (
	"errors"
	"math"
	"slices"
	"sort"

	"github.com/zarrfs/zarrfs/internal/meaning"
)

// search applies a key of coordinates.
func (k key) search(p *meaning.Positions) (span, error) {
	if p.All != nil {
		return k.scan(p)
	}
	b := &bisection{Positions: p}
	s := k.bisect(b)
	if errors.Is(b.err, errUnordered) {
		return s, invalid("%q: %w", k.text, b.err)
	}
	return s, b.err
}

// bounds returns the least and the greatest position that a slice takes. As in ncks, a
// lone bound before the colon is the least, whichever way the coordinate runs.
func (k key) bounds(p *meaning.Positions) (least, most float64) {
	least, most = math.Inf(-1), math.Inf(1)
	if k.from.kind != absent {
		least = k.from.value
	}
	if k.to.kind != absent {
		most = k.to.value
	}
	return p.Widen(min(least, most), max(least, most))
}

// isNearer prefers the greater of two positions that are equally near, as xarray does.
func isNearer(a, b, target float64) bool {
	if (a < target) == (b < target) {
		return a != b && (a > b) == (a < target) // Far from both, the distances would round to one.
	}
	da, db := math.Abs(a-target), math.Abs(b-target)
	return da < db || da == db && a > b
}

// scan needs no order among the positions.
func (k key) scan(p *meaning.Positions) (span, error) {
	first, last, count := -1, -1, 0
	least, most := k.bounds(p)
	for i, v := range p.All {
		switch {
		case math.IsNaN(v):
		case !k.isSlice:
			if first < 0 || isNearer(v, p.All[first], k.from.value) {
				first = i
			}
		case least <= v && v <= most:
			if count++; first < 0 {
				first = i
			}
			last = i
		}
	}
	switch {
	case !k.isSlice && first < 0:
		return span{}, invalid("%q: the coordinate has no values", k.text)
	case !k.isSlice:
		return point(int64(first)), nil
	case count == 0:
		return between(0, 0, 1), nil
	case count != last-first+1:
		return span{}, invalid("%q: the coordinate's values within those bounds lie apart, from index %d to %d; select by index", k.text, first, last)
	}
	return between(int64(first), int64(last+1), k.step), nil
}

// bisect takes the positions to be in order, and there to be some.
func (k key) bisect(b *bisection) span {
	b.begin()
	if k.isSlice {
		least, most := k.bounds(b.Positions)
		if b.sign < 0 {
			least, most = most, least
		}
		return between(b.first(least, true), b.first(most, false), k.step)
	}
	i := b.first(k.from.value, true)
	if i == b.Length || i > 0 && isNearer(b.at(i-1), b.at(i), k.from.value) {
		i--
	}
	return point(i)
}

var errUnordered = errors.New("the coordinate is too long to read whole, and is out of order or has missing values; select by index")

// bisection reads few positions, and checks that those are in order.
type bisection struct {
	*meaning.Positions
	sign float64 // -1 if they descend
	seen []probe // by index
	err  error
}

type probe struct {
	index int64
	value float64
}

func (b *bisection) begin() {
	// The zero sign lets any two ends pass.
	first, last := b.at(0), b.at(b.Length-1)
	if b.sign = 1; last < first {
		b.sign = -1
	}
}

func (b *bisection) at(i int64) float64 {
	n := sort.Search(len(b.seen), func(n int) bool { return b.seen[n].index >= i })
	if b.err != nil {
		return 0
	} else if n < len(b.seen) && b.seen[n].index == i {
		return b.seen[n].value
	}
	v, err := b.At(i)
	// Equal values are what a coordinate has where it was never written.
	follows := func(before, after float64) bool { return b.sign == 0 || b.sign*before < b.sign*after }
	if b.err = err; err == nil && (math.IsNaN(v) || n > 0 && !follows(b.seen[n-1].value, v) || n < len(b.seen) && !follows(v, b.seen[n].value)) {
		b.err = errUnordered
	}
	b.seen = slices.Insert(b.seen, n, probe{i, v})
	return v
}

// first returns the first index whose position is past a bound, or also at it.
func (b *bisection) first(bound float64, orAt bool) int64 {
	return int64(sort.Search(int(b.Length), func(i int) bool {
		v := b.at(int64(i))
		return b.sign*v > b.sign*bound || orAt && v == bound
	}))
}
