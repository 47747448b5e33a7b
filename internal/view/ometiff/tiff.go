package ometiff

import (
	"context"
	"encoding/binary"
	"math"
	"slices"

	"github.com/zarrfs/zarrfs/internal/meaning"
	"github.com/zarrfs/zarrfs/internal/view"
)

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
	typeLong8    = 16
)

const (
	tagWidth           = 256
	tagHeight          = 257
	tagBitsPerSample   = 258
	tagCompression     = 259
	tagPhotometric     = 262
	tagDescription     = 270
	tagStripOffsets    = 273
	tagSamplesPerPixel = 277
	tagRowsPerStrip    = 278
	tagStripByteCounts = 279
	tagXResolution     = 282
	tagYResolution     = 283
	tagPlanarConfig    = 284
	tagResolutionUnit  = 296
	tagExtraSamples    = 338
	tagSampleFormat    = 339
)

// entry is a tag whose value is count items of a type.
type entry struct {
	tag, kind, count int64
	value            []byte
}

func appendUint(b []byte, size int, n int64) []byte {
	return binary.LittleEndian.AppendUint64(b, uint64(n))[:len(b)+size]
}

func shorts(tag, count, value int64) entry {
	return entry{tag, typeShort, count, slices.Repeat(appendUint(nil, 2, value), int(count))}
}

func long(tag, value int64) entry { return entry{tag, typeLong, 1, appendUint(nil, 4, value)} }

func (f flavour) offset(tag, value int64) entry {
	return entry{tag, f.offsetType, 1, appendUint(nil, f.word, value)}
}

// layout returns the whole file. Each plane is one strip.
func (f flavour) layout(im *image, pixels view.File, description []byte) view.File {
	planes := im.planes()
	planeSize := pixels.Size() / planes
	entries := append(im.entries(), f.offset(tagStripByteCounts, planeSize))

	// Values that do not fit in an entry are stored once, ahead of the directories.
	tail := view.RoundUp(gap+pixels.Size(), gap)
	var values []byte
	var described []entry
	for _, text := range [][]byte{description, im.imageJ()} {
		if text != nil {
			described = append(described, f.spill(entry{tagDescription, typeASCII, int64(len(text)), text}, tail, &values))
		}
	}
	for i, e := range entries {
		entries[i] = f.spill(e, tail, &values)
	}
	first, others := f.directory(slices.Concat(entries, described)), f.directory(entries)

	firstAt := tail + int64(len(values))
	othersAt, width := firstAt+int64(len(first.bytes)), int64(len(others.bytes))
	next := func(plane int64) int64 {
		if plane == planes-1 {
			return 0
		}
		return othersAt + plane*width
	}
	first.write(first.bytes, gap, next(0))
	rest := view.Records{Count: planes - 1, Width: width}
	rest.Fill = func(_ context.Context, _ view.Source, p []byte, record int64) error {
		for plane := record + 1; len(p) > 0; plane, p = plane+1, p[width:] {
			others.write(p, gap+plane*planeSize, next(plane))
		}
		return nil
	}

	file := view.Concat(view.Bytes(appendUint([]byte(f.magic), f.word, firstAt)))
	file.Place(gap, pixels)
	file.Place(tail, view.Concat(view.Bytes(values), view.Bytes(first.bytes), rest))
	return file
}

// spill moves a long value to the end of values, which start at base.
func (f flavour) spill(e entry, base int64, values *[]byte) entry {
	if len(e.value) > f.word {
		at := base + int64(len(*values))
		*values = append(append(*values, e.value...), make([]byte, len(e.value)%2)...) // offsets are even
		e.value = appendUint(nil, f.word, at)
	}
	return e
}

// directory is an image file directory that lacks its two offsets.
type directory struct {
	bytes         []byte
	word, stripAt int
}

func (f flavour) directory(entries []entry) directory {
	entries = append(slices.Clone(entries), f.offset(tagStripOffsets, 0))
	slices.SortStableFunc(entries, func(a, b entry) int { return int(a.tag - b.tag) })
	d := directory{bytes: appendUint(nil, f.countSize, int64(len(entries))), word: f.word}
	for _, e := range entries {
		d.bytes = appendUint(appendUint(appendUint(d.bytes, 2, e.tag), 2, e.kind), f.word, e.count)
		if e.tag == tagStripOffsets {
			d.stripAt = len(d.bytes)
		}
		d.bytes = append(append(d.bytes, e.value...), make([]byte, f.word-len(e.value))...)
	}
	d.bytes = appendUint(d.bytes, f.word, 0)
	return d
}

// write puts the directory at the start of p.
func (d directory) write(p []byte, strip, next int64) {
	var word [8]byte
	copy(p, d.bytes)
	copy(p[d.stripAt:], appendUint(word[:0], d.word, strip))
	copy(p[len(d.bytes)-d.word:], appendUint(word[:0], d.word, next))
}

// entries returns what every page has in common.
func (im *image) entries() []entry {
	const uncompressed, interleaved, blackIsZero, rgb, unspecified = 1, 1, 1, 2, 0
	samples := im.samples()
	photometric, colours := int64(blackIsZero), int64(1)
	if samples >= 3 {
		photometric, colours = rgb, 3
	}
	entries := []entry{
		long(tagWidth, im.length('X')),
		long(tagHeight, im.length('Y')),
		long(tagRowsPerStrip, im.length('Y')),
		shorts(tagBitsPerSample, samples, 8*im.sampleSize),
		shorts(tagSampleFormat, samples, im.format),
		shorts(tagSamplesPerPixel, 1, samples),
		shorts(tagCompression, 1, uncompressed),
		shorts(tagPlanarConfig, 1, interleaved),
		shorts(tagPhotometric, 1, photometric),
	}
	if samples > colours {
		entries = append(entries, shorts(tagExtraSamples, samples-colours, unspecified))
	}
	return append(entries, im.resolution()...)
}

// resolution gives the pixel size to readers that know no OME-XML, such as ImageJ.
func (im *image) resolution() []entry {
	const noUnit, centimetre = 1, 3
	rational := func(tag int64, value float64) entry {
		denominator := math.Floor(math.MaxInt32 / max(value, 1))
		return entry{tag, typeRational, 1, appendUint(appendUint(nil, 4, int64(math.Round(value*denominator))), 4, int64(denominator))}
	}
	x, y, metric := im.perUnit()
	unit := int64(noUnit)
	if metric {
		unit = centimetre
	}
	return []entry{rational(tagXResolution, x), rational(tagYResolution, y), shorts(tagResolutionUnit, 1, unit)}
}

// perUnit returns the pixels in a centimetre or, failing that, in X's own unit.
func (im *image) perUnit() (x, y float64, metric bool) {
	width, xUnit := im.scale(meaning.X)
	height, yUnit := im.scale(meaning.Y)
	// A size that is unknown, and so zero, is out of range too.
	inRange := func(x, y float64) bool { return min(x, y) >= 1e-6 && max(x, y) <= math.MaxInt32 }
	if x, y = 0.01/(width*xUnit.Metres), 0.01/(height*yUnit.Metres); inRange(x, y) {
		return x, y, true
	}
	if x, y = 1/width, 1/(height*yUnit.In(xUnit)); inRange(x, y) {
		return x, y, false
	}
	return 1, 1, false
}
