package meaning

import (
	"encoding/json"
	"math"
	"strings"

	"github.com/zarrfs/zarrfs/internal/metadata"
)

// These look into parsed JSON. Whatever is absent or of another kind is zero.

func field(object any, name string) any {
	attributes, _ := object.(metadata.Attributes)
	value, _ := attributes.Get(name)
	return value
}

func list(object any, name string) []any {
	items, _ := field(object, name).([]any)
	return items
}

func text(object any, name string) string {
	s, _ := field(object, name).(string)
	return s
}

// finite returns a list of exactly n finite numbers, or nil.
func finite(value any, n int) []float64 {
	items, _ := value.([]any)
	if len(items) != n {
		return nil
	}
	numbers := make([]float64, n)
	for i, item := range items {
		number, _ := item.(json.Number)
		f, err := number.Float64()
		if err != nil || !isFinite(f) {
			return nil
		}
		numbers[i] = f
	}
	return numbers
}

func isFinite(f float64) bool { return !math.IsNaN(f) && !math.IsInf(f, 0) }

// asList makes a list of a single value.
func asList(value any) []any {
	if items, ok := value.([]any); ok {
		return items
	}
	return []any{value}
}

// words splits a list that is spelled as text.
func words(s string) (items []any) {
	const maxLength = 1 << 16
	if len(s) > maxLength {
		return nil
	}
	for word := range strings.FieldsFuncSeq(s, func(r rune) bool { return strings.ContainsRune(" ,[]\t\n", r) }) {
		items = append(items, json.Number(word))
	}
	return items
}

// jsonText returns a value as strict JSON.
func jsonText(value any) string {
	// Attributes knows how to spell NaN, so the value borrows one's braces.
	object, _ := metadata.Attributes{{Value: value}}.MarshalJSON()
	return string(object[len(`{"":`) : len(object)-len("}")])
}
