package copier

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// wholeAxis is the size that stands for an axis's length.
const wholeAxis = -1

// Sizes is a shape of chunks or of shards, by position or by the names of dimensions. It is
// a flag's value. The zero value changes nothing.
type Sizes struct {
	sizes []int64
	names []string // nil, or one for each size
	none  bool
}

// Set reads text such as "24,100,100", "time=-1,lat=10" or "none".
func (s *Sizes) Set(text string) error {
	if *s = (Sizes{none: text == "none"}); s.none {
		return nil
	}
	for item := range strings.SplitSeq(text, ",") {
		at := strings.LastIndexByte(item, '=')
		size, err := strconv.ParseInt(strings.TrimSpace(item[at+1:]), 10, 64)
		name := strings.TrimSpace(item[:max(at, 0)])
		switch {
		case err != nil || size < 1 && size != wholeAxis || size > 1<<40 || at >= 0 && name == "":
			return errors.New("expected sizes such as 24,100,100 or time=-1,lat=10, where -1 is a whole axis")
		case slices.Contains(s.names, name):
			return fmt.Errorf("dimension %q is given twice", name)
		case at >= 0:
			s.names = append(s.names, name)
		}
		s.sizes = append(s.sizes, size)
	}
	if s.names != nil && len(s.names) != len(s.sizes) {
		return errors.New("either every size has the name of a dimension, or none")
	}
	return nil
}

func (s *Sizes) String() string {
	items := make([]string, len(s.sizes))
	for i, size := range s.sizes {
		if items[i] = strconv.FormatInt(size, 10); s.names != nil {
			items[i] = s.names[i] + "=" + items[i]
		}
	}
	if s.none {
		return "none"
	} else if s.names != nil {
		slices.Sort(items)
	}
	return strings.Join(items, ",")
}

// Type names the value in a command's help.
func (s *Sizes) Type() string { return "SIZES" }

// of returns the sizes for an array's axes, with zero for those that are not given, or nil
// if none is. A whole axis is rounded up to a multiple of its unit, unless that is zero.
func (s *Sizes) of(shape []int64, names []string, units []int64) (sizes []int64) {
	for axis, length := range shape {
		i := slices.Index(s.names, names[axis])
		if s.names == nil && len(s.sizes) == len(shape) {
			i = axis
		}
		if i < 0 {
			continue
		} else if sizes == nil {
			sizes = make([]int64, len(shape))
		}
		if sizes[axis] = s.sizes[i]; sizes[axis] == wholeAxis {
			sizes[axis] = roundUp(max(length, 1), max(units[axis], 1))
		}
	}
	return sizes
}

// checkUsed refuses sizes that no array takes, which must be a mistake.
func (s *Sizes) checkUsed(flag string, arrays []*array) error {
	for _, name := range s.names {
		if !slices.ContainsFunc(arrays, func(a *array) bool { return slices.Contains(a.names, name) }) {
			return fmt.Errorf("%s: no array has a dimension %q", flag, name)
		}
	}
	if s.names == nil && s.sizes != nil && !slices.ContainsFunc(arrays, func(a *array) bool { return len(a.names) == len(s.sizes) }) {
		return fmt.Errorf("%s %s: no array has %d dimensions", flag, s, len(s.sizes))
	}
	return nil
}
