package metadata

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode/utf8"
)

// Attribute is one user attribute. Value is nil, a bool, a string, a
// json.Number, a float64 (only for bare NaN and infinities), a []any or a
// nested Attributes.
type Attribute struct {
	Name  string
	Value any
}

// Attributes keeps the order of the document. A parser never repeats a name.
type Attributes []Attribute

// ParseObject reads a document that is one JSON object.
func ParseObject(text []byte) (Attributes, error) { return newParser(text).document("") }

// ParseTyped is ParseObject for what a person or a program has written to be stored. It
// refuses all that is not JSON, but for a byte order mark, NaN and the infinities.
func ParseTyped(text []byte) (Attributes, error) {
	p := newParser(text)
	p.typed = true
	if p.skipSpace() == 'n' {
		return nil, p.expected(`"{"`)
	}
	members, err := p.document("")
	if err == nil && !utf8.Valid(text) {
		err = errors.New("the document is not UTF-8")
	}
	return members, err
}

// Get returns the value of the last attribute with this name.
func (a Attributes) Get(name string) (any, bool) {
	for _, attribute := range slices.Backward(a) {
		if attribute.Name == name {
			return attribute.Value, true
		}
	}
	return nil, false
}

// MarshalJSON writes a strict JSON object: NaN and the infinities are strings.
func (a Attributes) MarshalJSON() ([]byte, error) { return strict(a), nil }

// value is Get for callers to whom absent and null are the same.
func (a Attributes) value(name string) any {
	v, _ := a.Get(name)
	return v
}

// replace changes the value of a member that is there.
func (a Attributes) replace(name string, v any) {
	a[slices.IndexFunc(a, func(member Attribute) bool { return member.Name == name })].Value = v
}

// field returns a member's value if it is a T, and otherwise the zero T.
func field[T any](a Attributes, name string) T {
	v, _ := a.value(name).(T)
	return v
}

// require returns an error that names the first absent member.
func (a Attributes) require(names ...string) error {
	for _, name := range names {
		if _, ok := a.Get(name); !ok {
			return fmt.Errorf("%s is missing", name)
		}
	}
	return nil
}

// strict writes a parsed value, or one that this package made, as strict JSON.
func strict(v any) json.RawMessage {
	var w strictWriter
	w.write(v)
	return w.text.Bytes()
}

// spelled is strict, but leaves NaN and the infinities bare, as zarr-python does.
func spelled(v any) []byte {
	w := strictWriter{bare: true}
	w.write(v)
	return w.text.Bytes()
}

// canonical is strict with each object's members sorted, for comparing.
func canonical(v any) string {
	w := strictWriter{sorted: true}
	w.write(v)
	return w.text.String()
}

type strictWriter struct {
	text         bytes.Buffer
	sorted, bare bool
}

func (w *strictWriter) write(v any) {
	switch v := v.(type) {
	case Attributes:
		if w.sorted {
			v = slices.SortedFunc(slices.Values(v), func(a, b Attribute) int { return strings.Compare(a.Name, b.Name) })
		}
		w.join('{', '}', len(v), func(i int) {
			w.scalar(v[i].Name)
			w.text.WriteByte(':')
			w.write(v[i].Value)
		})
	case []any:
		w.join('[', ']', len(v), func(i int) { w.write(v[i]) })
	case json.Number:
		w.text.WriteString(string(v))
	case float64:
		w.float(v)
	default:
		w.scalar(v)
	}
}

func (w *strictWriter) join(opening, closing byte, n int, item func(i int)) {
	w.text.WriteByte(opening)
	for i := range n {
		if i > 0 {
			w.text.WriteByte(',')
		}
		item(i)
	}
	w.text.WriteByte(closing)
}

func (w *strictWriter) float(v float64) {
	switch {
	case w.bare:
		w.text.Write(bytes.Trim(strict(v), `"`))
	case math.IsNaN(v):
		w.scalar("NaN")
	case math.IsInf(v, 1):
		w.scalar("Infinity")
	case math.IsInf(v, -1):
		w.scalar("-Infinity")
	default:
		w.scalar(v)
	}
}

func (w *strictWriter) scalar(v any) {
	e := json.NewEncoder(&w.text)
	e.SetEscapeHTML(false)
	if err := e.Encode(v); err != nil {
		panic(err) // no parsed value is beyond JSON
	}
	w.text.Truncate(w.text.Len() - len("\n"))
}

// integer reads a whole number. Writers whose language has only floats may
// spell it 12.0 or 1e+06, which counts as far as a float64 is exact.
func integer(v any) (int64, bool) {
	number, _ := v.(json.Number)
	if n, err := number.Int64(); err == nil {
		return n, true
	}
	f, err := number.Float64()
	return int64(f), err == nil && f == math.Trunc(f) && math.Abs(f) < 1<<53
}

// sizes reads a shape.
func sizes(object Attributes, name string) ([]int64, error) {
	items, ok := object.value(name).([]any)
	if !ok {
		return nil, fmt.Errorf("%s is not a list of sizes", name)
	}
	if len(items) > MaxRank {
		return nil, fmt.Errorf("%s has %d dimensions, above the limit of %d", name, len(items), MaxRank)
	}
	shape := make([]int64, len(items))
	for i, item := range items {
		if shape[i], ok = integer(item); !ok || shape[i] < 0 {
			return nil, fmt.Errorf("%s holds %s, which is not a size from 0 to 2^60", name, show(item))
		}
	}
	return shape, nil
}

// show quotes a stored value for an error message.
func show(v any) string {
	switch v := v.(type) {
	case string:
		return fmt.Sprintf("%.60q", v)
	case []any:
		return "a list"
	case Attributes:
		return "an object"
	}
	return fmt.Sprintf("%.60s", strict(v))
}
