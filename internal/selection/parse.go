// Package selection gives a part of an array, or of a group, as nodes that look like
// stored ones. Parse reads the text that follows the @ of a name, and Apply cuts a
// node with it. Views, and whatever else reads a catalog, then need not know of it.
//
// The text is untrusted. Nothing here costs more for a larger array, beyond a binary
// search of a coordinate. A Cut holds its lock during I/O, and is made for one use.
package selection

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// maxText is the kernel's limit on a name.
const maxText = 1024

// ErrInvalid marks every error that is the selection's fault, and not the store's.
var ErrInvalid = errors.New("bad selection")

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrInvalid, fmt.Errorf(format, args...))
}

// Selection is parsed text. It is immutable.
type Selection struct {
	text string
	// leading keys are for the first axes, and trailing ones, which follow "...", for the last.
	leading, trailing []key
	named             []key
}

// key selects along one axis.
type key struct {
	text      string
	dimension string
	// Unless isSlice, from is all there is.
	from, to number
	step     int64
	isSlice  bool
}

func (k key) isByValue() bool { return k.from.kind == position || k.to.kind == position }

// number is an index, a position along a coordinate, or left out.
type number struct {
	kind  numberKind
	index int64
	value float64
}

type numberKind uint8

const (
	absent numberKind = iota
	index
	position
)

// Split divides NAME@SELECTION. A name may itself hold an @, but a selection cannot.
func Split(name string) (stem, text string, ok bool) {
	at := strings.LastIndexByte(name, '@')
	if at < 0 || strings.Contains(name[at:], "/") {
		return name, "", false
	}
	return name[:at], name[at+1:], true
}

// Parse reads text such as "0:10,:,5" or "lat=48.1,lon=100:200".
func Parse(text string) (Selection, error) {
	if len(text) > maxText {
		return Selection{}, invalid("it is longer than %d bytes", maxText)
	}
	s, ellipsis := Selection{text: text}, false
	for item := range strings.SplitSeq(text, ",") {
		at := strings.LastIndexByte(item, '=')
		if at < 0 && len(s.named) > 0 {
			return Selection{}, invalid("%q follows a named dimension, and so needs a name too", item)
		}
		if strings.Trim(item, " ") == "..." && !ellipsis {
			ellipsis = true
			continue
		}
		k, err := parseKey(item[at+1:])
		k.text, k.dimension = item, item[:max(at, 0)]
		switch {
		case err != nil:
			return Selection{}, invalid("%q: %w", item, err)
		case at == 0:
			return Selection{}, invalid("%q names no dimension", item)
		case at < 0 && ellipsis:
			s.trailing = append(s.trailing, k)
		case at < 0:
			s.leading = append(s.leading, k)
		case slices.ContainsFunc(s.named, func(other key) bool { return other.dimension == k.dimension }):
			return Selection{}, invalid("dimension %q is selected twice", k.dimension)
		default:
			s.named = append(s.named, k)
		}
	}
	return s, nil
}

// String returns the text that was parsed.
func (s Selection) String() string { return s.text }

// NeedsMeaning reports whether applying the selection takes more than an array's shape.
func (s Selection) NeedsMeaning() bool {
	return len(s.named) > 0 || slices.ContainsFunc(slices.Concat(s.leading, s.trailing), key.isByValue)
}

func parseKey(text string) (k key, err error) {
	parts := strings.Split(text, ":")
	var numbers [3]number
	if len(parts) > len(numbers) {
		return k, errors.New("a slice is start:stop or start:stop:step")
	}
	for i, part := range parts {
		if numbers[i], err = parseNumber(strings.Trim(part, " ")); err != nil {
			return k, err
		}
	}
	k = key{from: numbers[0], to: numbers[1], step: 1, isSlice: len(parts) > 1}
	switch step := numbers[2]; {
	case !k.isSlice && k.from.kind == absent:
		return k, errors.New(`it is empty; ":" is a whole axis`)
	case k.isByValue() && (k.from.kind == index || k.to.kind == index):
		return k, errors.New("it mixes an index and a coordinate; give both bounds a decimal point, or neither")
	case step.kind == position || step.kind == index && step.index < 1:
		return k, errors.New("a step is a positive integer")
	case step.kind == index:
		k.step = step.index
	}
	return k, nil
}

func parseNumber(text string) (number, error) {
	if text == "" {
		return number{}, nil
	}
	// An index beyond int64 comes back as the nearest one, which clips to the same.
	if i, err := strconv.ParseInt(text, 10, 64); err == nil || errors.Is(err, strconv.ErrRange) && strings.Trim(text[1:], "0123456789") == "" {
		return number{kind: index, index: i}, nil
	}
	// ParseFloat also knows NaN, Inf and hexadecimal.
	if f, err := strconv.ParseFloat(text, 64); err == nil && strings.Trim(text, "0123456789.eE+-") == "" && !strings.ContainsAny(text, "xX_") {
		return number{kind: position, value: f}, nil
	}
	return number{}, fmt.Errorf("%q is not a number", text)
}
