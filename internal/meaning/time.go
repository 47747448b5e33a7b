package meaning

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/dtype"
)

// notATime is numpy's NaT, which xarray knows among int64 counts too.
const notATime = math.MinInt64

type timeUnit struct {
	word, numpy string
	length      time.Duration
}

// timeUnits are those that CF has, coarsest first.
var timeUnits = []timeUnit{
	{"days", "D", 24 * time.Hour}, {"hours", "h", time.Hour}, {"minutes", "m", time.Minute}, {"seconds", "s", time.Second},
	{"milliseconds", "ms", time.Millisecond}, {"microseconds", "us", time.Microsecond}, {"nanoseconds", "ns", 1},
}

// clock says what an array's elements count.
type clock struct {
	tick   time.Duration
	months int64  // in an element, if it counts those; tick is then a day
	since  string // " since …", or "" for durations
}

// clock reads a numpy type's unit, or CF's units. It reports whether the array is of times.
func (a *Array) clock() (c clock, ok bool) {
	t := a.Node.Array.Type
	if !isTime(t) {
		word, epoch, isDate := strings.Cut(a.Attributes.text("units"), " since ")
		if isDate {
			c.since = " since " + epoch
		}
		c.tick = time.Duration(math.Round(min(UnitOf(word).Seconds, 86400) * 1e9))
		return c, isDate || strings.HasPrefix(a.Attributes.text("dtype"), "timedelta64")
	}
	name, count := strings.TrimLeft(t.Unit, "0123456789"), int64(1)
	if name != t.Unit {
		count, _ = strconv.ParseInt(strings.TrimSuffix(t.Unit, name), 10, 32)
	}
	if t.Kind == dtype.Datetime {
		c.since = " since 1970-01-01 00:00:00"
		if c.months = count * map[string]int64{"M": 1, "Y": 12}[name]; c.months > 0 {
			c.tick = timeUnits[0].length
		}
	}
	if name == "W" {
		name, count = "D", 7*count
	}
	if i := slices.IndexFunc(timeUnits, func(u timeUnit) bool { return u.numpy == name }); i >= 0 &&
		count <= math.MaxInt64/int64(timeUnits[i].length) {
		c.tick = time.Duration(count) * timeUnits[i].length
	}
	return c, true
}

// Reader reads elements.
type Reader interface {
	ReadAt(ctx context.Context, array *catalog.Node, p []byte, off int64) error
}

// Budget is how many more times, in how many chunks, Recount may read.
type Budget struct{ Values, Chunks int64 }

var errUnread = errors.New("there are too many times to read them all")

// Times is an array of times as CF has them: counts of a unit.
type Times struct {
	// Array has the attributes that say so, and the Missing that goes with them.
	*Array
	Unit   string // such as "hours"
	IsFine bool   // the unit is less than a second, which few readers know
	// Counts, unless nil, are int64 elements that take the place of the array's.
	Counts []byte
}

// NeedsRecount reports whether an array holds times that CF's readers cannot take as
// they are: numpy's, or counts of less than a second.
func (a *Array) NeedsRecount() bool {
	c, ok := a.clock()
	t := a.Node.Array.Type
	return isTime(t) || ok && c.since != "" && c.tick > 0 && c.tick < time.Second && a.Packing == nil && t.Equal(int64Type)
}

// AsStored returns times that NeedsRecount in their own unit, if CF has it.
func (a *Array) AsStored() (Times, error) {
	c, _ := a.clock()
	i := slices.IndexFunc(timeUnits, func(u timeUnit) bool { return u.length == c.tick })
	if i < 0 || c.months > 0 {
		return Times{}, errors.New("CF has no time unit for " + a.Node.Array.Type.String())
	}
	return a.countedIn(c, timeUnits[i]), nil
}

// Recount returns times that NeedsRecount in the coarsest unit that holds each of
// them exactly. It reads them all, since no sample could tell. Any further array is
// their bounds, which CF's readers take to have the same unit.
func Recount(ctx context.Context, r Reader, budget *Budget, arrays ...*Array) ([]Times, error) {
	return recount(ctx, r, budget, timeUnits[0].length, arrays)
}

// RecountAlike is Recount for files that will be joined. It goes no further than
// seconds or the stored unit, so that times which are stored alike are shown alike.
func RecountAlike(ctx context.Context, r Reader, budget *Budget, arrays ...*Array) ([]Times, error) {
	first, _ := arrays[0].clock()
	return recount(ctx, r, budget, max(first.tick, time.Second), arrays)
}

func recount(ctx context.Context, r Reader, budget *Budget, longest time.Duration, arrays []*Array) ([]Times, error) {
	first, _ := arrays[0].clock()
	all := make([]*series, len(arrays))
	coarsest := slices.IndexFunc(timeUnits, func(u timeUnit) bool { return u.length <= longest })
	for i, a := range arrays {
		s, err := readSeries(ctx, r, budget, a, first)
		if err != nil {
			return nil, err
		}
		all[i] = s
	}
	for slices.ContainsFunc(all, func(s *series) bool { return !s.fits(timeUnits[coarsest]) }) {
		if coarsest++; coarsest == len(timeUnits) {
			return nil, errors.New("no one unit holds all the times")
		}
	}
	times := make([]Times, len(all))
	for i, s := range all {
		times[i] = s.in(timeUnits[coarsest])
	}
	return times, nil
}

