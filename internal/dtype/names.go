package dtype

import (
	"fmt"
	"maps"
	"regexp"
	"strconv"
	"strings"
)

const pairPrefix = "complex_"

// core holds the Zarr v3 core types, which numpy knows by the same names.
var core = map[string]Type{
	"bool": {Kind: Bool, Size: 1},
	"int8": {Kind: Int, Size: 1}, "int16": {Kind: Int, Size: 2}, "int32": {Kind: Int, Size: 4}, "int64": {Kind: Int, Size: 8},
	"uint8": {Kind: Uint, Size: 1}, "uint16": {Kind: Uint, Size: 2}, "uint32": {Kind: Uint, Size: 4}, "uint64": {Kind: Uint, Size: 8},
	"float16": {Kind: Float, Size: 2}, "float32": {Kind: Float, Size: 4}, "float64": {Kind: Float, Size: 8},
	"complex64": {Kind: Complex, Size: 8}, "complex128": {Kind: Complex, Size: 16},
}

// smallInts holds the integers that use only the low bits of their byte.
var smallInts = map[string]intFormat{
	"int2": {2, true}, "int4": {4, true}, "uint2": {2, false}, "uint4": {4, false},
}

// named holds every type whose name needs no parameter.
var named = func() map[string]Type {
	all := maps.Clone(core)
	all["string"], all["bytes"], all["variable_length_bytes"] = Type{Kind: Text}, Type{Kind: Blob}, Type{Kind: Blob}
	for name := range smallInts {
		all[name] = Type{Kind: Extension, Size: 1, Name: name}
	}
	for name, f := range floatFormats {
		size := int64(f.exponentBits+f.fractionBits+7) / 8
		if _, isCore := core[name]; !isCore {
			all[name] = Type{Kind: Extension, Size: size, Name: name}
		}
		all[pairPrefix+name] = Type{Kind: Extension, Size: 2 * size, Name: pairPrefix + name}
	}
	all[pairPrefix+"float32"], all[pairPrefix+"float64"] = core["complex64"], core["complex128"]
	return all
}()

// letters gives each fixed-size kind's letter in a numpy type string.
var letters = map[Kind]string{
	Bool: "b", Int: "i", Uint: "u", Float: "f", Complex: "c", Datetime: "M", Timedelta: "m",
	Bytes: "S", Unicode: "U", Void: "V",
}

// name returns the Zarr v3 name of a number or a boolean, and otherwise "".
func (t Type) name() string {
	for name, c := range core {
		if c.Kind == t.Kind && c.Size == t.Size {
			return name
		}
	}
	return t.Name
}

// isPair reports whether an element is a real and an imaginary part.
func (t Type) isPair() bool { return t.Kind == Complex || strings.HasPrefix(t.Name, pairPrefix) }

// half returns the little-endian type of either part of a pair.
func (t Type) half() Type {
	if t.Kind == Complex {
		return Type{Kind: Float, Size: t.Size / 2}
	}
	return named[strings.TrimPrefix(t.Name, pairPrefix)]
}

var (
	typeString = regexp.MustCompile(`^([<>|=]?)([A-Za-z])(\d*)(?:\[(.+)\])?$`)
	timeUnit   = regexp.MustCompile(`^(\d*)(Y|M|W|D|h|m|s|ms|us|μs|ns|ps|fs|as|generic)$`)
	timeNames  = strings.NewReplacer("datetime64", "M8", "timedelta64", "m8")
)

// Parse reads a numpy type string such as "<f4", or a name such as "float32".
// Without a byte order it is little-endian. "|O" gives Text.
func Parse(s string) (Type, error) {
	if t, ok := named[s]; ok {
		return t, nil
	}
	m := typeString.FindStringSubmatch(timeNames.Replace(s))
	if m == nil {
		return Type{}, unsupported(s)
	}
	order, letter, digits, unit := m[1], m[2], m[3], m[4]
	if letter == "O" && unit == "" {
		return Type{Kind: Text}, nil
	}
	count, err := strconv.ParseInt(digits, 10, 64)
	t := Type{Size: count}
	for kind, l := range letters {
		if l == letter {
			t.Kind = kind
		}
	}
	isTime := t.Kind == Datetime || t.Kind == Timedelta
	switch {
	case err != nil, unit != "" && !isTime:
		return Type{}, unsupported(s)
	case isTime && count == 8:
		t.Unit, err = parseUnit(unit)
	case t.Kind == Unicode:
		t, err = sized(Unicode, count, 4)
	case t.Kind == Bytes, t.Kind == Void:
		t, err = sized(t.Kind, count, 1)
	case t.Kind == Float && count == 1:
		t = named["float8_e5m2"] // as np.save spells it
	case t.name() == "":
		return Type{}, unsupported(s)
	}
	if err != nil {
		return Type{}, fmt.Errorf("data type %.60q: %w", s, err)
	}
	return t.WithOrder(order == ">"), nil
}

func unsupported(name string) error { return fmt.Errorf("unsupported data type %.60q", name) }

// parseUnit returns numpy's own spelling of a time unit; "" is the generic one.
func parseUnit(unit string) (string, error) {
	m := timeUnit.FindStringSubmatch(unit)
	switch {
	case unit == "", m != nil && m[2] == "generic":
		return "", nil
	case m == nil:
		return "", fmt.Errorf("unknown time unit %.20q", unit)
	}
	base := strings.Replace(m[2], "μ", "u", 1)
	scale, err := strconv.ParseInt(m[1], 10, 32)
	switch {
	case m[1] == "", scale == 1:
		return base, nil
	case err != nil, scale == 0:
		return "", fmt.Errorf("the scale of time unit %.20q is out of range", unit)
	}
	return strconv.FormatInt(scale, 10) + base, nil
}

// String returns numpy's spelling, such as "<f4". An Extension gives its name,
// a Record its Descr, and the variable-length kinds "|O".
func (t Type) String() string {
	switch {
	case t.IsVariable():
		return "|O"
	case t.Kind == Extension:
		return t.Name
	case t.Kind == Record:
		return t.Descr()
	}
	order, count, unit := "<", t.Size, ""
	if t.word() == 1 {
		order = "|"
	} else if t.BigEndian {
		order = ">"
	}
	if t.Kind == Unicode {
		count /= 4
	}
	if t.Unit != "" {
		unit = "[" + t.Unit + "]"
	}
	return order + letters[t.Kind] + strconv.FormatInt(count, 10) + unit
}
