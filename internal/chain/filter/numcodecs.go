package filter

import (
	"errors"
	"math"

	"github.com/zarrfs/zarrfs/internal/dtype"
)

var errZeroScale = errors.New("has a scale of zero")

// AsType casts.
func AsType(decoded, encoded dtype.Type) (Filter, error) {
	f := Filter{Decoded: decoded, Encoded: encoded, Encode: verbatim, Decode: verbatim}
	if decoded.Equal(encoded) {
		return f, nil
	}
	d, e, err := numbers(decoded, encoded,
		dtype.Bool, dtype.Int, dtype.Uint, dtype.Float, dtype.Complex, dtype.Datetime, dtype.Timedelta)
	if err != nil {
		return Filter{}, err
	}
	f.Lossy = !e.holds(d) && !wrapsBack(d, e)
	f.Encode, f.Decode = casting(e, d, same), casting(d, e, same)
	return f, nil
}

// wrapsBack reports whether integers survive a cast to e that may change their sign.
func wrapsBack(d, e number) bool { return d.isInteger() && e.isInteger() && e.size >= d.size }

// Delta stores the difference of each element from the one before.
func Delta(decoded, encoded dtype.Type) (Filter, error) {
	d, e, err := numbers(decoded, encoded, dtype.Bool, dtype.Int, dtype.Uint, dtype.Float, dtype.Complex)
	if err != nil {
		return Filter{}, err
	}
	x := deltas{d: d, e: e, sum: promote(d, e), parts: int(decoded.Size) / d.size}
	lossy := !wrapsBack(d, e) || !x.sum.isInteger()
	return Filter{Decoded: decoded, Encoded: encoded, Lossy: lossy, Encode: x.encode, Decode: x.decode}, nil
}

type deltas struct {
	d, e, sum number // decoded, encoded, and what numpy accumulates in
	parts     int    // two for complex numbers
}

func (x deltas) encode(dst, src []byte) error {
	for i := range len(src) / x.d.size {
		v := x.d.load(src, i)
		if i >= x.parts {
			v = x.d.subtract(v, x.d.load(src, i-x.parts))
		}
		x.e.store(dst, i, x.e.cast(v))
	}
	return nil
}

func (x deltas) decode(dst, src []byte) error {
	var totals [2]value
	if x.d.isInteger() && x.sum.isInteger() { // the common case needs no casts
		for i := range len(src) / x.e.size {
			totals[0].bits += x.e.load(src, i).bits
			x.d.storeBits(dst, i, totals[0].bits)
		}
		return nil
	}
	for i := range len(src) / x.e.size {
		v, total := x.sum.cast(x.e.load(src, i)), &totals[i&(x.parts-1)]
		if i >= x.parts {
			v = x.sum.add(*total, v)
		}
		*total = v
		x.d.store(dst, i, x.d.cast(v))
	}
	return nil
}

func (n number) add(a, b value) value {
	switch n.kind {
	case dtype.Bool:
		return value{a.kind, a.bits | b.bits}
	case dtype.Float:
		return floatValue(n.narrow(a.float() + b.float()))
	default:
		return n.wrap(a.bits + b.bits)
	}
}

func (n number) subtract(a, b value) value {
	switch n.kind {
	case dtype.Bool:
		return value{a.kind, a.bits ^ b.bits}
	case dtype.Float:
		return floatValue(n.narrow(a.float() - b.float()))
	default:
		return n.wrap(a.bits - b.bits)
	}
}

// FixedScaleOffset stores (x - offset) * scale, rounded to a whole number.
func FixedScaleOffset(decoded, encoded dtype.Type, scale, offset float64) (Filter, error) {
	d, e, err := numbers(decoded, encoded, dtype.Int, dtype.Uint, dtype.Float)
	if err != nil {
		return Filter{}, err
	}
	if scale == 0 {
		return Filter{}, errZeroScale
	}
	in, out := newAffine(d, scale, offset), newAffine(e, scale, offset)
	return Filter{
		Decoded: decoded, Encoded: encoded, Lossy: true,
		Encode: casting(e, d, func(v value) value { return floatValue(math.RoundToEven(in.apply(v.float()))) }),
		Decode: casting(d, e, func(v value) value { return floatValue(out.undo(v.float())) }),
	}, nil
}

// affine is a scale and an offset in the arithmetic of one float type.
type affine struct {
	number
	scale, offset float64
}

// newAffine computes on integers in float64, as numpy does.
func newAffine(n number, scale, offset float64) *affine {
	if n.kind != dtype.Float {
		n = double
	}
	return &affine{n, n.narrow(scale), n.narrow(offset)}
}

func (a *affine) apply(f float64) float64 { return a.narrow(a.narrow(f-a.offset) * a.scale) }
func (a *affine) undo(f float64) float64  { return a.narrow(a.narrow(f/a.scale) + a.offset) }

// Quantize rounds to the power of two that keeps so many decimal digits.
func Quantize(decoded, encoded dtype.Type, digits int) (Filter, error) {
	d, e, err := numbers(decoded, encoded, dtype.Float)
	if err != nil {
		return Filter{}, err
	}
	scale := d.narrow(math.Ldexp(1, int(math.Ceil(float64(digits)*math.Log2(10)))))
	return Filter{
		Decoded: decoded, Encoded: encoded, Lossy: true,
		Encode: casting(e, d, func(v value) value {
			return floatValue(d.narrow(math.RoundToEven(d.narrow(scale*v.float())) / scale))
		}),
		Decode: casting(d, e, same),
	}, nil
}

// BitRound rounds floats to keep so many bits of their fraction, ties to even.
func BitRound(t dtype.Type, keep int) (Filter, error) {
	n, _, err := numbers(t, t, dtype.Float)
	if err != nil {
		return Filter{}, err
	}
	if keep < 0 {
		return Filter{}, errors.New("keepbits is missing or negative")
	}
	f := Filter{Decoded: t, Encoded: t, Encode: verbatim, Decode: verbatim}
	if drop := n.precision() - 1 - keep; drop > 0 {
		f.Lossy = true
		f.Encode = func(dst, src []byte) error {
			for i := range len(src) / n.size {
				x := n.loadBits(src, i)
				n.storeBits(dst, i, (x+x>>drop&1+1<<(drop-1)-1)>>drop<<drop)
			}
			return nil
		}
	}
	return f, nil
}
