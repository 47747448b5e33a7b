package chain

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/zarrfs/zarrfs/internal/chain/native"
	"github.com/zarrfs/zarrfs/internal/chain/native/clib"
	"github.com/zarrfs/zarrfs/internal/dtype"
)

// samples is embedded by the stages whose streams state a shape and a type of their own.
// Writers drop or merge a chunk's axes to get that shape, so as in zarr-python only the
// number of elements has to match.
type samples struct {
	unwritable
	sample clib.Sample
}

var errNotElements = errors.New("must be given whole elements")

// encodedForm allows for noise at the highest quality, which outgrows its pixels, and for
// an image's metadata.
func (samples) encodedForm(f form) (form, error) {
	if !f.exact {
		return f, errNotElements
	}
	return form{size: 4*f.size + 1<<20}, nil
}

// takeSamples begins the binding of such a stage.
func (b *binder) takeSamples() (samples, error) {
	t := b.Type
	s := samples{sample: clib.Sample{Size: int(t.Size)}}
	switch t.Kind {
	case dtype.Bool, dtype.Uint:
	case dtype.Int, dtype.Datetime, dtype.Timedelta:
		s.sample.Signed = true
	case dtype.Float:
		s.sample.Float = true
	default:
		return s, fmt.Errorf("is not supported for type %s", t)
	}
	// A filter or a compressor would have flattened the chunk in its stored order.
	if !b.v3 && b.chain.order != nil && len(b.chain.names) == 1 {
		return s, errors.New(`with order "F" has two meanings: imagecodecs stores such a chunk in C order, and zarr-python reads it in F order`)
	}
	b.Type, b.reshaped = byteType, false
	return s, nil
}

// imageStage is a format that a C library decodes.
type imageStage struct {
	samples
	job clib.Job
	// The stored bytes are the middle of a stream, if these are set.
	head, tail []byte
}

func (b *binder) addImage(s imageStage) (err error) {
	if s.samples, err = b.takeSamples(); err != nil {
		return err
	}
	s.job.Sample = s.sample
	b.add(s)
	return needLibrary(s.job.Format)
}

func (s imageStage) decode(dst, src []byte, _ form) (int, error) {
	if len(src) == 0 {
		return 0, errEmpty
	}
	return len(dst), native.Decode(dst, s.job, s.head, src, s.tail)
}

func (b *binder) jpeg(*params) error { return b.addImage(imageStage{job: clib.Job{Format: clib.JPEG}}) }

// imagecodecsJPEG also takes the tiles of TIFF files, which keep their tables or a header apart.
func (b *binder) imagecodecsJPEG(p *params) error {
	o := clib.JPEGOptions{Tables: param[[]byte](p, "tables", nil), Blocky: !p.flag("fancyupsampling", true)}
	o.Stored = jpegColorSpace(p, "colorspace_jpeg", 0)
	o.Decoded = jpegColorSpace(p, "colorspace_data", o.Stored)
	s := imageStage{job: clib.Job{Format: clib.JPEG, JPEG: o}}
	if s.head = param[[]byte](p, "header", nil); s.head != nil {
		s.tail = []byte("\xff\xd9")
	}
	return b.addImage(s)
}

// jpegColorSpaces has the words that imagecodecs heeds. Any other leaves the choice to the stream.
var jpegColorSpaces = map[string]int32{
	"GRAY": 1, "GRAYSCALE": 1, "MINISWHITE": 1, "MINISBLACK": 1,
	"RGB": 2, "YCBCR": 3, "CMYK": 4, "SEPARATED": 4, "YCCK": 5, "RGBA": 12,
}

func jpegColorSpace(p *params, key string, fallback int32) int32 {
	const last = 15 // the next packs a pixel into two bytes
	if !p.has(key) {
		return fallback
	}
	word := strings.Trim(string(p.fields[key]), `"`)
	if _, err := strconv.ParseFloat(word, 64); err == nil {
		return int32(p.between(key, 0, 0, last))
	}
	return jpegColorSpaces[strings.ToUpper(param(p, key, ""))]
}

func (b *binder) jpeg2000(p *params) error {
	return b.addImage(imageStage{job: clib.Job{Format: clib.JPEG2000, Planar: p.flag("planar", false)}})
}

func (b *binder) jpegXL(*params) error {
	return b.addImage(imageStage{job: clib.Job{Format: clib.JPEGXL, JPEGXL: clib.JPEGXLOptions{KeepOrientation: true}}})
}

func (b *binder) imagecodecsJPEGXL(p *params) error {
	return b.addImage(imageStage{job: clib.Job{Format: clib.JPEGXL, JPEGXL: clib.JPEGXLOptions{
		OneFrame: p.has("index"), Index: p.between("index", 0, 0, math.MaxInt32), KeepOrientation: p.flag("keeporientation", false),
	}}})
}
