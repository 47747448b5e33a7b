package clib

import (
	"errors"
	"fmt"
	"math"
	"unsafe"

	"github.com/cespare/xxhash/v2"

	"github.com/zarrfs/zarrfs/internal/dynlib"
)

// ZFPHeader says which parts of a header a stream has, in the library's terms.
type ZFPHeader uint32

// The headers.
const (
	ZFPNoHeader   ZFPHeader = 0
	ZFPModeHeader ZFPHeader = 5
	ZFPFullHeader ZFPHeader = 7
)

// ZFPMode is how a stream was compressed.
type ZFPMode uint8

// The modes.
const (
	ZFPReversible ZFPMode = iota
	ZFPExpert
	ZFPAccuracy
	ZFPRate
	ZFPPrecision
)

// ZFPOptions give what a stream's header leaves out.
type ZFPOptions struct {
	Header ZFPHeader
	Shape  []int64 // one to four axes, in C order
	Mode   ZFPMode
	// Level is the tolerance, the rate or the precision.
	Level                             float64
	MinBits, MaxBits, MaxPrec, MinExp int
}

// ZFPSlack is how far past the end of a sound stream the library may read and Decode may
// write. Builds move 64 bits at a time, or like Debian's only 8.
const ZFPSlack = 8

// zfpField is zfp_field.
type zfpField struct {
	kind  int32
	sizes [4]int64 // the fastest axis first
	_     [4]int64 // strides; zeros mean that there are no gaps
	data  *byte
}

var zfpSamples = map[int32]Sample{
	1: {Size: 4, Signed: true}, 2: {Size: 8, Signed: true}, 3: {Size: 4, Float: true}, 4: {Size: 8, Float: true},
}

type zfp struct {
	openBits      func(data *byte, size int) uintptr
	closeBits     func(bits uintptr)
	open          func(bits uintptr) uintptr
	close, rewind func(stream uintptr)
	readHeader    func(stream uintptr, field *zfpField, parts ZFPHeader) int
	decompress    func(stream uintptr, field *zfpField) int

	setReversible func(stream uintptr)
	setExpert     func(stream uintptr, minBits, maxBits, maxPrec, minExp int32) int32
	setAccuracy   func(stream uintptr, tolerance float64) float64
	setRate       func(stream uintptr, rate float64, kind, axes, align int32) float64
	setPrecision  func(stream uintptr, precision int32) int32
}

func (z *zfp) bind(lib *dynlib.Library) error {
	return lib.Bind(map[string]any{
		"stream_open": &z.openBits, "stream_close": &z.closeBits,
		"zfp_stream_open": &z.open, "zfp_stream_close": &z.close, "zfp_stream_rewind": &z.rewind,
		"zfp_read_header": &z.readHeader, "zfp_decompress": &z.decompress,
		"zfp_stream_set_reversible": &z.setReversible, "zfp_stream_set_params": &z.setExpert,
		"zfp_stream_set_accuracy": &z.setAccuracy, "zfp_stream_set_rate": &z.setRate,
		"zfp_stream_set_precision": &z.setPrecision,
	})
}

// Decode checks where the library stopped reading. That is the only sign of damage, since
// any bits are a valid stream, and the library never looks for their end.
func (z *zfp) Decode(dst, src []byte, job *Job) error {
	slack := unsafe.Slice(&src[0], len(src)+ZFPSlack)[len(src):]
	clear(slack)
	used, err := z.run(dst, src, job)
	switch {
	case err != nil:
		return err
	case used <= len(src)-ZFPSlack:
		return fmt.Errorf("has %d bytes beyond its last value", len(src)-used)
	case used >= len(src)+ZFPSlack:
		return errCutShort
	case used <= len(src):
		return nil
	}
	// The last word is incomplete, which is sound if no value depends on the rest of it.
	withZeros := xxhash.Sum64(dst)
	for i := range slack {
		slack[i] = 0xFF
	}
	if _, err := z.run(dst, src, job); err != nil || xxhash.Sum64(dst) != withZeros {
		return errCutShort
	}
	return nil
}

// run returns how many bytes the library read.
func (z *zfp) run(dst, src []byte, job *Job) (int, error) {
	o, field := &job.ZFP, &zfpField{data: &dst[0]}
	for kind, s := range zfpSamples {
		if s.Size == job.Sample.Size && s.Float == job.Sample.Float {
			field.kind = kind
		}
	}
	for i, n := range o.Shape {
		field.sizes[len(o.Shape)-1-i] = n
	}
	bits := z.openBits(&src[0], len(src))
	defer z.closeBits(bits)
	stream := z.open(bits)
	defer z.close(stream)
	z.rewind(stream)
	if o.Header == ZFPNoHeader {
		if err := z.setMode(stream, field, o, len(src)); err != nil {
			return 0, err
		}
	} else if z.readHeader(stream, field, o.Header) == 0 {
		return 0, errors.New("has no valid zfp header")
	}
	count := 1
	for _, n := range field.sizes { // a header has 48 bits for them all
		count *= int(max(n, 1))
	}
	stored := zfpSamples[field.kind]
	if _, err := job.Sample.Fit(dst, count, stored); err != nil {
		return 0, err
	}
	used := z.decompress(stream, field)
	if used == 0 {
		return 0, errors.New("the library refuses it")
	}
	job.Sample.Widen(dst, stored)
	return used, nil
}

func (z *zfp) setMode(stream uintptr, field *zfpField, o *ZFPOptions, stored int) error {
	switch o.Mode {
	case ZFPReversible:
		z.setReversible(stream)
	case ZFPExpert:
		if z.setExpert(stream, int32(o.MinBits), int32(o.MaxBits), int32(o.MaxPrec), int32(o.MinExp)) == 0 {
			return errors.New("the library refuses the expert mode's parameters")
		}
	case ZFPAccuracy:
		z.setAccuracy(stream, o.Level)
	case ZFPPrecision:
		z.setPrecision(stream, int32(o.Level))
	case ZFPRate:
		blocks := int64(1)
		for _, n := range o.Shape {
			blocks *= (n + 3) / 4
		}
		// zarrs has sized every block as if it had three axes. The stream's length tells.
		for _, axes := range []int{len(o.Shape), 3} {
			blockBits := math.Ldexp(z.setRate(stream, o.Level, field.kind, int32(axes), 0), 2*axes)
			if spare := int64(stored) - (blocks*int64(blockBits)+7)/8; spare >= 0 && spare < ZFPSlack {
				return nil
			}
		}
		return fmt.Errorf("has %d bytes, which do not fit a rate of %g", stored, o.Level)
	}
	return nil
}
