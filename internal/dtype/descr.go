package dtype

import (
	"fmt"
	"strconv"
	"strings"
)

// Descr returns the descr of an .npy header as Python text, such as '<f4' with
// its quotes. An Extension is opaque bytes, as np.save writes it. Field names
// may need UTF-8, and so version 3 of the file format.
func (t Type) Descr() string {
	if t.Kind == Extension {
		return fmt.Sprintf("'<V%d'", t.Size)
	}
	if t.Kind != Record {
		return "'" + t.String() + "'"
	}
	fields := make([]string, len(t.Fields))
	for i, f := range t.Fields {
		parts := quote(f.Name) + ", " + f.Type.Descr()
		if len(f.Shape) > 0 {
			parts += ", " + Tuple(f.Shape)
		}
		fields[i] = "(" + parts + ")"
	}
	return "[" + strings.Join(fields, ", ") + "]"
}

// Opaque returns the type with each Extension as Void, which is all that an
// .npy header says of it. Compare a header's type with an array's in this form.
func (t Type) Opaque() Type {
	if t.Kind == Extension {
		return Type{Kind: Void, Size: t.Size}
	}
	return t.mapFields(Type.Opaque)
}

// Tuple returns a shape as Python prints it: (), (3,) or (3, 4).
func Tuple(shape []int64) string {
	sizes := make([]string, len(shape))
	for i, n := range shape {
		sizes[i] = strconv.FormatInt(n, 10)
	}
	if len(sizes) == 1 {
		return "(" + sizes[0] + ",)"
	}
	return "(" + strings.Join(sizes, ", ") + ")"
}

// quote returns Python's repr of a string.
func quote(s string) string {
	mark := '\''
	if strings.Contains(s, "'") && !strings.Contains(s, `"`) {
		mark = '"'
	}
	text := []rune{mark}
	for _, r := range s {
		switch {
		case r == mark, r == '\\':
			text = append(text, '\\', r)
		case strconv.IsPrint(r):
			text = append(text, r)
		case r < 0x100 && !strings.ContainsRune("\t\n\r", r):
			text = append(text, []rune(fmt.Sprintf(`\x%02x`, r))...)
		default:
			text = append(text, []rune(strings.Trim(strconv.QuoteRune(r), "'"))...)
		}
	}
	return string(append(text, mark))
}
