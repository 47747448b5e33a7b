// Package dtype describes array elements: their Zarr and numpy spellings, their
// byte order and their fill values.
package dtype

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
	Size      int64 // bytes; zero for variable-length kinds
	BigEndian bool
	Unit      string  // of Datetime and Timedelta, as numpy spells it: "ns", "10ms"
	Name      string  // the Zarr v3 name of an Extension
	Fields    []Field // of a Record
}

// Field is one member of a Record.
type Field struct {
	Name  string
	Type  Type
	Shape []int64
}

// IsVariable reports whether elements have no fixed size.
func (t Type) IsVariable() bool { return t.Kind >= Text }

// Parse reads a numpy type string such as "<f4", or a name such as "float32".
func Parse(s string) (Type, error) { panic("unwritten") }

// String returns numpy's spelling, such as "<f4".
func (t Type) String() string { panic("unwritten") }

// WithOrder returns the type with every part in the given byte order.
func (t Type) WithOrder(bigEndian bool) Type { panic("unwritten") }

// Swap reverses, in place, the big-endian parts of the elements in data. It
// converts between this type and its little-endian form in either direction.
func (t Type) Swap(data []byte) { panic("unwritten") }

// SwapUnit returns n if Swap reverses every n bytes, 1 if it does nothing, and
// 0 if it does something less regular.
func (t Type) SwapUnit() int { panic("unwritten") }
