package dtype

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

var errTooLong = errors.New("it is longer than an element")

// ParseFill reads a fill value, or any other scalar, in its v2 or v3 spelling
// or a loose one. It returns one little-endian element, or JSON text for a
// variable-length type. null gives NaT for a time, as in zarr-python, and
// otherwise zeros or the empty value. Bytes that spell a record are taken to be
// in the order that the type declares.
func (t Type) ParseFill(raw json.RawMessage) ([]byte, error) {
	v, err := decode(raw)
	if err != nil {
		return nil, fmt.Errorf("fill value: %w", err)
	}
	if v == nil && (t.Kind == Datetime || t.Kind == Timedelta) {
		v = notATime
	}
	return t.fill(v, strings.Trim(string(raw), `"`))
}

// ParseTypedFill is ParseFill for what a person types: 0, -1.5, NaN, true,
// 1+2j, or unquoted text for a string type. The empty string gives zeros.
func (t Type) ParseTypedFill(text string) ([]byte, error) {
	var v any = text
	c, complexErr := strconv.ParseComplex(strings.Replace(text, "j", "i", 1), 128)
	switch {
	case text == "":
		v = nil
	case t.Kind == Unicode:
	case t.Kind == Bytes:
		v = []byte(text)
	case json.Valid([]byte(text)):
		return t.ParseFill([]byte(text))
	case t.isPair() && complexErr == nil:
		v = []any{strconv.FormatFloat(real(c), 'g', -1, 64), strconv.FormatFloat(imag(c), 'g', -1, 64)}
	}
	return t.fill(v, text)
}

func (t Type) fill(v any, spelling string) (fill []byte, err error) {
	if t.IsVariable() {
		fill, err = t.variableFill(v)
	} else {
		fill = make([]byte, t.Size)
		err = t.put(fill, v)
	}
	if err != nil {
		return nil, fmt.Errorf("fill value %.60q does not fit type %.60s: %w", spelling, t, err)
	}
	return fill, nil
}

// isBlank reports whether v is what writers put for "no particular value",
// whatever the type.
func isBlank(v any) bool { return v == nil || v == json.Number("0") }

func (t Type) variableFill(v any) ([]byte, error) {
	_, isString := v.(string)
	switch {
	case t.Kind == JSON:
	case isBlank(v), t.Kind == Text && !isString:
		v = ""
	case t.Kind == Blob:
		data, err := binaryValue(v, true)
		if err != nil {
			return nil, err
		}
		v = base64.StdEncoding.EncodeToString(data)
	}
	return encode(v), nil
}

// put stores one element in dst, which holds zeros.
func (t Type) put(dst []byte, v any) error {
	object, isObject := v.(map[string]any)
	switch {
	case isBlank(v):
		return nil
	case t.isPair():
		return t.putPair(dst, v)
	case t.Kind == Unicode:
		return putUnicode(dst, v)
	case t.Kind == Record && isObject:
		return t.putFields(dst, object)
	case t.Kind == Bytes, t.Kind == Void, t.Kind == Record:
		return t.putBinary(dst, v)
	}
	return t.putNumber(dst, v)
}

func (t Type) putPair(dst []byte, v any) error {
	half := t.half()
	parts, isList := v.([]any)
	if !isList {
		return half.put(dst[:half.Size], v)
	}
	if len(parts) != 2 {
		return errors.New("a complex number has two parts")
	}
	if err := half.put(dst[:half.Size], parts[0]); err != nil {
		return err
	}
	return half.put(dst[half.Size:], parts[1])
}

func putUnicode(dst []byte, v any) error {
	text, ok := v.(string)
	if !ok {
		return errors.New("it is not a string")
	}
	for _, r := range strings.TrimRight(text, "\x00") {
		if len(dst) == 0 {
			return errTooLong
		}
		binary.LittleEndian.PutUint32(dst, uint32(r))
		dst = dst[4:]
	}
	return nil
}

func (t Type) putFields(dst []byte, values map[string]any) error {
	for i, f := range t.Fields {
		v, ok := values[t.fieldName(i)]
		if !ok {
			v, ok = values[f.Name]
		}
		if !ok || len(f.Shape) > 0 {
			return fmt.Errorf("it has no value for field %.60q", f.Name)
		}
		if err := f.Type.put(dst[:f.Size()], v); err != nil {
			return fmt.Errorf("field %.60q: %w", f.Name, err)
		}
		dst = dst[f.Size():]
	}
	return nil
}

func (t Type) putBinary(dst []byte, v any) error {
	data, err := binaryValue(v, t.Kind == Bytes)
	switch {
	case err != nil:
		return err
	case len(data) > len(dst):
		return errTooLong
	case len(data) < len(dst) && len(data) > 0 && t.Kind != Bytes:
		return errors.New("it is shorter than an element")
	}
	copy(dst, data)
	t.Swap(dst)
	return nil
}

// binaryValue reads base64 or a list of byte values. With orText, a string that
// is not base64 stands for itself, as it did in early zarr-python.
func binaryValue(v any, orText bool) ([]byte, error) {
	switch v := v.(type) {
	case []byte:
		return v, nil
	case string:
		data, err := base64.StdEncoding.DecodeString(v)
		if err != nil && orText {
			return []byte(v), nil
		}
		return data, err
	case []any:
		data := make([]byte, len(v))
		for i, item := range v {
			n := integer(item)
			if n < 0 || n > 255 {
				return nil, errors.New("an item is not a byte")
			}
			data[i] = byte(n)
		}
		return data, nil
	}
	return nil, errors.New("it is neither base64 nor a list of bytes")
}

// FillJSON is the inverse of ParseFill, for Zarr format 2 or 3. Only format 3
// can spell an unusual NaN; format 2 writes "NaN" for every one.
func (t Type) FillJSON(fill []byte, format int) json.RawMessage {
	switch {
	case t.IsVariable():
		return fill
	case t.isPair():
		half := t.half()
		return encode([]any{half.number(fill[:half.Size], format == 3), half.number(fill[half.Size:], format == 3)})
	case t.Kind == Unicode:
		var text []rune
		for ; len(fill) > 0; fill = fill[4:] {
			text = append(text, rune(binary.LittleEndian.Uint32(fill)))
		}
		return encode(strings.TrimRight(string(text), "\x00"))
	case t.Kind == Bytes:
		return encode(base64.StdEncoding.EncodeToString(bytes.TrimRight(fill, "\x00")))
	case t.Kind == Record && format == 3:
		return t.fieldsJSON(fill)
	case t.Kind == Void, t.Kind == Record:
		stored := bytes.Clone(fill)
		t.Swap(stored)
		return encode(stored)
	}
	return encode(t.number(fill, format == 3))
}

func (t Type) fieldsJSON(fill []byte) json.RawMessage {
	values := make(map[string]json.RawMessage, len(t.Fields))
	for i, f := range t.Fields {
		values[t.fieldName(i)], fill = f.Type.FillJSON(fill[:f.Size()], 3), fill[f.Size():]
	}
	return encode(values)
}

// encode writes a value that this package made or decoded, and so cannot fail.
func encode(v any) json.RawMessage {
	var text bytes.Buffer
	e := json.NewEncoder(&text)
	e.SetEscapeHTML(false)
	if err := e.Encode(v); err != nil {
		panic(err)
	}
	return bytes.TrimSuffix(text.Bytes(), []byte("\n"))
}
