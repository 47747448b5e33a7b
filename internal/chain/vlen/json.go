package vlen

import (
	"bytes"
	"encoding/json"
	"errors"
	"unicode/utf8"
)

// maxRank is numpy's.
const maxRank = 64

var errJSON = errors.New("is not a JSON list of elements, a type and a shape")

// JSON reads json2: nested lists of elements, then numpy's type and their shape.
func JSON(src []byte, count int) ([][]byte, error) {
	if !utf8.Valid(src) {
		return nil, errNotUTF8
	}
	text := normalize(src)
	// The shape is the last list to open, and the type is the string before it.
	shapeAt := bytes.LastIndexByte(text, '[')
	var shape []int
	if shapeAt < 1 || len(text)-shapeAt > 20*maxRank || !json.Valid(text) || text[0] != '[' ||
		json.Unmarshal(text[shapeAt:len(text)-1], &shape) != nil {
		return nil, errJSON
	}
	if len(shape) == 0 {
		shape = []int{1}
	}
	r := listReader{text: text, count: count}
	if !r.list(shape) || !bytes.HasPrefix(text[r.at:], []byte(`,"`)) || r.skip(r.at+1) != shapeAt-1 {
		return nil, errJSON
	}
	if len(r.values) != count {
		return nil, countError(len(r.values), count)
	}
	return r.values, nil
}

// normalize drops white space, quotes Python's NaN and infinities, and escapes
// what might end a line.
func normalize(src []byte) []byte {
	out := make([]byte, 0, len(src))
	for inString, escaped := false, false; len(src) > 0; {
		r, n := utf8.DecodeRune(src)
		switch word := nonFinite(src); {
		case inString && endsLine(r) && !escaped:
			out = appendEscape(out, r)
		case inString:
			out = append(out, src[:n]...)
			inString, escaped = escaped || r != '"', !escaped && r == '\\'
		case word != "":
			out, n = append(append(append(out, '"'), word...), '"'), len(word)
		case r != ' ' && r != '\n' && r != '\r' && r != '\t':
			out, inString = append(out, src[:n]...), r == '"'
		}
		src = src[n:]
	}
	return out
}

func nonFinite(src []byte) string {
	for _, word := range [...]string{"NaN", "Infinity", "-Infinity"} {
		if src[0] == word[0] && bytes.HasPrefix(src, []byte(word)) {
			return word
		}
	}
	return ""
}

// listReader takes elements from valid JSON that has no white space.
type listReader struct {
	text      []byte
	at, count int
	values    [][]byte
}

func (r *listReader) take(c byte) bool {
	r.at++
	return r.at <= len(r.text) && r.text[r.at-1] == c
}

// list reads a list's opening and its first shape[0] items.
func (r *listReader) list(shape []int) bool {
	ok := r.take('[')
	for i := 0; ok && i < shape[0]; i++ {
		switch {
		case i > 0 && !r.take(','):
			return false
		case len(shape) > 1:
			ok = r.list(shape[1:]) && r.take(']')
		default:
			end := r.skip(r.at)
			ok = end > r.at && len(r.values) <= r.count
			r.values, r.at = append(r.values, r.text[r.at:end:end]), end
		}
	}
	return ok
}

// skip returns the end of the value that starts at the given offset.
func (r *listReader) skip(at int) int {
	for depth := 0; at < len(r.text); at++ {
		switch c := r.text[at]; {
		case c == '"':
			for at++; r.text[at] != '"'; at++ {
				if r.text[at] == '\\' {
					at++
				}
			}
		case c == '[' || c == '{':
			depth++
		case depth == 0 && (c == ',' || c == ']'):
			return at
		case c == ']' || c == '}':
			depth--
		}
	}
	return at
}
