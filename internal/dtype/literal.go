package dtype

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// maxLiteralDepth admits a header whose records nest MaxDepth deep: each level
// is a list of tuples.
const maxLiteralDepth = 2*MaxDepth + 2

// ParseLiteral reads the part of Python's literal syntax that .npy headers use.
// The text is UTF-8. A dictionary gives a map[string]any, a list or tuple a
// []any, an integer a json.Number, and strings and booleans give Go's.
func ParseLiteral(text string) (any, error) {
	p := literalParser{rest: text}
	v, err := p.value(0)
	if p.skipSpace(); err == nil && p.rest != "" {
		err = p.unexpected()
	}
	return v, err
}

type literalParser struct{ rest string }

func (p *literalParser) skipSpace() { p.rest = strings.TrimLeft(p.rest, " \t\r\n") }

// take consumes a token if it comes next.
func (p *literalParser) take(token string) (found bool) {
	p.skipSpace()
	p.rest, found = strings.CutPrefix(p.rest, token)
	return found
}

func (p *literalParser) unexpected() error {
	if p.rest == "" {
		return errors.New("the Python literal ends early")
	}
	return fmt.Errorf("unexpected %.20q in a Python literal", p.rest)
}

func (p *literalParser) value(depth int) (any, error) {
	switch {
	case depth > maxLiteralDepth:
		return nil, errTooDeep
	case p.take("True"):
		return true, nil
	case p.take("False"):
		return false, nil
	case p.take("'"), p.take("u'"):
		return p.text('\'')
	case p.take(`"`), p.take(`u"`):
		return p.text('"')
	case p.take("("):
		return p.list(")", depth)
	case p.take("["):
		return p.list("]", depth)
	case p.take("{"):
		return p.dictionary(depth)
	}
	after := strings.TrimLeft(p.rest, "0123456789")
	digits := p.rest[:len(p.rest)-len(after)]
	if digits == "" {
		return nil, p.unexpected()
	}
	p.rest = strings.TrimPrefix(after, "L") // Python 2's long
	return json.Number(digits), nil
}

func (p *literalParser) text(mark byte) (string, error) {
	var text []rune
	for p.rest == "" || p.rest[0] != mark {
		r, _, rest, err := strconv.UnquoteChar(p.rest, mark)
		if err != nil {
			return "", p.unexpected()
		}
		text, p.rest = append(text, r), rest
	}
	p.rest = p.rest[1:]
	return string(text), nil
}

// each calls item for every comma-separated item before the closing token.
func (p *literalParser) each(closing string, item func() error) error {
	for !p.take(closing) {
		if err := item(); err != nil {
			return err
		}
		if !p.take(",") && !strings.HasPrefix(p.rest, closing) {
			return p.unexpected()
		}
	}
	return nil
}

func (p *literalParser) list(closing string, depth int) ([]any, error) {
	items := []any{}
	err := p.each(closing, func() error {
		item, err := p.value(depth + 1)
		items = append(items, item)
		return err
	})
	return items, err
}

func (p *literalParser) dictionary(depth int) (map[string]any, error) {
	items := map[string]any{}
	err := p.each("}", func() error {
		key, err := p.value(depth + 1)
		if err != nil {
			return err
		}
		name, ok := key.(string)
		if !ok || !p.take(":") {
			return p.unexpected()
		}
		items[name], err = p.value(depth + 1)
		return err
	})
	return items, err
}
