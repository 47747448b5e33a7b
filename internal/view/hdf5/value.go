package hdf5

import "unicode/utf8"

// Type is a little-endian datatype.
type Type struct {
	encoded []byte
	size    int64
	// item is the size of what a variable-length type is a sequence of.
	item int
}

// The classes of datatype, with version 1 in the high bits.
const (
	classInteger   = 0x10
	classFloat     = 0x11
	classString    = 0x13
	classReference = 0x17
	classVariable  = 0x19
)

// descriptorSize is that of a variable-length element: a count and a heap ID.
const descriptorSize = 16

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

// Float returns the IEEE 754 type of 4 or 8 bytes.
func Float(size int) Type {
	const impliedOne = 0x20
	exponent, fraction := byte(8), byte(23)
	if size == 8 {
		exponent, fraction = 11, 52
	}
	properties := encoder{}.u16(0).u16(8*size).u8(fraction, exponent, 0, fraction).u32(1<<(exponent-1) - 1)
	return newType(classFloat, impliedOne, exponent+fraction, size, properties)
}

// Char returns the type of a one-byte string.
func Char() Type { return newType(classString, 0, 0, 1, nil) }

func sequenceOf(item Type, bits0, bits1 byte) Type {
	t := newType(classVariable, bits0, bits1, descriptorSize, item.encoded)
	t.item = int(item.size)
	return t
}

// Value is a type, a shape and perhaps the elements. A nil Shape is a scalar.
type Value struct {
	Type  Type
	Shape []int64

	fixed []byte
	items [][]byte // of a variable-length type
}

// Vector returns the one-dimensional Value that has these bytes.
func Vector(t Type, data []byte) Value {
	return Value{Type: t, Shape: []int64{int64(len(data)) / t.size}, fixed: data}
}

// Scalar returns the Value of one element.
func Scalar(t Type, data []byte) Value { return Value{Type: t, fixed: data} }

// Text returns a scalar string of fixed length.
func Text(s string) Value {
	var bits byte
	if utf8.RuneCountInString(s) < len(s) {
		bits = utf8Charset << 4
	}
	return Scalar(newType(classString, bits, 0, max(len(s), 1), nil), []byte(s))
}

// Strings returns variable-length UTF-8 strings, which must be free of NUL.
func Strings(shape []int64, items [][]byte) Value {
	const isString = 1
	return Value{Type: sequenceOf(Integer(1, false), isString, utf8Charset), Shape: shape, items: items}
}

// References returns, for each object, a list that refers to it alone.
func References(objects []Address) Value {
	v := Value{Type: sequenceOf(newType(classReference, 0, 0, 8, nil), 0, 0), Shape: []int64{int64(len(objects))}}
	for _, a := range objects {
		v.items = append(v.items, encoder{}.at(a))
	}
	return v
}

var nullDataspace = []byte{2, 0, 0, 2}

func dataspace(shape []int64) []byte {
	e := encoder{2, byte(len(shape)), 0, byte(min(len(shape), 1))}
	for _, n := range shape {
		e = e.u64(n)
	}
	return e
}

// data returns a value's elements as they are stored, after putting those of
// variable length in the global heap.
func (w *Writer) data(v Value) []byte {
	if v.items == nil {
		return v.fixed
	}
	e := make(encoder, 0, descriptorSize*len(v.items))
	for _, item := range v.items {
		at, index := w.addToHeap(item)
		e = e.u32(len(item) / v.Type.item).at(at).u32(index)
	}
	return e
}

// collection is the part of the global heap that is being filled. Its offsets
// are into Writer.buf.
type collection struct {
	start, free, end int
	objects          int
}

func (w *Writer) addToHeap(item []byte) (at Address, index int) {
	const collectionSize, headerSize = 16 << 10, 16
	object := func(index, size int) encoder { return encoder{}.u16(index).u16(0).u32(0).u64(int64(size)) }

	c, need := &w.heap, headerSize+(len(item)+7)&^7
	if c.end-c.free < need {
		start, size := len(w.buf), max(collectionSize, headerSize+need)
		w.put(encoder("GCOL").u8(1, 0, 0, 0).u64(int64(size)).zeros(size - headerSize))
		*c = collection{start: start, free: start + headerSize, end: start + size}
	}
	c.objects++
	copy(w.buf[c.free:], object(c.objects, len(item)).u8(item...))
	c.free += need
	if left := c.end - c.free; left >= headerSize {
		copy(w.buf[c.free:], object(0, left)) // object zero is the free space
	}
	return w.base + Address(c.start), c.objects
}
