package selection

import (
	"fmt"
	"math"
	"strings"

	"github.com/zarrfs/zarrfs/internal/grid"
)

// span is what a key selects along an axis of a known length.
type span struct {
	start, count, step int64
	isPoint            bool // an integer or a nearest coordinate, whose axis may be dropped
}

func wholeSpan(length int64) span { return span{count: length, step: 1} }

func point(i int64) span { return span{start: i, count: 1, step: 1, isPoint: true} }

// between returns every step-th index from start up to stop. No step exceeds the axis,
// so no product of it overflows.
func between(start, stop, step int64) span {
	if stop <= start {
		return span{step: 1}
	}
	count := (stop-start-1)/step + 1
	if count == 1 {
		step = 1
	}
	return span{start: start, count: count, step: step}
}

// indices applies a key that has no coordinates, as numpy would.
func (k key) indices(length int64) (span, error) {
	if i := k.from.index; !k.isSlice {
		if i < -length || i >= length {
			return span{}, invalid("%q is out of range for an axis of length %d", k.text, length)
		}
		if i < 0 {
			i += length
		}
		return point(i), nil
	}
	clip := func(n number, otherwise int64) int64 {
		switch {
		case n.kind == absent:
			return otherwise
		case n.index < 0:
			return max(n.index+length, 0)
		}
		return min(n.index, length)
	}
	return between(clip(k.from, 0), clip(k.to, length), k.step), nil
}

// coarsened returns the span of a pyramid's level that covers this one of its finest.
func (s span) coarsened(finest, length int64) span {
	if finest == length || s.count == 0 {
		return s
	}
	factor := float64(finest) / float64(length)
	// Writers round the length of a level up or down.
	if whole := math.Round(factor); math.Abs(float64(finest)/whole-float64(length)) < 1 {
		factor = whole
	}
	start := min(int64(float64(s.start)/factor), length-1)
	stop := int64(math.Ceil(float64(s.start+(s.count-1)*s.step+1) / factor))
	if s.isPoint {
		return point(start)
	}
	return between(start, min(max(stop, start+1), length), s.step)
}

func regionOf(spans []span) grid.Region {
	r := grid.Region{Origin: make([]int64, len(spans)), Shape: make([]int64, len(spans)), Step: make([]int64, len(spans))}
	for i, s := range spans {
		r.Origin[i], r.Shape[i], r.Step[i] = s.start, s.count, s.step
	}
	return r
}

// Of returns the text that selects a region, in ASCII.
func Of(r grid.Region) string {
	keys := []string{"..."}
	for i, start := range r.Origin {
		keys = append(keys, fmt.Sprintf("%d:%d", start, start+max((r.Shape[i]-1)*r.Step[i]+1, 0)))
		if r.Step[i] > 1 {
			keys[i+1] += fmt.Sprint(":", r.Step[i])
		}
	}
	return strings.Join(keys[min(1, len(r.Origin)):], ",")
}