// series is an array of times that has been read.
type series struct {
	*Array
	clock
	elements []byte
	marks    []int64 // stand for no time, and so stay as they are
}

// timeAttributes are in the same unit as the elements.
var timeAttributes = []string{"valid_min", "valid_max", "valid_range", "actual_range"}

func readSeries(ctx context.Context, r Reader, budget *Budget, a *Array, fallback clock) (*series, error) {
	array := a.Node.Array
	c, ok := a.clock()
	if !ok {
		c = fallback
	}
	if c.tick == 0 || array.Type.Kind != dtype.Int && !isTime(array.Type) || array.Type.Size != 8 {
		return nil, fmt.Errorf("%q holds no times that CF has a unit for", a.Node.Path)
	}
	count, chunks := array.Size()/8, array.Chunks.Len()
	if count > budget.Values || chunks > budget.Chunks {
		return nil, errUnread
	}
	budget.Values, budget.Chunks = budget.Values-count, budget.Chunks-chunks
	s := &series{Array: a, clock: c, elements: make([]byte, array.Size()), marks: append(int64s(a.Missing), notATime)}
	if missing, _ := a.Attributes.Get("missing_value"); missing.Type.Equal(array.Type) {
		const maxMarks = 16
		if s.marks = append(s.marks, int64s(missing.Numbers)...); len(s.marks) > maxMarks {
			return nil, errUnread
		}
	}
	return s, r.ReadAt(ctx, a.Node, s.elements, 0)
}

func int64s(data []byte) []int64 {
	numbers := make([]int64, len(data)/8)
	_, _ = binary.Decode(data, binary.LittleEndian, numbers)
	return numbers
}

// convert appends counts in another unit to dst, if it holds them all.
func (s *series) convert(dst, counts []byte, u timeUnit) ([]byte, bool) {
	common, rest := s.tick, u.length
	for rest != 0 {
		common, rest = rest, common%rest
	}
	times, divisor := int64(s.tick/common), int64(u.length/common)
	for ; len(counts) > 0; counts = counts[8:] {
		n := int64(binary.LittleEndian.Uint64(counts))
		if !slices.Contains(s.marks, n) {
			if s.months > 0 {
				if max(n, -n) > math.MaxInt32/s.months {
					return nil, false
				}
				n = time.Date(1970, time.Month(1+n*s.months), 1, 0, 0, 0, 0, time.UTC).Unix() / 86400
			}
			if n%divisor != 0 || max(n, -n)/divisor > math.MaxInt64/times {
				return nil, false
			}
			if n = n / divisor * times; slices.Contains(s.marks, n) {
				return nil, false
			}
		}
		dst = binary.LittleEndian.AppendUint64(dst, uint64(n))
	}
	return dst, true
}

func (s *series) fits(u timeUnit) bool {
	_, ok := s.convert(nil, s.elements, u)
	for _, name := range timeAttributes {
		if a, found := s.Attributes.Get(name); found && ok {
			_, ok = s.convert(nil, a.Numbers[:len(a.Numbers)&^7], u)
			ok = u.length == s.tick || ok && (a.Type.Equal(int64Type) || isTime(a.Type))
		}
	}
	return ok
}

func (s *series) in(u timeUnit) Times {
	t := s.countedIn(s.clock, u)
	t.Counts, _ = s.convert([]byte{}, s.elements, u)
	for _, name := range timeAttributes {
		if a, found := t.Attributes.Get(name); found && u.length != s.tick {
			a.Numbers, _ = s.convert(nil, a.Numbers, u)
			t.Attributes = t.Attributes.With(a)
		}
	}
	nat := binary.LittleEndian.AppendUint64(nil, 1<<63)
	for count := range slices.Chunk(t.Counts, 8) {
		if t.Missing == nil && bytes.Equal(count, nat) && t.Attributes.index("missing_value") < 0 {
			t.Missing = nat
		}
	}
	return t
}

// countedIn returns times with the attributes that name a unit.
func (a *Array) countedIn(c clock, u timeUnit) Times {
	counted, t := *a, a.Node.Array.Type
	var implied Attributes
	switch {
	case t.Kind == dtype.Datetime:
		implied = Attributes{Text("units", u.word+c.since), Text("calendar", "proleptic_gregorian")}
	case t.Kind == dtype.Timedelta:
		// This is the resolution that xarray will give them, which has none above a second.
		held := timeUnits[slices.IndexFunc(timeUnits, func(u timeUnit) bool { return u.length <= time.Second && c.tick%u.length == 0 })]
		implied = Attributes{Text("units", u.word), Text("dtype", "timedelta64["+held.numpy+"]")}
	case a.Attributes.index("units") >= 0:
		counted.Attributes = a.Attributes.With(Text("units", u.word+c.since))
	}
	return Times{Array: counted.Implying(implied...), Unit: u.word, IsFine: u.length < time.Second}
}

// Implying returns the description with attributes that say what the array's type does.
func (a *Array) Implying(implied ...Attribute) *Array {
	b := *a
	b.Attributes, b.Ignored = a.Attributes.With(implied...), slices.Clip(a.Ignored)
	for _, ours := range implied {
		if theirs, ok := a.Attributes.Get(ours.Name); ok && theirs.Text != ours.Text {
			b.Ignored = append(b.Ignored, attributeError(ours.Name, errors.New("it is replaced by one that describes the array's type")))
		}
	}
	return &b
}
