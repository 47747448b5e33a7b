package meaning

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/metadata"
)

var (
	int64Type   = dtype.Type{Kind: dtype.Int, Size: 8}
	uint64Type  = dtype.Type{Kind: dtype.Uint, Size: 8}
	float32Type = dtype.Type{Kind: dtype.Float, Size: 4}
	float64Type = dtype.Type{Kind: dtype.Float, Size: 8}
	boolType    = dtype.Type{Kind: dtype.Bool, Size: 1}

	errNotNumber = errors.New("it is not a number")
)

// Attribute is a list of numbers, a list of strings, or one text. What is none
// of these in the store, such as an object or a mixed list, is its JSON text.
type Attribute struct {
	Name string
	// Type is that of Numbers, which are little-endian. It is zero for the others.
	Type    dtype.Type
	Numbers []byte
	Strings []string
	Text    string

	stored any
}

// Text returns an attribute that is one text.
func Text(name, text string) Attribute { return Attribute{Name: name, Text: text, stored: text} }

// String returns the attribute as the store spells it: JSON, unless it is a string.
func (a Attribute) String() string {
	if s, ok := a.stored.(string); ok {
		return s
	}
	return jsonText(a.stored)
}

// Attributes are in the store's order. No name is repeated.
type Attributes []Attribute

func (a Attributes) index(name string) int {
	return slices.IndexFunc(a, func(attribute Attribute) bool { return attribute.Name == name })
}

// Get returns the attribute that has a name.
func (a Attributes) Get(name string) (Attribute, bool) {
	if i := a.index(name); i >= 0 {
		return a[i], true
	}
	return Attribute{}, false
}

func (a Attributes) text(name string) string {
	attribute, _ := a.Get(name)
	return attribute.Text
}

// With returns a copy in which some attributes are replaced or added.
func (a Attributes) With(changes ...Attribute) Attributes {
	a = slices.Clone(a)
	for _, change := range changes {
		if i := a.index(change.Name); i >= 0 {
			a[i] = change
		} else {
			a = append(a, change)
		}
	}
	return a
}

// Without returns a copy that lacks an attribute.
func (a Attributes) Without(name string) Attributes {
	return slices.DeleteFunc(slices.Clone(a), func(attribute Attribute) bool { return attribute.Name == name })
}

func attributeError(name string, why error) error {
	return fmt.Errorf("attribute %.300q: %w", name, why)
}

// typeAttributes gives each attribute its recorded type, or else the type that
// xarray would save it in.
func typeAttributes(stored metadata.Attributes, recorded map[string]string, ignore func(error)) (typed Attributes) {
	for _, a := range stored {
		if a.Name == arrayDimensions || isNCZarrName(a.Name) {
			continue
		}
		attribute, ok := asRecorded(a.Value, recorded[a.Name])
		if !ok {
			if recorded[a.Name] != "" {
				ignore(attributeError(a.Name, fmt.Errorf("its recorded type %.20q does not fit it", recorded[a.Name])))
			}
			attribute = infer(a.Value)
		}
		attribute.Name, attribute.stored = a.Name, a.Value
		typed = append(typed, attribute)
	}
	return typed
}

func infer(value any) Attribute {
	if s, ok := value.(string); ok {
		return Attribute{Text: s}
	}
	items := asList(value)
	if a, ok := inferNumbers(items); ok {
		return a
	}
	texts := make([]string, len(items))
	for i, item := range items {
		s, ok := item.(string)
		if !ok || strings.Contains(s, "\x00") {
			return Attribute{Text: jsonText(value)}
		}
		texts[i] = s
	}
	return Attribute{Strings: texts}
}

// numberForms are tried in order. bits reports whether a form holds an item.
var numberForms = []struct {
	dtype.Type
	bits func(item any) (uint64, bool)
}{
	{int64Type, func(item any) (uint64, bool) {
		text, _ := item.(json.Number)
		n, err := text.Int64()
		return uint64(n), err == nil
	}},
	{uint64Type, func(item any) (uint64, bool) {
		text, _ := item.(json.Number)
		n, err := strconv.ParseUint(text.String(), 10, 64)
		return n, err == nil
	}},
	{float64Type, func(item any) (uint64, bool) {
		f, ok := asFloat(item)
		return math.Float64bits(f), ok
	}},
	{boolType, func(item any) (uint64, bool) {
		if item == true {
			return 1, true
		}
		return 0, item == false
	}},
}

// asFloat refuses an integer that it would round.
func asFloat(item any) (float64, bool) {
	text, isText := item.(json.Number)
	if !isText {
		f, ok := item.(float64)
		return f, ok
	}
	f, err := text.Float64()
	exact := !isFinite(f) || strings.ContainsAny(text.String(), ".eE") || strconv.FormatFloat(f, 'f', 0, 64) == text.String()
	return f, err == nil && exact
}

func inferNumbers(items []any) (Attribute, bool) {
forms:
	for _, form := range numberForms {
		var data []byte
		for _, item := range items {
			bits, ok := form.bits(item)
			if !ok {
				continue forms
			}
			data = binary.LittleEndian.AppendUint64(data, bits)[:len(data)+int(form.Size)]
		}
		return Attribute{Type: form.Type, Numbers: data}, true
	}
	return Attribute{}, false
}

// parseElement reads a value as one element of type t.
func parseElement(t dtype.Type, value any) ([]byte, error) {
	if value == nil {
		return nil, errors.New("it is null")
	}
	if number, ok := value.(json.Number); ok && isNumber(t) {
		value = string(number) // a word of a text need not be valid JSON
	}
	// In v3, xarray spells a float of any size as the base64 of a float64.
	if s, ok := value.(string); ok && isFloat(t) && strings.HasSuffix(s, "=") {
		if b, err := base64.StdEncoding.DecodeString(s); err == nil && len(b) == 8 {
			value = math.Float64frombits(binary.LittleEndian.Uint64(b))
		}
	}
	return t.ParseFill(json.RawMessage(jsonText(value)))
}

// cast returns items as numbers that parse gives the type t.
func cast(t dtype.Type, items []any, parse func(dtype.Type, any) ([]byte, error)) (Attribute, bool) {
	a := Attribute{Type: t}
	for _, item := range items {
		element, err := parse(t, item)
		if err != nil {
			return Attribute{}, false
		}
		a.Numbers = append(a.Numbers, element...)
	}
	return a, true
}

func isFloat(t dtype.Type) bool   { return t.Kind == dtype.Float || t.Name == "bfloat16" }
func isInteger(t dtype.Type) bool { return t.Kind == dtype.Int || t.Kind == dtype.Uint }
func isTime(t dtype.Type) bool    { return t.Kind == dtype.Datetime || t.Kind == dtype.Timedelta }
func isNumber(t dtype.Type) bool  { return isFloat(t) || isInteger(t) || isTime(t) }
