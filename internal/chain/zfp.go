package chain

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/x448/float16"

	"github.com/zarrfs/zarrfs/internal/chain/filter"
	"github.com/zarrfs/zarrfs/internal/chain/native"
	"github.com/zarrfs/zarrfs/internal/chain/native/clib"
	"github.com/zarrfs/zarrfs/internal/dtype"
)

const maxZFPAxes = 4

// zfpStage takes from the chunk whatever shape neither its options nor the stream give.
type zfpStage struct {
	samples
	options clib.ZFPOptions
}

func (b *binder) addZFP(o clib.ZFPOptions) error {
	if b.Type.Size != 4 && b.Type.Size != 8 {
		return fmt.Errorf("is not supported for type %s", b.Type)
	}
	s, err := b.takeSamples()
	if err != nil {
		return err
	}
	b.add(zfpStage{s, o})
	return needLibrary(clib.ZFP)
}

// zfpy takes narrow and unsigned types as the registered codec does: only zarrs writes them.
func (b *binder) zfpy(*params) error {
	return b.addPromotedZFP(clib.ZFPOptions{Header: clib.ZFPFullHeader})
}

func (b *binder) addPromotedZFP(o clib.ZFPOptions) error {
	if f, ok := zfpPromotion(b.Type); ok && b.v3 {
		b.add(filterStage{f})
		b.Type = f.Encoded
	}
	return b.addZFP(o)
}

func (b *binder) imagecodecsZFP(p *params) error {
	if p.flag("header", true) {
		return b.addZFP(clib.ZFPOptions{Header: clib.ZFPFullHeader})
	}
	if p.has("strides") {
		return errors.New("strides are not supported")
	}
	if t := p.numpyType("dtype", b.Type); t.Kind != b.Type.Kind || t.Size != b.Type.Size {
		return fmt.Errorf("is for type %s, but is given %s", t, b.Type)
	}
	return b.addZFP(clib.ZFPOptions{Header: clib.ZFPModeHeader, Shape: param[[]int64](p, "shape", nil)})
}

// zfp is the registered codec, whose streams have no header.
func (b *binder) zfp(p *params) error {
	const maxBlockBits = 1 << 16 // four times what a block can use
	p.require("mode")
	o := clib.ZFPOptions{Mode: choice(p, "mode", clib.ZFPReversible, map[string]clib.ZFPMode{
		"reversible": clib.ZFPReversible, "expert": clib.ZFPExpert, "fixed_accuracy": clib.ZFPAccuracy,
		"fixed_rate": clib.ZFPRate, "fixed_precision": clib.ZFPPrecision,
	})}
	switch o.Mode {
	case clib.ZFPReversible:
	case clib.ZFPExpert:
		p.require("minbits", "maxbits", "maxprec", "minexp")
		o.MinBits, o.MaxBits = p.between("minbits", 0, 0, maxBlockBits), p.between("maxbits", 0, 0, math.MaxInt32)
		o.MaxPrec, o.MinExp = p.between("maxprec", 0, 1, 64), p.between("minexp", 0, math.MinInt32, math.MaxInt32)
	case clib.ZFPAccuracy:
		p.require("tolerance")
		o.Level = p.float("tolerance", 0)
	case clib.ZFPRate:
		p.require("rate")
		if o.Level = p.float("rate", 0); o.Level < 0 || o.Level > maxBlockBits {
			p.reject("rate")
		}
	case clib.ZFPPrecision:
		p.require("precision")
		o.Level = float64(p.between("precision", 0, 0, math.MaxInt32))
	}
	if p.flag("write_header", false) { // early zarrs could
		o.Header = clib.ZFPFullHeader
	}
	return b.addPromotedZFP(o)
}

// zfpPromotion undoes what the registered codec does to a type that the library lacks.
func zfpPromotion(t dtype.Type) (filter.Filter, bool) {
	f := filter.Filter{Decoded: t, Encoded: dtype.Type{Kind: dtype.Int, Size: max(t.Size, 4)}}
	var demote func(v int64) int64
	switch bits := 8 * t.Size; {
	case t.Kind == dtype.Float && bits == 16:
		f.Encoded.Kind = dtype.Float
		demote = func(v int64) int64 { return int64(float16.Fromfloat32(math.Float32frombits(uint32(v)))) }
	case t.Kind == dtype.Uint && bits >= 32:
		demote = func(v int64) int64 { return max(v, 0) }
	case t.Kind == dtype.Uint:
		demote = func(v int64) int64 { return max(0, min(v>>(31-bits)+1<<(bits-1), 1<<bits-1)) }
	case t.Kind == dtype.Int && bits < 32:
		demote = func(v int64) int64 { return max(-1<<(bits-1), min(v>>(31-bits), 1<<(bits-1)-1)) }
	default:
		return f, false
	}
	from, to := int(f.Encoded.Size), int(t.Size)
	f.Decode = func(dst, src []byte) error {
		for i := range len(src) / from {
			v := int64(int32(binary.LittleEndian.Uint32(src[i*from:])))
			if from == 8 {
				v = int64(binary.LittleEndian.Uint64(src[i*from:]))
			}
			v = demote(v)
			for b := range to {
				dst[i*to+b] = byte(v >> (8 * b))
			}
		}
		return nil
	}
	return f, true
}

// fieldShape returns the shape that the library is told, where the stream has none.
func (s zfpStage) fieldShape(f form) ([]int64, error) {
	shape := s.options.Shape
	switch {
	case s.options.Header == clib.ZFPFullHeader:
		return nil, nil
	case shape != nil:
	case len(f.shape) > maxZFPAxes:
		shape = slices.DeleteFunc(slices.Clone(f.shape), func(n int64) bool { return n == 1 })
	default:
		shape = f.shape
	}
	if len(shape) > maxZFPAxes || product(int64(s.sample.Size), shape, maxEncodedSize) != f.size {
		return nil, fmt.Errorf("cannot hold a chunk of shape %v as %v: it takes %d axes at most", f.shape, shape, maxZFPAxes)
	}
	if len(shape) == 0 {
		return []int64{1}, nil
	}
	return shape, nil
}

// encodedForm allows for the padding of every axis to a block of four, and for any rate
// up to twice that of a double.
func (s zfpStage) encodedForm(f form) (form, error) {
	if !f.exact {
		return f, errNotElements
	}
	padded := slices.Clone(f.shape)
	for i, n := range padded {
		padded[i] = (n + 3) &^ 3
	}
	_, err := s.fieldShape(f)
	return form{size: max(product(16, padded, maxEncodedSize), 4*f.size)}, err
}

func (s zfpStage) decode(dst, src []byte, f form) (int, error) {
	if len(src) == 0 {
		return 0, errEmpty
	}
	job := clib.Job{Format: clib.ZFP, Sample: s.sample, ZFP: s.options}
	job.ZFP.Shape, _ = s.fieldShape(f) // encodedForm has checked it
	return len(dst), native.Decode(dst, job, src)
}
