package filter

import (
	"fmt"
	"math"
	"math/big"
	"slices"

	"github.com/zarrfs/zarrfs/internal/dtype"
)

// ScaleOffset stores (x - offset) * scale in x's own type and arithmetic. Both
// parameters are elements of it. Integers may neither overflow nor be truncated.
func ScaleOffset(t dtype.Type, scale, offset []byte) (Filter, error) {
	n, _, err := numbers(t, t, dtype.Int, dtype.Uint, dtype.Float)
	if err != nil {
		return Filter{}, err
	}
	s, o := n.load(scale, 0), n.load(offset, 0)
	f := Filter{Decoded: t, Encoded: t, Lossy: true}
	switch {
	case s.float() == 0:
		return Filter{}, errZeroScale
	case s.float() == 1 && o.float() == 0:
		f.Lossy, f.Encode, f.Decode = false, verbatim, verbatim
	case n.kind == dtype.Float:
		a := newAffine(n, s.float(), o.float())
		f.Encode = casting(n, n, func(v value) value { return floatValue(a.apply(v.float())) })
		f.Decode = casting(n, n, func(v value) value { return floatValue(a.undo(v.float())) })
	default:
		f.Encode, f.Decode = scaleIntegers(n, s, o, false), scaleIntegers(n, s, o, true)
	}
	return f, nil
}

func scaleIntegers(n number, scale, offset value, undo bool) func(dst, src []byte) error {
	s, o := scale.setBig(new(big.Int)), offset.setBig(new(big.Int))
	return func(dst, src []byte) error {
		var x, y, rest big.Int
		return each(n, n, func(v value) (value, error) {
			if undo {
				y.QuoRem(v.setBig(&x), s, &rest)
				y.Add(&y, o)
			} else {
				y.Mul(x.Sub(v.setBig(&x), o), s)
			}
			result := n.wrap(y.Uint64())
			if y.IsInt64() {
				result = n.wrap(uint64(y.Int64()))
			}
			if rest.Sign() != 0 || result.setBig(&x).Cmp(&y) != 0 {
				return value{}, fmt.Errorf("%v does not scale to an integer of its type", v)
			}
			return result, nil
		})(dst, src)
	}
}

func (v value) setBig(z *big.Int) *big.Int {
	if v.kind == dtype.Int {
		return z.SetInt64(int64(v.bits))
	}
	return z.SetUint64(v.bits)
}

// CastRules are the settings of cast_value. Empty strings are the defaults.
type CastRules struct {
	Rounding, OutOfRange string
	// Pairs of an input and an output element, which override every other rule.
	EncodeMap, DecodeMap [][2][]byte
}

var roundings = map[string]func(float64) float64{
	"":                 math.RoundToEven,
	"nearest-even":     math.RoundToEven,
	"nearest-away":     math.Round,
	"towards-zero":     math.Trunc,
	"towards-positive": math.Ceil,
	"towards-negative": math.Floor,
}

// CastValue converts by value, and fails for any that its rules do not cover.
func CastValue(decoded, encoded dtype.Type, rules CastRules) (Filter, error) {
	d, e, err := numbers(decoded, encoded, dtype.Int, dtype.Uint, dtype.Float)
	if err != nil {
		return Filter{}, err
	}
	c := caster{round: roundings[rules.Rounding], clamp: rules.OutOfRange == "clamp", wrap: rules.OutOfRange == "wrap"}
	if c.round == nil {
		return Filter{}, fmt.Errorf("unknown rounding %.60q", rules.Rounding)
	}
	if !c.clamp && !c.wrap && rules.OutOfRange != "" && rules.OutOfRange != "error" {
		return Filter{}, fmt.Errorf("unknown out_of_range %.60q", rules.OutOfRange)
	}
	return Filter{
		Decoded: decoded, Encoded: encoded,
		Lossy:  !e.holds(d) || len(rules.EncodeMap)+len(rules.DecodeMap) > 0,
		Encode: c.between(e, d, rules.EncodeMap),
		Decode: c.between(d, e, rules.DecodeMap),
	}, nil
}

type caster struct {
	round       func(float64) float64
	clamp, wrap bool
}

func (c caster) between(to, from number, pairs [][2][]byte) func(dst, src []byte) error {
	mapped := map[uint64]value{}
	for _, pair := range slices.Backward(pairs) { // so that the first of equal keys wins
		mapped[from.load(pair[0], 0).key()] = to.load(pair[1], 0)
	}
	convert := c.toInteger
	if to.kind == dtype.Float {
		convert = c.toFloat
	}
	return each(to, from, func(v value) (value, error) {
		result, ok := mapped[v.key()]
		if !ok {
			result, ok = convert(to, v)
		}
		if !ok {
			return value{}, fmt.Errorf("%v is out of range", v)
		}
		return result, nil
	})
}

// key is the same for all NaNs, and for both zeros.
func (v value) key() uint64 {
	switch f := v.float(); {
	case math.IsNaN(f):
		return math.MaxUint64
	case f == 0:
		return 0
	default:
		return v.bits
	}
}

func (c caster) toFloat(to number, v value) (value, bool) {
	f := v.float()
	if v.kind != dtype.Float {
		f = to.roundInteger(v, c.round)
	}
	rounded := to.roundFloat(f, c.round)
	return floatValue(rounded), c.clamp || !math.IsInf(rounded, 0) || math.IsInf(f, 0)
}

func (c caster) toInteger(to number, v value) (value, bool) {
	negative, low, huge := v.isNegativeInt(), v.bits, false
	if v.kind == dtype.Float {
		f := c.round(v.float())
		if math.IsNaN(f) || math.IsInf(f, 0) {
			return value{}, false
		}
		negative, low, huge = f < 0, uint64(math.Mod(math.Abs(f), 1<<64)), f < -1<<63 || f >= 1<<64
		if negative {
			low = -low
		}
	}
	result, largest := to.wrap(low), uint64(math.MaxUint64)>>(64-to.precision())
	switch {
	case c.wrap || !huge && result.bits == low && result.isNegativeInt() == negative:
		return result, true
	case negative:
		return to.wrap(^largest), c.clamp
	default:
		return to.wrap(largest), c.clamp
	}
}
