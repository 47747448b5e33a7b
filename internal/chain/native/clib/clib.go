// Package clib calls the C libraries that decode foreign formats. It runs only in a
// decoder process, one chunk at a time, and gives the values that imagecodecs would.
//
// Every decoder reads the stream's header first, and goes on only if what that describes
// fits in dst. A process is not used again after an error, so none has to clean up then.
package clib

import (
	"errors"
	"fmt"

	"github.com/zarrfs/zarrfs/internal/dynlib"
)

// Format is a kind of stream, which one library decodes.
type Format string

// The formats, as people name them.
const (
	Blosc2   Format = "Blosc2"
	ZFP      Format = "zfp"
	JPEG     Format = "JPEG"
	JPEG2000 Format = "JPEG 2000"
	JPEGXL   Format = "JPEG XL"
	PNG      Format = "PNG"
)

// Formats lists them all.
var Formats = []Format{Blosc2, ZFP, JPEG, JPEG2000, JPEGXL, PNG}

// Job is all that a decoder is told beside the stream.
type Job struct {
	Format Format
	Sample Sample // of the chunk

	ZFP    ZFPOptions
	JPEG   JPEGOptions
	JPEGXL JPEGXLOptions
	Planar bool // JPEG 2000's components come one after another
}

// Decoder is one library's functions.
type Decoder interface {
	bind(lib *dynlib.Library) error
	// Decode fills dst. Memory may be read past the end of src, but has no meaning there.
	Decode(dst, src []byte, job *Job) error
}

// placeVariable names the only directory to look in.
const placeVariable = "ZARRFS_CODEC_PATH"

var libraries = map[Format]struct {
	stem, versions string
	conda, debian  string
	decoder        Decoder
}{
	Blosc2:   {"libblosc2", "*", "c-blosc2", "`sudo apt install libblosc2-dev` (Debian 13 or later)", new(blosc2)},
	ZFP:      {"libzfp", "1*", "zfp", "`sudo apt install libzfp1`", new(zfp)},
	JPEG:     {"libjpeg", "[68]*", "libjpeg-turbo", "`sudo apt install libjpeg-dev`", new(jpeg)},
	JPEG2000: {"libopenjp2", "[27]*", "openjpeg", "`sudo apt install libopenjp2-7`", new(openJPEG)},
	JPEGXL:   {"libjxl", "*", "libjxl", "`sudo apt install libjxl-dev`", new(jxl)},
	PNG:      {"libpng16", "16*", "libpng", "`sudo apt install libpng16-16`; until then PNG is read half as fast", new(png)},
}

// Load returns a format's decoder and its library's path, or an error that says how to get it.
func Load(f Format) (Decoder, string, error) {
	l := libraries[f]
	path, err := dynlib.Wanted{
		Name: l.stem + ".so." + l.versions, Variable: placeVariable,
		Wheels: []string{"imagecodecs.libs/" + l.stem + "-*.so." + l.versions, "blosc2/lib*/" + l.stem + ".so*"},
	}.Open(l.decoder.bind)
	if err != nil && !errors.Is(err, dynlib.ErrStatic) {
		err = fmt.Errorf("%w; run `conda install -c conda-forge %s` in the active environment, or %s", err, l.conda, l.debian)
	}
	return l.decoder, path, err
}

// ErrTooOld means that a later release of the library may decode the chunk.
var ErrTooOld = errors.New("the library is too old")

var errCutShort = errors.New("is cut short")

// jump is a panic that stands in for longjmp, in an error handler that must not return.
type jump struct{ cause error }

func land(err *error) {
	switch p := recover().(type) {
	case nil:
	case jump:
		*err = p.cause
	default:
		panic(p)
	}
}

func rowsOf(pixels []byte, height uint32) []*byte {
	rows := make([]*byte, height)
	for i := range rows {
		rows[i] = &pixels[i*(len(pixels)/len(rows))]
	}
	return rows
}
