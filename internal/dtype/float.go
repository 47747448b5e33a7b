package dtype

import (
	"math"
	"math/big"
	"strconv"
)

// specials says which bit patterns of a float format are not finite numbers.
type specials uint8

const (
	ieee         specials = iota // the top exponent holds the infinities and NaNs
	topNaN                       // the top magnitude is NaN
	negativeZero                 // the pattern of -0 is NaN
	finite                       // none
	powerOfTwo                   // as topNaN, with no sign, no fraction and no zero
)

// floatFormat is a binary floating-point format of at most 64 bits.
type floatFormat struct {
	exponentBits, fractionBits, bias int
	specials                         specials
	nan                              uint64 // what the fill value "NaN" means
}

var floatFormats = map[string]floatFormat{
	"float64":            {11, 52, 1023, ieee, 0x7ff8000000000000},
	"float32":            {8, 23, 127, ieee, 0x7fc00000},
	"float16":            {5, 10, 15, ieee, 0x7e00},
	"bfloat16":           {8, 7, 127, ieee, 0x7fc0},
	"float8_e3m4":        {3, 4, 3, ieee, 0x78},
	"float8_e4m3":        {4, 3, 7, ieee, 0x7c},
	"float8_e5m2":        {5, 2, 15, ieee, 0x7e},
	"float8_e4m3fn":      {4, 3, 7, topNaN, 0x7f},
	"float8_e4m3fnuz":    {4, 3, 8, negativeZero, 0x80},
	"float8_e4m3b11fnuz": {4, 3, 11, negativeZero, 0x80},
	"float8_e5m2fnuz":    {5, 2, 16, negativeZero, 0x80},
	"float8_e8m0fnu":     {8, 0, 127, powerOfTwo, 0xff},
	"float6_e2m3fn":      {2, 3, 1, finite, 0},
	"float6_e3m2fn":      {3, 2, 3, finite, 0},
	"float4_e2m1fn":      {2, 1, 1, finite, 0},
}

func (f floatFormat) signBit() uint64 { return 1 << (f.exponentBits + f.fractionBits) }

// largest returns the pattern of the greatest finite value.
func (f floatFormat) largest() uint64 {
	top := f.signBit() - 1
	switch f.specials {
	case ieee:
		return top - 1<<f.fractionBits
	case topNaN, powerOfTwo:
		return top - 1
	default:
		return top
	}
}

// value returns the number that a bit pattern stands for.
func (f floatFormat) value(pattern uint64) float64 {
	magnitude := pattern & (f.signBit() - 1)
	exponent, fraction := int(magnitude>>f.fractionBits), magnitude&(1<<f.fractionBits-1)
	var v float64
	switch {
	case f.specials == ieee && magnitude == f.largest()+1:
		v = math.Inf(1)
	case magnitude > f.largest(), f.specials == negativeZero && pattern == f.nan:
		return math.NaN()
	case exponent == 0 && f.specials != powerOfTwo:
		v = math.Ldexp(float64(fraction), 1-f.bias-f.fractionBits)
	default:
		v = math.Ldexp(float64(fraction|1<<f.fractionBits), exponent-f.bias-f.fractionBits)
	}
	if pattern&f.signBit() != 0 {
		return -v
	}
	return v
}

// pattern rounds v to the nearest value, ties to even, and reports whether the
// format has one. decimal, unless empty, is the text that v was rounded from:
// it decides a tie that only that first rounding made.
func (f floatFormat) pattern(v float64, decimal string) (uint64, bool) {
	if math.IsNaN(v) {
		return f.nan, f.specials != finite
	}
	if f.specials == powerOfTwo && v <= 0 {
		return 0, false
	}
	magnitude := f.round(math.Abs(v), decimal)
	if magnitude > f.largest() {
		if f.specials != ieee {
			return 0, false
		}
		magnitude = f.largest() + 1
	}
	if math.Signbit(v) && (magnitude != 0 || f.specials != negativeZero) {
		magnitude |= f.signBit()
	}
	return magnitude, true
}

// round returns the pattern nearest to v >= 0, as if exponents had no top.
func (f floatFormat) round(v float64, decimal string) uint64 {
	switch {
	case v == 0:
		return 0
	case math.IsInf(v, 0):
		return math.MaxUint64
	}
	lowest := 1 - f.bias
	if f.specials == powerOfTwo {
		lowest--
	}
	exponent := max(math.Ilogb(v), lowest)
	scaled := math.Ldexp(v, f.fractionBits-exponent)
	steps := math.RoundToEven(scaled)
	if math.Abs(steps-scaled) == 0.5 {
		if exact, ok := new(big.Rat).SetString(decimal); ok {
			if side := exact.Abs(exact).Cmp(new(big.Rat).SetFloat64(v)); side != 0 {
				steps = scaled + float64(side)/2
			}
		}
	}
	// steps includes the implicit leading one, which carries into the exponent.
	return uint64(max(int64(exponent+f.bias-1)<<f.fractionBits+int64(steps), 0))
}

// formatFloat writes a finite number as JSON that reads back as a float.
func formatFloat(v float64) string {
	if v == math.Trunc(v) && math.Abs(v) < 1e16 {
		return strconv.FormatFloat(v, 'f', 1, 64)
	}
	return strconv.FormatFloat(v, 'g', -1, 64)
}
