package vlen

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/zarrfs/zarrfs/internal/chain/filter"
	"github.com/zarrfs/zarrfs/internal/dtype"
)

// Pad fills dst with a chunk's items as elements of t, a Bytes or Unicode type.
func Pad(dst, src []byte, t dtype.Type) error {
	size := int(t.Size)
	clear(dst)
	return eachItem(src, len(dst)/size, func(i int, item []byte) error {
		if t.Kind == dtype.Unicode && len(item) <= size {
			if !utf8.Valid(item) {
				return errNotUTF8
			}
			item = filter.UTF32(string(item), t.BigEndian)
		}
		if copy(dst[i*size:][:size], item) < len(item) {
			return fmt.Errorf("is too long for type %s", t)
		}
		return nil
	})
}

// AppendUnpadded inverts Pad.
func AppendUnpadded(dst, src []byte, t dtype.Type) ([]byte, error) {
	dst = binary.LittleEndian.AppendUint32(dst, uint32(len(src)/int(t.Size)))
	var order binary.ByteOrder = binary.LittleEndian
	if t.BigEndian {
		order = binary.BigEndian
	}
	var text []byte
	for item := range slices.Chunk(src, int(t.Size)) {
		if t.Kind == dtype.Unicode {
			text = text[:0]
			for unit := range slices.Chunk(item, 4) {
				r := rune(order.Uint32(unit))
				if !utf8.ValidRune(r) {
					return nil, fmt.Errorf("%#x is not a Unicode character", uint32(r))
				}
				text = utf8.AppendRune(text, r)
			}
			item = text
		}
		item = bytes.TrimRight(item, "\x00")
		dst = append(binary.LittleEndian.AppendUint32(dst, uint32(len(item))), item...)
	}
	return dst, nil
}
