package tiff

import (
	"context"
	"encoding/binary"
	"math"
	"slices"

	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/view"
)

// gap keeps the pixels apart from a reader's buffered reads of either end.
const gap = 1 << 20

// flavour is how classic TIFF and BigTIFF differ.
type flavour struct {
	magic      string
	word       int // the size of an offset, and of an entry's count and value
	countSize  int // the size of a directory's number of entries
	offsetType int64
}

var (
	classic = flavour{"II\x2a\x00", 4, 2, typeLong}
	big     = flavour{"II\x2b\x00\x08\x00\x00\x00", 8, 8, typeLong8}
)

const (
	typeASCII    = 2
	typeShort    = 3
	typeLong     = 4
	typeRational = 5
	typeDouble   = 12
	typeLong8    = 16
)

// entry is a tag whose value is count items of a type.
type entry struct {
	tag, kind, count int64
	value            []byte
	// of, unless nil, gives the word that stands for the value in each directory of a series.
	of func(number int64) int64
}

func appendUint(b []byte, size int, n int64) []byte {
	return binary.LittleEndian.AppendUint64(b, uint64(n))[:len(b)+size]
}

func putUint(b []byte, size int, n int64) {
	var word [8]byte
	copy(b, appendUint(word[:0], size, n))
}

func shorts(tag, count, value int64) entry {
	return entry{tag: tag, kind: typeShort, count: count, value: slices.Repeat(appendUint(nil, 2, value), int(count))}
}

func long(tag, value int64) entry {
	return entry{tag: tag, kind: typeLong, count: 1, value: appendUint(nil, 4, value)}
}

func ascii(tag int64, text string) entry {
	return entry{tag: tag, kind: typeASCII, count: int64(len(text) + 1), value: []byte(text + "\x00")}
}

func doubles(tag int64, values ...float64) entry {
	e := entry{tag: tag, kind: typeDouble, count: int64(len(values))}
	for _, v := range values {
		e.value = binary.LittleEndian.AppendUint64(e.value, math.Float64bits(v))
	}
	return e
}

func (f flavour) offset(tag, value int64) entry {
	return entry{tag: tag, kind: f.offsetType, count: 1, value: appendUint(nil, f.word, value)}
}

// writer appends to a file.
type writer struct {
	flavour
	header   view.Bytes
	file     *view.Layout
	tooLarge bool
}

// write returns classic TIFF if that can hold the file, and otherwise BigTIFF. describe
// is told where each run of pixels starts, and must call link.
func write(pixels []view.File, describe func(w *writer, starts []int64)) (view.File, error) {
	for _, f := range []flavour{classic, big} {
		w := &writer{flavour: f, header: appendUint([]byte(f.magic), f.word, 0)}
		w.file = view.Concat(w.header)
		starts := make([]int64, len(pixels))
		for i, run := range pixels {
			starts[i] = w.add(run, gap)
		}
		w.add(view.Bytes(nil), gap)
		describe(w, starts)
		if !w.tooLarge && (f == big || w.file.Size() <= math.MaxUint32) {
			return w.file, nil
		}
	}
	return nil, view.ErrFileTooLarge
}

// add returns where it has put a part, which is the next multiple of align.
func (w *writer) add(part view.File, align int64) int64 {
	at := view.RoundUp(w.file.Size(), align)
	if w.tooLarge = w.tooLarge || part.Size() > view.MaxFileSize-at; !w.tooLarge {
		w.file.Place(at, part)
	}
	return at
}

// addRecords adds count records, each of which fill makes from its number.
func (w *writer) addRecords(count int64, width int, fill func(p []byte, number int64)) int64 {
	_, err := grid.Product(count, int64(width))
	w.tooLarge = w.tooLarge || err != nil
	return w.add(view.Records{Count: count, Width: int64(width), Fill: func(_ context.Context, _ view.Source, p []byte, number int64) error {
		for ; len(p) > 0; p, number = p[width:], number+1 {
			fill(p[:width], number)
		}
		return nil
	}}, 2)
}

// offsets returns an entry that has count words in each of some directories, or the
// same ones in all if there is said to be one.
func (w *writer) offsets(tag, directories, count int64, word func(directory, i int64) int64) entry {
	e := entry{tag: tag, kind: w.offsetType, count: count, of: func(number int64) int64 { return word(number, 0) }}
	if count > 1 {
		at := w.addRecords(directories*count, w.word, func(p []byte, i int64) { putUint(p, w.word, word(i/count, i%count)) })
		e.of = func(number int64) int64 { return at + number%directories*count*int64(w.word) }
	}
	return e
}

// spill stores the values that do not fit in their entries.
func (w *writer) spill(entries []entry) []entry {
	entries = slices.Clone(entries)
	for i, e := range entries {
		if len(e.value) > w.word {
			entries[i].value = appendUint(nil, w.word, w.add(view.Bytes(e.value), 2))
		}
	}
	return entries
}

// series is image file directories with the same entries, which have been spilled.
type series struct {
	entries      []entry
	first, count int64 // their numbers
}

// pages returns count directories, of which the first has more entries.
func (w *writer) pages(count int64, ofFirst, ofAll []entry) []series {
	ofFirst, ofAll = w.spill(ofFirst), w.spill(ofAll)
	return []series{{slices.Concat(ofAll, ofFirst), 0, 1}, {ofAll, 1, count - 1}}
}

// link adds the file's top-level directories.
func (w *writer) link(chain ...series) {
	chain = slices.DeleteFunc(chain, func(s series) bool { return s.count == 0 })
	for i, s := range chain {
		leadsOn := func(number int64) bool { return i < len(chain)-1 || number < s.first+s.count-1 }
		if where := w.addSeries(s, leadsOn); i == 0 {
			putUint(w.header[len(w.magic):], w.word, where(s.first))
		}
	}
}

// addSeries returns where each directory lies. One that leads on names what lies right
// behind it as the next.
func (w *writer) addSeries(s series, leadsOn func(number int64) bool) (where func(number int64) int64) {
	entries := slices.Clone(s.entries)
	slices.SortStableFunc(entries, func(a, b entry) int { return int(a.tag - b.tag) })
	template, valueAt := appendUint(nil, w.countSize, int64(len(entries))), make([]int, len(entries))
	for i, e := range entries {
		template = appendUint(appendUint(appendUint(template, 2, e.tag), 2, e.kind), w.word, e.count)
		valueAt[i] = len(template)
		template = append(append(template, e.value...), make([]byte, w.word-len(e.value))...)
	}
	template = appendUint(template, w.word, 0)

	var at int64
	where = func(number int64) int64 { return at + (number-s.first)*int64(len(template)) }
	at = w.addRecords(s.count, len(template), func(p []byte, i int64) {
		copy(p, template)
		for k, e := range entries {
			if e.of != nil {
				putUint(p[valueAt[k]:], w.word, e.of(s.first+i))
			}
		}
		if leadsOn(s.first + i) {
			putUint(p[len(p)-w.word:], w.word, where(s.first+i+1))
		}
	})
	return where
}
