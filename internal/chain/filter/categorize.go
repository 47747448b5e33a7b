package filter

import (
	"bytes"
	"fmt"

	"github.com/zarrfs/zarrfs/internal/dtype"
)

// Categories reads the codes that categorize stores: k for the k-th of so many
// labels, and anything else for the empty string.
type Categories struct {
	code   number
	labels int
}

// NewCategories checks the type of the codes.
func NewCategories(encoded dtype.Type, labels int) (Categories, error) {
	code, _, err := numbers(encoded, encoded, dtype.Int, dtype.Uint)
	return Categories{code, labels}, err
}

// At returns element i of src: from 1 for a label, or 0.
func (c Categories) At(src []byte, i int) int {
	if k := c.code.load(src, i).bits; k <= uint64(c.labels) {
		return int(k)
	}
	return 0
}

// Categorize stores fixed-width text by its place among labels.
func Categorize(decoded, encoded dtype.Type, labels []string) (Filter, error) {
	if decoded.Kind != dtype.Unicode {
		return Filter{}, fmt.Errorf("is not supported for type %s", decoded)
	}
	c, err := NewCategories(encoded, len(labels))
	size := int(decoded.Size)
	// Without their padding, so that memory does not grow with the type's width.
	texts, codes := [][]byte{nil}, map[string]uint64{}
	for i, label := range labels {
		text := bytes.TrimRight(UTF32(label, decoded.BigEndian), "\x00")
		texts, codes[string(text)] = append(texts, text), uint64(i+1)
	}
	return Filter{
		Decoded: decoded, Encoded: encoded, Lossy: true,
		Encode: func(dst, src []byte) error {
			for i := range len(src) / size {
				c.code.storeBits(dst, i, codes[string(bytes.TrimRight(src[i*size:][:size], "\x00"))])
			}
			return nil
		},
		Decode: func(dst, src []byte) error {
			clear(dst)
			for i := range len(src) / c.code.size {
				copy(dst[i*size:][:size], texts[c.At(src, i)])
			}
			return nil
		},
	}, err
}

// UTF32 spells text as numpy does.
func UTF32(text string, bigEndian bool) []byte {
	unit, runes := number{dtype.Uint, 4, bigEndian}, []rune(text)
	out := make([]byte, 4*len(runes))
	for i, r := range runes {
		unit.storeBits(out, i, uint64(r))
	}
	return out
}
