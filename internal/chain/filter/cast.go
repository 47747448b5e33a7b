package filter

import (
	"math"
	"math/bits"

	"github.com/zarrfs/zarrfs/internal/dtype"
)

// cast converts as numpy's astype does on x86-64, even where C leaves it undefined.
func (n number) cast(v value) value {
	switch {
	case n.kind == dtype.Bool && v.float() != 0:
		return value{dtype.Uint, 1}
	case n.kind == dtype.Bool:
		return value{dtype.Uint, 0}
	case n.kind == dtype.Float && v.kind == dtype.Float:
		return floatValue(n.narrow(v.float()))
	case n.kind == dtype.Float:
		return floatValue(n.narrow(n.roundInteger(v, math.RoundToEven)))
	case v.kind != dtype.Float:
		return n.wrap(v.bits)
	}
	f, register := v.float(), 63
	if n.precision() < 32 {
		register = 31
	}
	switch {
	case math.Abs(f) < float64(uint64(1)<<register):
		return n.wrap(uint64(int64(f)))
	case n.precision() == 64 && f > 0 && f < 1<<64:
		return n.wrap(uint64(f))
	default:
		return n.wrap(1 << register)
	}
}

// narrow rounds f to the nearest value of this float type. A sum, product or
// quotient of two such values, narrowed, is what the type's own arithmetic gives.
func (n number) narrow(f float64) float64 {
	switch n.size {
	case 2:
		return n.roundFloat(f, math.RoundToEven)
	case 4:
		return float64(float32(f))
	default:
		return f
	}
}

// roundFloat rounds f to this float type, in which too much is infinite.
func (n number) roundFloat(f float64, round func(float64) float64) float64 {
	if f == 0 || math.IsNaN(f) || math.IsInf(f, 0) {
		return f
	}
	unit := max(math.Ilogb(f), 1-n.maxExponent()) - (n.precision() - 1)
	if f = math.Ldexp(round(math.Ldexp(f, -unit)), unit); math.Ilogb(f) > n.maxExponent() {
		return math.Copysign(math.Inf(1), f)
	}
	return f
}

// roundInteger rounds to this float type's precision, once: going through
// float64 would round twice.
func (n number) roundInteger(v value, round func(float64) float64) float64 {
	magnitude, sign := v.bits, 1.0
	if v.isNegativeInt() {
		magnitude, sign = -magnitude, -1
	}
	excess := bits.Len64(magnitude) - n.precision()
	if excess <= 0 {
		return v.float()
	}
	// The lowest kept bit goes with the dropped ones, to decide ties.
	low := magnitude & (2<<excess - 1)
	return sign*float64(magnitude-low) + math.Ldexp(round(math.Ldexp(sign*float64(low), -excess)), excess)
}
