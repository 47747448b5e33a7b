// Package dtype describes array elements: their Zarr and numpy spellings, their
// byte order and their fill values.
//
// It does no I/O and has no locks. Every Type that a parser returns is valid:
// its size is positive and at most MaxSize, unless it has variable length.
package dtype

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"slices"
)

const (
	// MaxSize is the largest element, in bytes.
	MaxSize = 16 << 20
	// MaxDepth is how deeply records may nest.
	MaxDepth = 16
)

var (
	errTooLarge = fmt.Errorf("the element size exceeds the limit of %d bytes", MaxSize)
	errTooDeep  = fmt.Errorf("records nest deeper than the limit of %d", MaxDepth)
)

// Kind is the family of a type.
type Kind uint8

// The kinds. Text, Blob and JSON have variable length.
const (
	Bool Kind = iota + 1
	Int
	Uint
	Float     // IEEE 754 binary16, 32 or 64
	Complex   // a pair of Float
	Datetime  // int64 counts of Unit
	Timedelta // int64 counts of Unit
	Bytes     // NUL-padded, numpy's S
	Unicode   // zero-padded UTF-32, numpy's U
	Void      // opaque, numpy's V
	Record    // packed Fields
	Extension // a number that numpy lacks, such as bfloat16; see Name
	Text
	Blob
	JSON
)

// Type is an element type. It is immutable.
type Type struct {
	Kind      Kind
	Size      int64   // bytes; zero for variable-length kinds
	BigEndian bool    // false where order means nothing, and for a Record, whose fields have their own
	Unit      string  // of Datetime and Timedelta, as numpy spells it: "ns", "10ms"
	Name      string  // the Zarr v3 name of an Extension
	Fields    []Field // of a Record
}

// Field is one member of a Record.
type Field struct {
	Name  string // "" for the padding of an aligned numpy record
	Type  Type
	Shape []int64
}

// IsVariable reports whether elements have no fixed size.
func (t Type) IsVariable() bool { return t.Kind >= Text }

// Size returns the number of bytes that the field takes in each record.
func (f Field) Size() int64 {
	size := f.Type.Size
	for _, n := range f.Shape {
		size *= n
	}
	return size
}

// Equal reports whether both types are the same, byte order included.
func (t Type) Equal(u Type) bool {
	return t.Kind == u.Kind && t.Size == u.Size && t.BigEndian == u.BigEndian && t.Unit == u.Unit && t.Name == u.Name &&
		slices.EqualFunc(t.Fields, u.Fields, func(a, b Field) bool {
			return a.Name == b.Name && slices.Equal(a.Shape, b.Shape) && a.Type.Equal(b.Type)
		})
}

// sized returns a type of count units, each of the given width.
func sized(kind Kind, count, width int64) (Type, error) {
	switch {
	case count < 1:
		return Type{}, errors.New("the element size is not positive")
	case count > MaxSize/width:
		return Type{}, errTooLarge
	}
	return Type{Kind: kind, Size: count * width}, nil
}

// newRecord validates untrusted fields.
func newRecord(fields []Field) (Type, error) {
	var total int64
	seen := make(map[string]bool, len(fields))
	for _, f := range fields {
		if f.Type.IsVariable() {
			return Type{}, fmt.Errorf("field %q has variable length", f.Name)
		}
		if f.Name != "" && seen[f.Name] {
			return Type{}, fmt.Errorf("field %q is repeated", f.Name)
		}
		seen[f.Name] = true
		size := f.Type.Size
		for _, n := range f.Shape {
			if n < 1 {
				return Type{}, fmt.Errorf("field %q is empty", f.Name)
			}
			if n > MaxSize/size {
				return Type{}, errTooLarge
			}
			size *= n
		}
		total += size
	}
	t, err := sized(Record, total, 1)
	t.Fields = fields
	return t, err
}

// word returns the width of the parts of a scalar that have a byte order.
func (t Type) word() int {
	switch {
	case t.Kind == Unicode:
		return 4
	case t.Kind == Bytes, t.Kind == Void, t.Kind == Record, t.IsVariable():
		return 1
	case t.isPair():
		return int(t.Size / 2)
	}
	return int(t.Size)
}

// mapFields returns the type with change applied to each field's type.
func (t Type) mapFields(change func(Type) Type) Type {
	t.Fields = slices.Clone(t.Fields)
	for i := range t.Fields {
		t.Fields[i].Type = change(t.Fields[i].Type)
	}
	return t
}

// WithOrder returns the type with every part in the given byte order.
func (t Type) WithOrder(bigEndian bool) Type {
	t.BigEndian = bigEndian && t.word() > 1
	return t.mapFields(func(f Type) Type { return f.WithOrder(bigEndian) })
}

// Swap reverses, in place, the big-endian parts of the elements in data. It
// converts between this type and its little-endian form in either direction.
func (t Type) Swap(data []byte) {
	if unit := t.SwapUnit(); unit != 0 {
		swapWords(data, unit)
		return
	}
	var offset int64
	for _, f := range t.Fields {
		size := f.Size()
		if f.Type.SwapUnit() != 1 {
			for at := offset; at+size <= int64(len(data)); at += t.Size {
				f.Type.Swap(data[at : at+size])
			}
		}
		offset += size
	}
}

func swapWords(data []byte, unit int) {
	le := binary.LittleEndian
	switch unit {
	case 2:
		for ; len(data) >= 2; data = data[2:] {
			data[0], data[1] = data[1], data[0]
		}
	case 4:
		for ; len(data) >= 4; data = data[4:] {
			le.PutUint32(data, bits.ReverseBytes32(le.Uint32(data)))
		}
	case 8:
		for ; len(data) >= 8; data = data[8:] {
			le.PutUint64(data, bits.ReverseBytes64(le.Uint64(data)))
		}
	}
}

// SwapUnit returns n if Swap reverses every n bytes, 1 if it does nothing, and
// 0 if it does something less regular.
func (t Type) SwapUnit() int {
	unit := 1
	if t.BigEndian {
		unit = t.word()
	}
	for i, f := range t.Fields {
		u := f.Type.SwapUnit()
		if i > 0 && u != unit {
			return 0
		}
		unit = u
	}
	return unit
}
