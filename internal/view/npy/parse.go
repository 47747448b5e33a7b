package npy

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"

	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/grid"
)

const (
	// MaxHeaderSize is the longest header that is parsed.
	MaxHeaderSize = 1 << 20
	// maxRank is numpy's own limit.
	maxRank = 64
)

// ErrShort means that the bytes are the start of a header, and more are needed.
var ErrShort = errors.New("the .npy header is incomplete")

// Info is what a header says.
type Info struct {
	Type    dtype.Type
	Shape   []int64
	Fortran bool
	Size    int64 // of the header, and so the offset of the first element
}

// ParseHeader reads the header at the start of b, which is untrusted. The size
// of the elements that it describes is at most grid.MaxProduct.
func ParseHeader(b []byte) (Info, error) {
	text, size, err := unwrap(b)
	if err != nil {
		return Info{}, err
	}
	info, err := parseDictionary(text)
	if err != nil {
		return Info{}, fmt.Errorf("bad .npy header: %w", err)
	}
	info.Size = size
	return info, nil
}

// unwrap returns the header's text as UTF-8, and the header's whole size.
func unwrap(b []byte) (string, int64, error) {
	if !strings.HasPrefix(magic, string(b[:min(len(b), len(magic))])) {
		return "", 0, errors.New("not an .npy file: it does not start with numpy's magic string")
	}
	if len(b) < len(magic)+2 {
		return "", 0, ErrShort
	}
	version, minor := b[len(magic)], b[len(magic)+1]
	if version < 1 || version > 3 || minor != 0 {
		return "", 0, fmt.Errorf("unknown .npy version %d.%d", version, minor)
	}
	prefix := prefixSize(version)
	if len(b) < prefix {
		return "", 0, ErrShort
	}
	var length [4]byte
	copy(length[:], b[len(magic)+2:prefix])
	size := int64(prefix) + int64(binary.LittleEndian.Uint32(length[:]))
	if size > MaxHeaderSize {
		return "", 0, fmt.Errorf("the .npy header has %d bytes; the limit is %d", size, MaxHeaderSize)
	}
	if int64(len(b)) < size {
		return "", 0, ErrShort
	}
	text := string(b[prefix:size])
	if version < 3 {
		text, err := charmap.ISO8859_1.NewDecoder().String(text)
		return text, size, err
	}
	if !utf8.ValidString(text) {
		return "", 0, errors.New("the .npy header is not UTF-8")
	}
	return text, size, nil
}

func parseDictionary(text string) (info Info, err error) {
	literal, err := dtype.ParseLiteral(text)
	if err != nil {
		return Info{}, err
	}
	fields, _ := literal.(map[string]any)
	sizes, hasShape := fields["shape"].([]any)
	fortran, hasOrder := fields["fortran_order"].(bool)
	if len(fields) != 3 || !hasShape || !hasOrder || fields["descr"] == nil {
		return Info{}, errors.New("it must have exactly a descr, a fortran_order and a shape")
	}
	info.Fortran = fortran
	if info.Type, err = dtype.FromDescr(fields["descr"]); err != nil {
		return Info{}, err
	}
	if info.Type.IsVariable() {
		return Info{}, errors.New("object arrays are stored with pickle, which is not supported")
	}
	if info.Shape, err = parseShape(sizes); err != nil {
		return Info{}, err
	}
	if _, err := grid.Product(append([]int64{info.Type.Size}, info.Shape...)...); err != nil {
		return Info{}, fmt.Errorf("shape %v: %w", info.Shape, err)
	}
	return info, nil
}

func parseShape(sizes []any) ([]int64, error) {
	if len(sizes) > maxRank {
		return nil, fmt.Errorf("the shape has %d dimensions; the limit is %d", len(sizes), maxRank)
	}
	shape := make([]int64, len(sizes))
	for i, size := range sizes {
		number, _ := size.(json.Number)
		var err error
		if shape[i], err = number.Int64(); err != nil {
			return nil, fmt.Errorf("the length of axis %d is not a 64-bit integer", i)
		}
	}
	return shape, nil
}
