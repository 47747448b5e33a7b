package dtype

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
)

const (
	// maxNumberLength bounds the work of exact arithmetic on a number's text. The
	// longest float64, written out in full, is shorter.
	maxNumberLength = 1100
	notATime        = "NaT"
)

var (
	errNotNumber = errors.New("it is not a number")
	errRange     = errors.New("it is out of range")
)

// intFormat is an integer of at most 64 bits.
type intFormat struct {
	bits   int
	signed bool
}

// intFormat returns the format of a type that is stored as one integer.
func (t Type) intFormat() intFormat {
	if t.Kind == Extension {
		return smallInts[t.Name]
	}
	return intFormat{bits: 8 * int(t.Size), signed: t.Kind != Uint && t.Kind != Bool}
}

// numberText returns a number's text. Stores also hold numbers in strings, and
// booleans in place of numbers.
func numberText(v any) (string, error) {
	switch v.(type) {
	case json.Number, string, bool:
	default:
		return "", errNotNumber
	}
	text := strings.TrimSpace(fmt.Sprint(v))
	switch {
	case len(text) > maxNumberLength, strings.Contains(text, "_"):
		return "", errNotNumber
	case strings.EqualFold(text, "true"):
		return "1", nil
	case strings.EqualFold(text, "false"):
		return "0", nil
	}
	return text, nil
}

// putNumber stores a boolean, an integer, a time or a real number.
func (t Type) putNumber(dst []byte, v any) error {
	text, err := numberText(v)
	if err != nil {
		return err
	}
	var pattern uint64
	f, isFloat := floatFormats[t.name()]
	switch {
	case isFloat:
		pattern, err = f.parse(text, len(dst))
	case (t.Kind == Datetime || t.Kind == Timedelta) && strings.EqualFold(text, notATime):
		pattern = 1 << 63
	case t.Kind == Bool:
		pattern, err = intFormat{bits: 1}.parse(text)
	default:
		pattern, err = t.intFormat().parse(text)
	}
	copy(dst, binary.LittleEndian.AppendUint64(nil, pattern))
	return err
}

func (f floatFormat) parse(text string, size int) (uint64, error) {
	if digits, ok := strings.CutPrefix(text, "0x"); ok {
		pattern, err := strconv.ParseUint(digits, 16, 64)
		if err != nil || len(digits) != 2*size {
			return 0, fmt.Errorf("a bit pattern has %d hexadecimal digits", 2*size)
		}
		return pattern, nil
	}
	v, err := strconv.ParseFloat(text, 64)
	if errors.Is(err, strconv.ErrSyntax) {
		return 0, errNotNumber
	}
	pattern, ok := f.pattern(v, text)
	if !ok {
		return 0, errRange
	}
	return pattern, nil
}

// parse accepts any spelling of a whole number, such as 1e3 or 255.0.
func (f intFormat) parse(text string) (uint64, error) {
	// The estimate keeps a huge exponent away from exact arithmetic.
	estimate, err := strconv.ParseFloat(text, 64)
	switch {
	case errors.Is(err, strconv.ErrSyntax):
		return 0, errNotNumber
	case estimate == 0:
		return 0, nil
	case math.Abs(estimate) > 1<<64:
		return 0, errRange
	}
	exact, ok := new(big.Rat).SetString(text)
	if !ok || !exact.IsInt() {
		return 0, errors.New("it is not a whole number")
	}
	n, unused := exact.Num(), 64-f.bits
	if f.signed && n.IsInt64() && n.Int64()<<unused>>unused == n.Int64() {
		return uint64(n.Int64()) << unused >> unused, nil
	}
	if !f.signed && n.IsUint64() && n.BitLen() <= f.bits {
		return n.Uint64(), nil
	}
	return 0, errRange
}

// number is the inverse of putNumber. With exact, an unusual NaN keeps its bits.
func (t Type) number(src []byte, exact bool) any {
	var word [8]byte
	copy(word[:], src)
	pattern := binary.LittleEndian.Uint64(word[:])
	if t.Kind == Bool {
		return pattern != 0
	}
	f, isFloat := floatFormats[t.name()]
	if !isFloat {
		i := t.intFormat()
		unused := 64 - i.bits
		if i.signed {
			return int64(pattern) << unused >> unused
		}
		return pattern << unused >> unused
	}
	switch v := f.value(pattern); {
	case math.IsNaN(v) && exact && pattern != f.nan:
		return fmt.Sprintf("0x%0*x", 2*len(src), pattern)
	case math.IsNaN(v):
		return "NaN"
	case math.IsInf(v, 1):
		return "Infinity"
	case math.IsInf(v, -1):
		return "-Infinity"
	default:
		return json.Number(formatFloat(v))
	}
}
