package hdf5

import (
	"math"
	"math/bits"
)

// Type is a little-endian datatype.
type Type struct {
	encoded []byte
	size    int64
	// item is the size of what a variable-length type is a sequence of.
	item int
}

// Size returns the bytes that an element takes in a dataset.
func (t Type) Size() int64 { return t.size }

// Fits reports whether a dataset's header has room for the type's description.
func (t Type) Fits() bool { return len(t.encoded) <= math.MaxUint16 }

// The classes of datatype, with a version in the high bits: 3 where that is more
// compact, and otherwise 1.
const (
	classInteger   = 0x10
	classFloat     = 0x11
	classString    = 0x13
	classOpaque    = 0x15
	classCompound  = 0x36
	classReference = 0x17
	classEnum      = 0x38
	classVariable  = 0x19
	classArray     = 0x3a
)

func newType(class, bits0, bits1 byte, size int, properties []byte) Type {
	return Type{encoded: encoder{class, bits0, bits1, 0}.u32(size).u8(properties...), size: int64(size)}
}

// Integer returns an integer type of 1, 2, 4 or 8 bytes.
func Integer(size int, signed bool) Type {
	var bits byte
	if signed {
		bits = 0x08
	}
	return newType(classInteger, bits, 0, size, encoder{}.u16(0).u16(8*size))
}

// Float returns the IEEE 754 type of 2, 4 or 8 bytes.
func Float(size int) Type { return FloatWith(size, map[int]byte{2: 5, 4: 8, 8: 11}[size]) }

// FloatWith returns a type that follows IEEE 754's rules with any number of exponent bits.
func FloatWith(size int, exponent byte) Type {
	const impliedOne = 0x20
	fraction := byte(8*size) - 1 - exponent
	properties := encoder{}.u16(0).u16(8*size).u8(fraction, exponent, 0, fraction).u32(1<<(exponent-1) - 1)
	return newType(classFloat, impliedOne, exponent+fraction, size, properties)
}

// Char returns the type of a one-byte string.
func Char() Type { return newType(classString, 0, 0, 1, nil) }

// Padded returns the type of a byte string that is padded with NUL.
func Padded(size int) Type {
	const padWithNUL = 1
	return newType(classString, padWithNUL, 0, size, nil)
}

// Opaque returns a type that HDF5 does not interpret. The tag is ASCII, of under 248 bytes.
func Opaque(size int, tag string) Type {
	padded := (len(tag) + 8) &^ 7
	return newType(classOpaque, byte(padded), 0, size, encoder(tag).zeros(padded-len(tag)))
}

// Enum returns a one-byte type that names the numbers from zero on.
func Enum(names ...string) Type {
	e := encoder(Integer(1, true).encoded)
	for _, name := range names {
		e = e.text(name).u8(0)
	}
	for i := range names {
		e = e.u8(byte(i))
	}
	return newType(classEnum, byte(len(names)), 0, 1, e)
}

// Member is a part of a Compound.
type Member struct {
	Name   string // unique, not empty and free of NUL
	Offset int64
	Type   Type
}

// Compound returns a record type. It has at least one member, and none overlap.
func Compound(size int64, members ...Member) Type {
	var e encoder
	offsetSize := (bits.Len64(uint64(size)) + 7) / 8
	for _, m := range members {
		e = e.text(m.Name).u8(0).u8(encoder{}.u64(m.Offset)[:offsetSize]...).u8(m.Type.encoded...)
	}
	return newType(classCompound, byte(len(members)), byte(len(members)>>8), int(size), e)
}

// Array returns the type whose element is an array of 1 to MaxRank dimensions.
func Array(item Type, shape []int64) Type {
	e, size := encoder{byte(len(shape))}, item.size
	for _, n := range shape {
		e, size = e.u32(int(n)), size*n
	}
	return newType(classArray, 0, 0, int(size), e.u8(item.encoded...))
}

const isString = 1

// String returns the type of a UTF-8 string of variable length, which ends at any NUL.
func String() Type { return sequenceOf(Integer(1, false), isString, utf8Charset) }

// ByteString is String for bytes in no known encoding.
func ByteString() Type { return sequenceOf(Integer(1, false), isString, 0) }

// Sequence returns the type of a list of variable length.
func Sequence(item Type) Type { return sequenceOf(item, 0, 0) }

func sequenceOf(item Type, bits0, bits1 byte) Type {
	t := newType(classVariable, bits0, bits1, DescriptorSize, item.encoded)
	t.item = int(item.size)
	return t
}
