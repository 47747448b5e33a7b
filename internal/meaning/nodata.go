package meaning

import (
	"bytes"
	"math"
	"slices"
	"strconv"
)

// NoData spells the element that marks missing data, for a format that has just one, or
// returns "". isAll reports whether the array has no other mark but NaN.
func (a *Array) NoData() (number string, isAll bool) {
	t := a.ValueType()
	if !isFloat(t) && !isInteger(t) {
		return "", !a.HasMask()
	}
	var marks [][]byte
	if a.Missing != nil {
		marks = append(marks, a.Missing)
	}
	listed, isListed := a.Attributes.Get("missing_value")
	isTyped := listed.Type.Equal(a.Node.Array.Type)
	if isTyped {
		marks = slices.AppendSeq(marks, slices.Chunk(listed.Numbers, int(t.Size)))
	}
	if isAll = isTyped || !isListed; len(marks) == 0 {
		return "", isAll
	}
	// NaN is the last choice, since readers take it for missing anyway.
	if marks = slices.DeleteFunc(marks, func(mark []byte) bool { return math.IsNaN(numberOf(t, mark)) }); len(marks) == 0 {
		return "nan", isAll
	}
	isAll = isAll && !slices.ContainsFunc(marks, func(mark []byte) bool { return !bytes.Equal(mark, marks[0]) })
	switch value := numberOf(t, marks[0]); {
	case math.IsInf(value, 1):
		return "inf", isAll
	case math.IsInf(value, -1):
		return "-inf", isAll
	case isFloat(t):
		return strconv.FormatFloat(value, 'g', -1, 64), isAll
	}
	return string(t.FillJSON(marks[0], 3)), isAll // A float64 would round 64 bits.
}

// Units returns those of the array's values, or "".
func (a *Array) Units() string { return a.Attributes.text("units") }
