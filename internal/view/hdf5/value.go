package hdf5

import (
	"slices"
	"unicode/utf8"
)

// Value is a type, a shape and perhaps the elements. A nil Shape is a scalar.
type Value struct {
	Type  Type
	Shape []int64

	fixed []byte
	items [][]byte // of a variable-length type
	null  bool     // an attribute has not even a shape
}

// Shaped returns the Value that has these bytes in C order.
func Shaped(t Type, shape []int64, data []byte) Value {
	return Value{Type: t, Shape: shape, fixed: data}
}

// Null returns an attribute's Value that has only a type.
func Null(t Type) Value { return Value{Type: t, null: true} }

// Vector returns the one-dimensional Value that has these bytes. An attribute
// without any is Null.
func Vector(t Type, data []byte) Value {
	return Value{Type: t, Shape: []int64{int64(len(data)) / t.size}, fixed: data, null: len(data) == 0}
}

// Scalar returns the Value of one element.
func Scalar(t Type, data []byte) Value { return Value{Type: t, fixed: data} }

// Text returns a scalar string of fixed length. An empty one is Null.
func Text(s string) Value {
	var bits byte
	if utf8.RuneCountInString(s) < len(s) {
		bits = utf8Charset << 4
	}
	return Value{Type: newType(classString, bits, 0, max(len(s), 1), nil), fixed: []byte(s), null: s == ""}
}

// Strings returns variable-length UTF-8 strings, which must be free of NUL.
func Strings(shape []int64, items [][]byte) Value {
	return Value{Type: String(), Shape: shape, items: items}
}

// References returns, for each object, a list that refers to it alone.
func References(objects []Address) Value {
	v := Value{Type: Sequence(newType(classReference, 0, 0, 8, nil)), Shape: []int64{int64(len(objects))}}
	for _, a := range objects {
		v.items = append(v.items, encoder{}.at(a))
	}
	return v
}

var nullDataspace = []byte{2, 0, 0, 2}

func dataspace(shape []int64, isUnlimited bool) []byte {
	const version, hasLimits, noLimit = 2, 0x01, -1
	flags, lengths := byte(0), shape
	if isUnlimited {
		flags, lengths = hasLimits, slices.Concat(shape, []int64{noLimit}, shape[1:])
	}
	e := encoder{version, byte(len(shape)), flags, byte(min(len(shape), 1))}
	for _, n := range lengths {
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
	e := make(encoder, 0, DescriptorSize*len(v.items))
	for _, item := range v.items {
		at, index := w.addToHeap(item)
		e = AppendDescriptor(e, len(item)/v.Type.item, at, index)
	}
	return e
}
