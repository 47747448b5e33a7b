package filter

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"
	"slices"

	"github.com/x448/float16"

	"github.com/zarrfs/zarrfs/internal/dtype"
)

// value is a number of any type, held exactly in the widest type of its kind.
type value struct {
	kind dtype.Kind // Int, Uint or Float
	bits uint64
}

func floatValue(f float64) value { return value{dtype.Float, math.Float64bits(f)} }

func (v value) float() float64 {
	switch v.kind {
	case dtype.Float:
		return math.Float64frombits(v.bits)
	case dtype.Int:
		return float64(int64(v.bits))
	default:
		return float64(v.bits)
	}
}

func (v value) isNegativeInt() bool { return v.kind == dtype.Int && int64(v.bits) < 0 }

func (v value) String() string {
	switch v.kind {
	case dtype.Float:
		return fmt.Sprint(v.float())
	case dtype.Int:
		return fmt.Sprint(int64(v.bits))
	default:
		return fmt.Sprint(v.bits)
	}
}

// number is a Bool, Int, Uint or Float type.
type number struct {
	kind      dtype.Kind
	size      int
	bigEndian bool
}

var (
	double = number{kind: dtype.Float, size: 8}
	// kindOrder lists each kind before those that can hold it.
	kindOrder = []dtype.Kind{dtype.Bool, dtype.Uint, dtype.Int, dtype.Float}
)

// numbers returns both types as numbers, if both are of the given kinds. Complex
// types count as their parts, and times as their counts.
func numbers(a, b dtype.Type, kinds ...dtype.Kind) (x, y number, err error) {
	for _, t := range []dtype.Type{a, b} {
		if !slices.Contains(kinds, t.Kind) {
			return x, y, fmt.Errorf("is not supported for type %s", t)
		}
	}
	if (a.Kind == dtype.Complex) != (b.Kind == dtype.Complex) || a.Unit != b.Unit && a.Unit != "" && b.Unit != "" {
		return x, y, fmt.Errorf("is not supported between types %s and %s", a, b)
	}
	return numberOf(a), numberOf(b), nil
}

func numberOf(t dtype.Type) number {
	n := number{t.Kind, int(t.Size), t.BigEndian}
	switch t.Kind {
	case dtype.Complex:
		n.kind, n.size = dtype.Float, n.size/2
	case dtype.Datetime, dtype.Timedelta:
		n.kind = dtype.Int
	default:
	}
	return n
}

func (n number) isInteger() bool { return n.kind == dtype.Int || n.kind == dtype.Uint }

// precision returns the number of significant bits.
func (n number) precision() int {
	switch n.kind {
	case dtype.Bool:
		return 1
	case dtype.Int:
		return 8*n.size - 1
	case dtype.Uint:
		return 8 * n.size
	default:
		return [...]int{1: 0, 2: 11, 4: 24, 8: 53}[n.size]
	}
}

// maxExponent returns the exponent of a float type's largest values.
func (n number) maxExponent() int { return 1<<(8*n.size-n.precision()-1) - 1 }

// holds reports whether every value of m is a value of n.
func (n number) holds(m number) bool {
	return slices.Index(kindOrder, n.kind) >= slices.Index(kindOrder, m.kind) && n.precision() >= m.precision()
}

// promote returns the type in which numpy combines the two.
func promote(a, b number) number {
	for _, kind := range kindOrder {
		for size := 1; size <= 8; size *= 2 {
			if n := (number{kind: kind, size: size}); n.holds(a) && n.holds(b) {
				return n
			}
		}
	}
	return double
}

// loadBits returns the bit pattern of element i.
func (n number) loadBits(b []byte, i int) (x uint64) {
	switch n.size {
	case 1:
		return uint64(b[i])
	case 2:
		x = uint64(binary.LittleEndian.Uint16(b[2*i:]))
	case 4:
		x = uint64(binary.LittleEndian.Uint32(b[4*i:]))
	default:
		x = binary.LittleEndian.Uint64(b[8*i:])
	}
	return n.swap(x)
}

// storeBits keeps the low bits of x.
func (n number) storeBits(b []byte, i int, x uint64) {
	switch x = n.swap(x); n.size {
	case 1:
		b[i] = byte(x)
	case 2:
		binary.LittleEndian.PutUint16(b[2*i:], uint16(x))
	case 4:
		binary.LittleEndian.PutUint32(b[4*i:], uint32(x))
	default:
		binary.LittleEndian.PutUint64(b[8*i:], x)
	}
}

func (n number) swap(x uint64) uint64 {
	if n.bigEndian {
		return bits.ReverseBytes64(x) >> (64 - 8*n.size)
	}
	return x
}

func (n number) load(b []byte, i int) value {
	x := n.loadBits(b, i)
	switch {
	case n.kind == dtype.Bool:
		return value{dtype.Uint, min(x, 1)}
	case n.kind != dtype.Float:
		return n.wrap(x)
	case n.size == 2:
		return floatValue(float64(float16.Frombits(uint16(x)).Float32()))
	case n.size == 4:
		return floatValue(float64(math.Float32frombits(uint32(x))))
	default:
		return value{dtype.Float, x}
	}
}

// store takes a value of this type.
func (n number) store(b []byte, i int, v value) {
	switch {
	case n.kind == dtype.Float && n.size == 2:
		v.bits = uint64(float16.Fromfloat32(float32(v.float())).Bits())
	case n.kind == dtype.Float && n.size == 4:
		v.bits = uint64(math.Float32bits(float32(v.float())))
	}
	n.storeBits(b, i, v.bits)
}

// wrap returns the integer of this type that has the low bits of x.
func (n number) wrap(x uint64) value {
	spare := 64 - 8*n.size
	if n.kind == dtype.Int {
		return value{n.kind, uint64(int64(x<<spare) >> spare)}
	}
	return value{n.kind, x << spare >> spare}
}
