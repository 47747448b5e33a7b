package metadata

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/zarrfs/zarrfs/internal/dtype"
)

// An array has two special values: the fill, which its absent chunks hold, and the mask,
// which xarray shows as missing. Format 3 keeps them apart, with the mask in an attribute.
// In format 2 a fill value is both. A null one reads as zeros and masks nothing, and
// only then does the attribute count.

const (
	maskAttribute = "_FillValue"
	// maxFilledIn is how many absent chunks are stored rather than refuse a copy.
	maxFilledIn = 1 << 16
)

// chooseFill returns the fill value of a copy in the other format, and edits its attributes.
func (c *recaster) chooseFill() (any, error) {
	a := c.from
	switch {
	case c.Format == a.Format:
		return nil, nil
	case c.Format == 3:
		c.maskInV3()
		return a.Type.FillJSON(a.Fill, 3), nil
	case !c.isLabelled():
		return fillV2(a.Type, a.Fill)
	}
	blank, _ := a.Type.ParseFill([]byte("null"))
	mask, masks := c.maskInAttribute()
	switch {
	case masks && (c.Absent == 0 || bytes.Equal(mask, a.Fill)):
	case masks && bytes.Equal(a.Fill, blank):
		c.Attributes = c.Attributes.assign(Attribute{maskAttribute, plainValue(a.Type, mask)})
		return nil, nil
	case !masks && (bytes.Equal(a.Fill, blank) || c.Absent == 0 && !isNaN(a.Type, a.Fill)):
		return nil, nil
	case !masks && isNaN(a.Type, a.Fill):
		return fillV2(a.Type, a.Fill)
	case c.Absent > maxFilledIn:
		return nil, fmt.Errorf("in format 2 xarray would take its fill value for missing, unless its %d absent chunks were stored", c.Absent)
	default:
		c.Recut = true // Those too are encoded.
		c.note("its absent chunks are stored, since in format 2 xarray would take their values for missing")
	}
	if !masks {
		return nil, nil
	}
	c.Attributes = c.Attributes.omit(func(name string) bool { return name == maskAttribute })
	return fillV2(a.Type, mask)
}

func fillV2(t dtype.Type, fill []byte) (any, error) {
	text := t.FillJSON(fill, 2)
	if back, err := t.ParseFill(text); err != nil || !bytes.Equal(back, fill) {
		return nil, errors.New("its fill value is a NaN with particular bits, which needs Zarr format 3")
	}
	return text, nil
}

func isNaN(t dtype.Type, element []byte) bool {
	return (t.Kind == dtype.Float || t.Kind == dtype.Complex) && bytes.Contains(t.FillJSON(element, 2), []byte("NaN"))
}

// plainValue returns an element as an attribute holds it in format 2.
func plainValue(t dtype.Type, element []byte) any {
	if t.Kind == dtype.Float {
		if f := floatOf(t, element); math.IsNaN(f) || math.IsInf(f, 0) {
			return f
		}
	}
	return t.FillJSON(element, 2)
}

// maskInV3 gives a copy in format 3 the attribute that masks what the original does.
func (c *recaster) maskInV3() {
	t, mask, masks := c.from.Type, c.from.Fill, !c.from.FillIsNull
	if !masks {
		mask, masks = c.maskInAttribute()
	}
	if !masks || !c.isLabelled() {
		return
	}
	value := Attribute{maskAttribute, t.FillJSON(mask, 3)}
	switch t.Kind {
	case dtype.Bool, dtype.Int, dtype.Uint:
	case dtype.Float:
		value.Value = packFloat(t, mask)
	case dtype.Complex:
		half := dtype.Type{Kind: dtype.Float, Size: t.Size / 2}
		value.Value = []any{packFloat(half, mask[:half.Size]), packFloat(half, mask[half.Size:])}
	case dtype.Text, dtype.Unicode:
		// xarray cannot open strings that have a _FillValue in format 3, and this masks the same.
		value.Name = "missing_value"
		c.Attributes = c.Attributes.omit(func(name string) bool { return name == maskAttribute })
		if _, taken := c.Attributes.Get(value.Name); taken {
			return
		}
	case dtype.Bytes, dtype.Blob:
		c.Attributes = c.Attributes.omit(func(name string) bool { return name == maskAttribute })
		c.note("in format 3 xarray shows the byte strings that equal the fill value, and not as missing")
		return
	default:
		return
	}
	c.Attributes = c.Attributes.assign(value)
}

func (c *recaster) maskInAttribute() (element []byte, ok bool) {
	t, v := c.from.Type, c.Attributes.value(maskAttribute)
	if items, _ := v.([]any); len(items) == 1 {
		v = items[0]
	} else if len(items) == 2 && t.Kind == dtype.Complex {
		v = []any{unpackFloat(items[0]), unpackFloat(items[1])}
	}
	if t.Kind == dtype.Float {
		v = unpackFloat(v)
	}
	element, err := t.ParseFill(strict(v))
	return element, v != nil && err == nil
}

// floatOf returns the exact value of an element.
func floatOf(t dtype.Type, element []byte) float64 {
	switch t.Size {
	case 4:
		return float64(math.Float32frombits(binary.LittleEndian.Uint32(element)))
	case 8:
		return math.Float64frombits(binary.LittleEndian.Uint64(element))
	}
	f, _ := strconv.ParseFloat(strings.Trim(string(t.FillJSON(element, 2)), `"`), 64) // Each spelling is one of Go's.
	return f
}

// packFloat spells a float of any size as xarray does in format 3: the base64 of a float64.
func packFloat(t dtype.Type, element []byte) string {
	f := floatOf(t, element)
	bits := math.Float64bits(f)
	if math.IsNaN(f) {
		bits = 0x7ff8 << 48 // numpy's, which Go's is not
	}
	return base64.StdEncoding.EncodeToString(binary.LittleEndian.AppendUint64(nil, bits))
}

func unpackFloat(v any) any {
	text, _ := v.(string)
	packed, err := base64.StdEncoding.DecodeString(text)
	if err != nil || len(packed) != 8 {
		return v
	}
	return strict(math.Float64frombits(binary.LittleEndian.Uint64(packed)))
}
