package chain

import (
	"cmp"
	"encoding/json"
	"fmt"

	"github.com/zarrfs/zarrfs/internal/chain/buffers"
	"github.com/zarrfs/zarrfs/internal/chain/compress"
	"github.com/zarrfs/zarrfs/internal/chain/filter"
	"github.com/zarrfs/zarrfs/internal/dtype"
)

// filterStage converts elements. In v2 it takes whatever bytes it is given as
// elements of its own type.
type filterStage struct{ filter.Filter }

func (s filterStage) encodedForm(f form) (form, error) {
	if f.exact {
		if err := checkMultiple(int(f.size), int(s.Decoded.Size)); err != nil {
			return f, err
		}
	}
	f.size = f.size / s.Decoded.Size * s.Encoded.Size
	return f, nil
}

func (s filterStage) decode(dst, src []byte, _ form) (int, error) {
	if err := checkMultiple(len(src), int(s.Encoded.Size)); err != nil {
		return 0, err
	}
	n := len(src) / int(s.Encoded.Size) * int(s.Decoded.Size)
	if n > len(dst) {
		return 0, compress.ErrTooLong
	}
	return n, s.Decode(dst[:n], src)
}

func (s filterStage) encode(dst, src []byte, _ form) ([]byte, error) {
	dst, out, err := s.convert(dst, src)
	// Even so there are bytes that are no value, such as a bool of 2.
	if err == nil && !s.Lossy && !decodesTo(src, s, out) {
		err = fmt.Errorf("these bytes cannot be stored exactly as %s", s.Encoded)
	}
	return dst, err
}

func (s filterStage) convert(dst, src []byte) (whole, added []byte, err error) {
	if err := checkMultiple(len(src), int(s.Decoded.Size)); err != nil {
		return nil, nil, err
	}
	whole, added = buffers.Extend(dst, len(src)/int(s.Decoded.Size)*int(s.Encoded.Size))
	return whole, added, s.Encode(added, src)
}

// types reads the two types of a numcodecs filter. In v3 elements reach it as
// values, and only the bytes codec gives them an order.
func (b *binder) types(p *params, decodedKey, encodedKey string) (decoded, encoded dtype.Type) {
	decoded = p.numpyType(decodedKey, b.Type)
	encoded = p.numpyType(encodedKey, decoded)
	if b.v3 {
		return decoded.WithOrder(false), encoded.WithOrder(false)
	}
	return decoded, encoded
}

// addFilter binds a numcodecs filter. zarr-python does not pass the fill value,
// which a following shard needs, through those: it only casts it.
func (b *binder) addFilter(f filter.Filter, err error) error {
	if err != nil {
		return err
	}
	cast, _ := filter.AsType(b.Type, f.Encoded)
	return b.addConversion(f, cast)
}

func (b *binder) addConversion(f, forFill filter.Filter) error {
	if b.Type.IsVariable() || f.Decoded.Size == 0 || f.Encoded.Size == 0 || b.v3 && f.Decoded.Size != b.Type.Size {
		return fmt.Errorf("is for type %s, but is given %s", f.Decoded, b.Type)
	}
	b.add(filterStage{f})
	b.noteLoss(f.Lossy)
	fill := b.Fill
	b.Type, b.Fill = f.Encoded, nil
	if b.v3 && fill != nil && forFill.Encode != nil {
		if _, converted, err := (filterStage{forFill}).convert(nil, fill); err == nil {
			b.Fill = converted
		}
	}
	return nil
}

func (b *binder) noteLoss(lossy bool) {
	if lossy {
		b.chain.lossy = cmp.Or(b.chain.lossy, b.name)
	}
}

func (b *binder) asType(p *params) error {
	p.require("encode_dtype")
	return b.addFilter(filter.AsType(b.types(p, "decode_dtype", "encode_dtype")))
}

func (b *binder) delta(p *params) error {
	return b.addFilter(filter.Delta(b.types(p, "dtype", "astype")))
}

func (b *binder) fixedScaleOffset(p *params) error {
	p.require("scale", "offset")
	decoded, encoded := b.types(p, "dtype", "astype")
	return b.addFilter(filter.FixedScaleOffset(decoded, encoded, p.float("scale", 1), p.float("offset", 0)))
}

func (b *binder) quantize(p *params) error {
	const maxDigits = 308
	p.require("digits")
	digits := p.between("digits", 0, -maxDigits, maxDigits)
	b.onlyForWrites(p)
	decoded, encoded := b.types(p, "dtype", "astype")
	return b.addFilter(filter.Quantize(decoded, encoded, digits))
}

func (b *binder) categorize(p *params) error {
	p.require("labels")
	labels, encoded := param[[]string](p, "labels", nil), p.numpyType("astype", byteType)
	if b.Type.IsVariable() && !b.v3 {
		return b.labelValues(labels, encoded)
	}
	decoded, _ := b.types(p, "dtype", "astype")
	return b.addFilter(filter.Categorize(decoded, encoded, labels))
}

// roundingStage is bitround, which leaves nothing to undo.
type roundingStage struct {
	sameForm
	rounder filterStage
}

func (b *binder) bitRound(p *params) error {
	if b.Type.IsVariable() {
		return errNoValueCodec
	}
	f, err := filter.BitRound(b.Type, p.int("keepbits", -1))
	b.onlyForWrites(p)
	b.forbidWrites(err)
	if f.Lossy {
		b.noteLoss(true)
		b.add(roundingStage{rounder: filterStage{f}})
	}
	return nil
}

func (roundingStage) unwrap(src []byte) ([]byte, error) { return src, nil }

func (s roundingStage) encode(dst, src []byte, f form) ([]byte, error) {
	return s.rounder.encode(dst, src, f)
}

func (b *binder) scaleOffset(p *params) error {
	scale := p.scalar("scale", b.Type, param(p, "scale", json.RawMessage("1")))
	offset := p.scalar("offset", b.Type, param(p, "offset", json.RawMessage("0")))
	if p.err != nil {
		return p.err
	}
	f, err := filter.ScaleOffset(b.Type, scale, offset)
	if err != nil {
		return err
	}
	return b.addConversion(f, f)
}

func (b *binder) castValue(p *params) error {
	p.require("data_type")
	encoded, err := dtype.ParseV3(p.fields["data_type"])
	if err != nil {
		return err
	}
	// A scalar of any other type might be huge.
	if _, err := filter.CastValue(b.Type, encoded, filter.CastRules{}); err != nil {
		return err
	}
	maps := newParams(p.fields["scalar_map"])
	pairs := func(key string, from, to dtype.Type) (out [][2][]byte) {
		for _, pair := range param[[][]json.RawMessage](maps, key, nil) {
			if len(pair) != 2 {
				maps.reject(key)
				break
			}
			out = append(out, [2][]byte{maps.scalar(key, from, pair[0]), maps.scalar(key, to, pair[1])})
		}
		return out
	}
	rules := filter.CastRules{
		Rounding: param(p, "rounding", ""), OutOfRange: param(p, "out_of_range", ""),
		EncodeMap: pairs("encode", b.Type, encoded), DecodeMap: pairs("decode", encoded, b.Type),
	}
	if maps.err != nil {
		return fmt.Errorf("scalar_map: %w", maps.err)
	}
	f, err := filter.CastValue(b.Type, encoded, rules)
	if err != nil {
		return err
	}
	return b.addConversion(f, f)
}
