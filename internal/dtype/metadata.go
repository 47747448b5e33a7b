package dtype

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

var errBadField = errors.New("a record field is not a name, a type and an optional shape")

// decode reads JSON text, keeping numbers exact.
func decode(raw json.RawMessage) (v any, err error) {
	d := json.NewDecoder(bytes.NewReader(raw))
	d.UseNumber()
	err = d.Decode(&v)
	return v, err
}

// integer returns the value of a JSON integer, or -1.
func integer(v any) int64 {
	number, _ := v.(json.Number)
	n, err := number.Int64()
	if err != nil {
		return -1
	}
	return n
}

// ParseV2 reads the dtype of a .zarray document.
func ParseV2(raw json.RawMessage) (Type, error) {
	v, err := decode(raw)
	if err != nil {
		return Type{}, fmt.Errorf("data type: %w", err)
	}
	return FromDescr(v)
}

// FromDescr reads numpy's description of a type, as ParseLiteral returns it: a
// type string or a list of fields.
func FromDescr(v any) (Type, error) { return fromV2(v, 0) }

func fromV2(v any, depth int) (Type, error) {
	switch v := v.(type) {
	case string:
		return Parse(v)
	case []any:
		return fromFields(v, depth, fromV2)
	}
	return Type{}, errors.New("the data type is neither a string nor a list of fields")
}

// fromFields reads a record whose field types are spelled as parse expects.
func fromFields(items []any, depth int, parse func(any, int) (Type, error)) (Type, error) {
	if depth == MaxDepth {
		return Type{}, errTooDeep
	}
	fields := make([]Field, len(items))
	for i, item := range items {
		parts, _ := item.([]any)
		if object, ok := item.(map[string]any); ok {
			parts = []any{object["name"], object["data_type"]}
		}
		if len(parts) != 2 && len(parts) != 3 {
			return Type{}, errBadField
		}
		name, ok := parts[0].(string)
		if !ok {
			return Type{}, errBadField
		}
		t, err := parse(parts[1], depth+1)
		if err != nil {
			return Type{}, fmt.Errorf("field %.60q: %w", name, err)
		}
		if t.Kind == Void && name == paddingName(i) {
			name = ""
		}
		fields[i] = Field{Name: name, Type: t}
		if len(parts) == 3 {
			fields[i].Shape = fieldShape(parts[2])
		}
	}
	return newRecord(fields)
}

// fieldShape reads a list of sizes, or one size. newRecord rejects bad ones.
func fieldShape(v any) (shape []int64) {
	sizes, ok := v.([]any)
	if !ok {
		sizes = []any{v}
	}
	for _, size := range sizes {
		shape = append(shape, integer(size))
	}
	return shape
}

// V2 returns the dtype of a .zarray document, ready for json.Marshal. It is
// also numpy's spelling in JSON.
func (t Type) V2() any {
	if t.Kind != Record {
		return t.String()
	}
	fields := make([]any, len(t.Fields))
	for i, f := range t.Fields {
		parts := []any{f.Name, f.Type.V2()}
		if len(f.Shape) > 0 {
			parts = append(parts, f.Shape)
		}
		fields[i] = parts
	}
	return fields
}

// ParseV3 reads the data_type of a zarr.json document. The result is
// little-endian: in v3 the byte order belongs to a codec.
func ParseV3(raw json.RawMessage) (Type, error) {
	v, err := decode(raw)
	if err != nil {
		return Type{}, fmt.Errorf("data type: %w", err)
	}
	return fromV3(v, 0)
}

func fromV3(v any, depth int) (Type, error) {
	object, isObject := v.(map[string]any)
	if isObject {
		v = object["name"]
	}
	name, ok := v.(string)
	if !ok {
		return Type{}, errors.New("the data type has no name")
	}
	if t, ok := named[name]; ok {
		return t, nil
	}
	config, _ := object["configuration"].(map[string]any)
	length := integer(config["length_bytes"])
	switch name {
	case "numpy.datetime64":
		return timeType(Datetime, config)
	case "numpy.timedelta64":
		return timeType(Timedelta, config)
	case "fixed_length_utf32":
		if length%4 != 0 {
			return Type{}, errors.New("the length of fixed_length_utf32 is not a multiple of 4")
		}
		return sized(Unicode, length, 1)
	case "null_terminated_bytes":
		return sized(Bytes, length, 1)
	case "raw_bytes":
		return sized(Void, length, 1)
	case "struct", "structured":
		fields, _ := config["fields"].([]any)
		return fromFields(fields, depth, fromV3)
	}
	digits, isRaw := strings.CutPrefix(name, "r")
	if n, err := strconv.ParseUint(digits, 10, 63); isRaw && err == nil && n%8 == 0 {
		return sized(Void, int64(n/8), 1)
	}
	return Type{}, unsupported(name)
}

func timeType(kind Kind, config map[string]any) (Type, error) {
	unit, ok := config["unit"].(string)
	if !ok {
		return Type{}, errors.New("the time type has no unit")
	}
	if scale, ok := config["scale_factor"]; ok {
		unit = strconv.FormatInt(integer(scale), 10) + unit
	}
	unit, err := parseUnit(unit)
	return Type{Kind: kind, Size: 8, Unit: unit}, err
}

// configured is a v3 data type with parameters.
type configured struct {
	Name   string         `json:"name"`
	Config map[string]any `json:"configuration"`
}

// V3 returns the data_type of a zarr.json document, ready for json.Marshal.
// Where there are several spellings it is the one that zarr-python reads.
func (t Type) V3() (any, error) {
	length := map[string]any{"length_bytes": t.Size}
	switch t.Kind {
	case Datetime:
		return configured{"numpy.datetime64", t.timeConfig()}, nil
	case Timedelta:
		return configured{"numpy.timedelta64", t.timeConfig()}, nil
	case Bytes:
		return configured{"null_terminated_bytes", length}, nil
	case Unicode:
		return configured{"fixed_length_utf32", length}, nil
	case Void:
		return configured{"raw_bytes", length}, nil
	case Record:
		return t.recordV3()
	case Text, Blob, JSON:
		return nil, errors.New("variable-length types cannot be written")
	default:
		return t.name(), nil
	}
}

func (t Type) timeConfig() map[string]any {
	unit, scale := "generic", 1
	if m := timeUnit.FindStringSubmatch(t.Unit); m != nil {
		unit = m[2]
		if n, err := strconv.Atoi(m[1]); err == nil {
			scale = n
		}
	}
	return map[string]any{"unit": unit, "scale_factor": scale}
}

func (t Type) recordV3() (any, error) {
	fields := make([]any, len(t.Fields))
	for i, f := range t.Fields {
		if len(f.Shape) > 0 {
			return nil, fmt.Errorf("field %q is an array, which only Zarr v2 can store", f.Name)
		}
		spelling, err := f.Type.V3()
		if err != nil {
			return nil, err
		}
		fields[i] = fieldV3{t.fieldName(i), spelling}
	}
	return configured{"struct", map[string]any{"fields": fields}}, nil
}

type fieldV3 struct {
	Name string `json:"name"`
	Type any    `json:"data_type"`
}

// fieldName returns a field's name in v3, where even padding needs one of its own.
func (t Type) fieldName(i int) string { return cmp.Or(t.Fields[i].Name, paddingName(i)) }

func paddingName(i int) string { return fmt.Sprintf("<padding %d>", i) }
