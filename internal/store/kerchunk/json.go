package kerchunk

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
)

// A file of references may have millions of members, and Python writes a bare NaN in
// the documents that it embeds, which encoding/json refuses. So an object is only cut
// into its members here, and each is decoded by whoever needs it.

const space = " \t\r\n"

// eachMember visits the name and the text of each member of an object, which must be
// all of text.
func eachMember(text []byte, visit func(name string, value []byte) error) error {
	rest, ok := bytes.CutPrefix(bytes.Trim(text, space), []byte("{"))
	if !ok {
		return errors.New("expected a JSON object")
	}
	for more := string(bytes.TrimLeft(rest, space)) != "}"; more; {
		quoted, after, end := cutValue(rest)
		name, err := unquote(quoted)
		if err != nil || end != ':' {
			return fmt.Errorf("invalid JSON at %.30q", bytes.TrimLeft(rest, space))
		}
		var value []byte
		value, rest, end = cutValue(after)
		if more = end == ','; len(value) == 0 || !more && (end != '}' || len(rest) > 0) {
			return fmt.Errorf("the JSON is invalid or cut short at the member %.100q", name)
		}
		if err := visit(name, value); err != nil {
			return fmt.Errorf("%.200q: %w", name, err)
		}
	}
	return nil
}

// cutValue cuts text around the punctuation that ends its first value. end is zero if
// there is none.
func cutValue(text []byte) (value, rest []byte, end byte) {
	depth, quoted := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case quoted && c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == '{' || c == '[':
			depth++
		case depth > 0 && (c == '}' || c == ']'):
			depth--
		case depth == 0 && (c == ',' || c == ':' || c == '}' || c == ']'):
			return bytes.Trim(text[:i], space), text[i+1:], c
		}
	}
	return nil, nil, 0
}

func unquote(quoted []byte) (text string, err error) {
	if len(quoted) < 2 || quoted[0] != '"' {
		return "", errors.New("expected a string")
	}
	if bytes.IndexAny(quoted[1:], `"\`) == len(quoted)-2 && quoted[len(quoted)-1] == '"' {
		return string(quoted[1 : len(quoted)-1]), nil
	}
	err = json.Unmarshal(quoted, &text)
	return text, err
}
