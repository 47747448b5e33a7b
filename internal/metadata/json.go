package metadata

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// What a value and a member cost in memory, beyond their text.
const valueCost, memberCost = 48, 64

// parser reads JSON as Zarr writers produce it: with a byte-order mark, bare
// NaN and infinities, repeated names, and text that is not UTF-8. encoding/json
// refuses some of that, and keeps neither order nor positions.
type parser struct {
	text []byte
	at   int
	cost int64 // of all that was kept
	// typed text comes from a person, who is told of a line break in a string.
	typed bool
}

func newParser(text []byte) *parser {
	return &parser{text: text, at: len(text) - len(bytes.TrimPrefix(text, []byte("\uFEFF")))}
}

// document reads the whole text, which must be one object or null. The member
// named skip is checked but left out.
func (p *parser) document(skip string) (members Attributes, err error) {
	switch {
	case len(p.text) > MaxDocumentSize:
		return nil, ErrTooLarge
	case len(bytes.TrimSpace(p.text)) == 0:
		return nil, errors.New("the document is empty")
	case bytes.HasPrefix(p.text, []byte("\xff\xfe")), bytes.HasPrefix(p.text, []byte("\xfe\xff")):
		return nil, errors.New("the document is UTF-16, and must be UTF-8")
	case !p.take("null"):
		members, err = p.object(0, true, skip)
	}
	if p.skipSpace(); err == nil && p.at < len(p.text) {
		err = p.expected("the end of the document")
	}
	return members, err
}

func (p *parser) expected(what string) error {
	found := "the end"
	if rest := p.text[p.at:]; len(rest) > 0 {
		found = fmt.Sprintf("%.12q", rest)
	}
	line := 1 + bytes.Count(p.text[:p.at], []byte("\n"))
	return fmt.Errorf("invalid JSON on line %d: expected %s, found %s", line, what, found)
}

// skipSpace returns the byte that follows the space, or zero at the end.
func (p *parser) skipSpace() byte {
	for ; p.at < len(p.text); p.at++ {
		if c := p.text[p.at]; c != ' ' && c != '\n' && c != '\r' && c != '\t' {
			return c
		}
	}
	return 0
}

// take consumes a token if it comes next.
func (p *parser) take(token string) bool {
	if p.skipSpace() != token[0] || len(p.text)-p.at < len(token) || string(p.text[p.at:p.at+len(token)]) != token {
		return false
	}
	p.at += len(token)
	return true
}

func (p *parser) spend(cost int) error {
	if p.cost += int64(cost); p.cost > MaxParsedSize {
		return fmt.Errorf("the metadata exceeds %w of %d MiB in memory", ErrLimit, MaxParsedSize>>20)
	}
	return nil
}

var keywords = []struct {
	text  string
	value any
}{{"null", nil}, {"true", true}, {"false", false}, {"NaN", math.NaN()}, {"Infinity", math.Inf(1)}, {"-Infinity", math.Inf(-1)}}

// value reads any value. Without keep it only checks it, and allocates nothing.
func (p *parser) value(depth int, keep bool) (any, error) {
	if depth > MaxNesting {
		return nil, fmt.Errorf("the JSON nests deeper than %w of %d", ErrLimit, MaxNesting)
	}
	if keep {
		if err := p.spend(valueCost); err != nil {
			return nil, err
		}
	}
	switch c := p.skipSpace(); {
	case c == '{':
		return p.object(depth, keep, "")
	case c == '[':
		return p.list(depth, keep)
	case c == '"':
		return p.quoted(keep)
	case c < '0' || c > '9':
		for _, k := range keywords {
			if p.take(k.text) {
				return k.value, nil
			}
		}
	}
	return p.number(keep)
}

func (p *parser) number(keep bool) (any, error) {
	start := p.at
	p.accept("-")
	valid := p.accept("0") || p.digits()
	if valid && p.accept(".") {
		valid = p.digits()
	}
	if valid && p.accept("eE") {
		p.accept("+-")
		valid = p.digits()
	}
	switch {
	case !valid:
		p.at = start
		return nil, p.expected("a value")
	case !keep:
		return nil, nil
	}
	return json.Number(p.text[start:p.at]), p.spend(p.at - start)
}

// accept consumes one byte if it is among the choices.
func (p *parser) accept(choices string) bool {
	for i := range len(choices) {
		if p.at < len(p.text) && p.text[p.at] == choices[i] {
			p.at++
			return true
		}
	}
	return false
}

func (p *parser) digits() bool {
	start := p.at
	for p.at < len(p.text) && p.text[p.at]-'0' <= 9 {
		p.at++
	}
	return p.at > start
}

func (p *parser) quoted(keep bool) (text string, err error) {
	if p.skipSpace() != '"' {
		return "", p.expected("a name in quotes")
	}
	end, escaped := p.at+1, false
	for ; end < len(p.text) && p.text[end] != '"'; end++ {
		if p.text[end] == '\\' {
			end, escaped = end+1, true
		} else if c := p.text[end]; c < ' ' && (p.typed || c != '\n' && c != '\r' && c != '\t') {
			p.at = end
			return "", p.expected("an escape")
		}
	}
	if end >= len(p.text) {
		return "", p.expected("a string that ends")
	}
	literal := p.text[p.at : end+1]
	if keep {
		if err := p.spend(len(literal)); err != nil {
			return "", err
		}
		if !escaped {
			text = strings.ToValidUTF8(string(literal[1:len(literal)-1]), "\uFFFD")
		} else if text, err = unescape(literal); err != nil {
			return "", p.expected("a string with valid escapes")
		}
	}
	p.at = end + 1
	return text, nil
}

func unescape(literal []byte) (text string, err error) {
	err = json.Unmarshal(literal, &text)
	return text, err
}

// sequence calls item for each item between two brackets.
func (p *parser) sequence(opening, closing string, item func() error) error {
	if !p.take(opening) {
		return p.expected(strconv.Quote(opening))
	}
	for first := true; !p.take(closing); first = false {
		if !first && !p.take(",") {
			return p.expected(`"," or "` + closing + `"`)
		}
		if err := item(); err != nil {
			return err
		}
	}
	return nil
}

// name reads a member's name and the colon after it.
func (p *parser) name(keep bool) (string, error) {
	name, err := p.quoted(keep)
	if err == nil && !p.take(":") {
		err = p.expected(`":"`)
	}
	if err == nil && keep {
		err = p.spend(memberCost)
	}
	return name, err
}

func (p *parser) list(depth int, keep bool) (any, error) {
	items := []any{}
	err := p.sequence("[", "]", func() error {
		item, err := p.value(depth+1, keep)
		if keep {
			items = append(items, item)
		}
		return err
	})
	if !keep {
		return nil, err
	}
	return items, err
}

// object resolves a repeated name as Python does: the last value counts, in the
// place of the first.
func (p *parser) object(depth int, keep bool, skip string) (Attributes, error) {
	var members Attributes
	places := map[string]int{}
	err := p.sequence("{", "}", func() error {
		name, err := p.name(keep)
		if err != nil {
			return err
		}
		wanted := keep && (skip == "" || name != skip)
		value, err := p.value(depth+1, wanted)
		if i, repeated := places[name]; repeated {
			members[i].Value = value
		} else if wanted {
			places[name] = len(members)
			members = append(members, Attribute{name, value})
		}
		return err
	})
	return members, err
}
