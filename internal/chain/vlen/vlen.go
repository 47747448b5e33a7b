// Package vlen reads the chunks of numcodecs' variable-length codecs.
//
// Each element becomes one line of strict JSON that does not point into the
// chunk. The caller gives the number of elements; nothing is allocated for more
// than the chunk's bytes can hold.
package vlen

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/zarrfs/zarrfs/internal/dtype"
)

// A chunk is a count, then each item as a length and its bytes.
const numberSize = 4

var (
	errTruncated = errors.New("is cut short")
	errNotUTF8   = errors.New("is not valid UTF-8")
)

// Overhead returns how many bytes frame so many items.
func Overhead(count int64) int64 { return numberSize * (1 + count) }

func countError(got, want int) error {
	return fmt.Errorf("holds %d elements where %d were expected", got, want)
}

func eachItem(src []byte, count int, visit func(i int, item []byte) error) error {
	if len(src) < numberSize {
		return errTruncated
	}
	if n := int(binary.LittleEndian.Uint32(src)); n != count {
		return countError(n, count)
	}
	src = src[numberSize:]
	for i := range count {
		if len(src) < numberSize || int(binary.LittleEndian.Uint32(src)) > len(src)-numberSize {
			return errTruncated
		}
		end := numberSize + int(binary.LittleEndian.Uint32(src))
		if err := visit(i, src[numberSize:end]); err != nil {
			return fmt.Errorf("element %d: %w", i, err)
		}
		src = src[end:]
	}
	return nil
}

// lines has spell append each item's JSON, all to one buffer.
func lines(src []byte, count int, spell func(dst, item []byte) ([]byte, error)) ([][]byte, error) {
	// The text can be several times the size, so bad framing is found first.
	if err := eachItem(src, count, func(int, []byte) error { return nil }); err != nil {
		return nil, err
	}
	text, ends := make([]byte, 0, len(src)), make([]int, 0, count)
	err := eachItem(src, count, func(_ int, item []byte) (err error) {
		text, err = spell(text, item)
		ends = append(ends, len(text))
		return err
	})
	if err != nil {
		return nil, err
	}
	return cut(text, ends), nil
}

func cut(text []byte, ends []int) [][]byte {
	values, start := make([][]byte, len(ends)), 0
	for i, end := range ends {
		values[i], start = text[start:end:end], end
	}
	return values
}

// Texts reads vlen-utf8.
func Texts(src []byte, count int) ([][]byte, error) {
	return lines(src, count, func(dst, item []byte) ([]byte, error) {
		if !utf8.Valid(item) {
			return nil, errNotUTF8
		}
		return AppendText(dst, item), nil
	})
}

// AppendText appends valid UTF-8 as a JSON string, with everything escaped that
// some reader takes for the end of a line.
func AppendText(dst, text []byte) []byte {
	dst = append(dst, '"')
	for _, r := range string(text) {
		switch {
		case r == '"' || r == '\\':
			dst = append(dst, '\\', byte(r))
		case r == '\n':
			dst = append(dst, `\n`...)
		case r == '\t':
			dst = append(dst, `\t`...)
		case r < ' ' || endsLine(r):
			dst = appendEscape(dst, r)
		default:
			dst = utf8.AppendRune(dst, r)
		}
	}
	return append(dst, '"')
}

func endsLine(r rune) bool { return r == '\u0085' || r == '\u2028' || r == '\u2029' }

func appendEscape(dst []byte, r rune) []byte {
	return hex.AppendEncode(append(dst, `\u`...), []byte{byte(r >> 8), byte(r)})
}

// Blobs reads vlen-bytes, as base64 strings.
func Blobs(src []byte, count int) ([][]byte, error) {
	return lines(src, count, func(dst, item []byte) ([]byte, error) {
		return append(base64.StdEncoding.AppendEncode(append(dst, '"'), item), '"'), nil
	})
}

// Arrays reads vlen-array, as lists of values of type t spelled like fill values.
func Arrays(src []byte, count int, t dtype.Type) ([][]byte, error) {
	native := t.WithOrder(false)
	return lines(src, count, func(dst, item []byte) ([]byte, error) {
		if len(item)%int(t.Size) != 0 {
			return nil, fmt.Errorf("%d bytes are not whole values of type %s", len(item), t)
		}
		item = slices.Clone(item)
		t.Swap(item)
		dst = append(dst, '[')
		for at := 0; at < len(item); at += int(t.Size) {
			if at > 0 {
				dst = append(dst, ',')
			}
			dst = append(dst, native.FillJSON(item[at:at+int(t.Size)], 2)...)
		}
		return append(dst, ']'), nil
	})
}
