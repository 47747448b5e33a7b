package kerchunk

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

// Version 1 writes its templates in Jinja. This is the part that names files and
// counts bytes, in {{ }}:
//
//	sum     = joined { ("+" | "-") joined }
//	joined  = product { "~" product }
//	product = value { ("*" | "//" | "%") value }
//	value   = INTEGER | STRING | NAME | NAME "(" [ NAME "=" sum { "," NAME "=" sum } ] ")"
//	        | "(" sum ")" | "-" value
//
// Anything else is an error, never a guess. A template that is called sees only its
// arguments, so nothing recurses.

// maxText bounds a template and every string that it makes.
const maxText = 4096

var (
	tokenPattern = regexp.MustCompile(`^\s*(\w+|'[^'\\]*'|"[^"\\]*"|//|\*\*|}}|\S)`)
	// formatPattern is a Python format, with one conversion, that Go reads alike.
	formatPattern = regexp.MustCompile(`^[^%]*%(0?[1-9]?\d?d|s)[^%]*$`)

	errLongText = fmt.Errorf("a template makes over %d bytes", maxText)
)

// scope holds int64s, strings and templates by name.
type scope map[string]any

// template is parsed once, and rendered for each generated reference. Its parts are
// text, or expressions.
type template []expression

type expression func(scope) (any, error)

func constant(value any) expression { return func(scope) (any, error) { return value, nil } }

func parseTemplate(text string) (t template, err error) {
	if len(text) > maxText {
		return nil, errLongText
	}
	p := parser{rest: text}
	for more := true; more && p.err == nil; {
		var plain string
		plain, p.rest, more = strings.Cut(p.rest, "{{")
		if strings.Contains(plain, "{%") || strings.Contains(plain, "{#") {
			p.err = errors.New("statements and comments are not supported")
		}
		if t = append(t, constant(plain)); more {
			if strings.HasPrefix(p.rest, "-") { // it would strip white space, not negate
				p.fail()
			}
			t = append(t, p.sum())
			p.expect("}}")
		}
	}
	if p.err != nil {
		return nil, fmt.Errorf("the template %.100q: %w", withoutQuery(text), p.err)
	}
	return t, nil
}

// withoutQuery keeps a URL's signature out of a message.
func withoutQuery(text string) string {
	text, _, _ = strings.Cut(text, "?")
	return text
}

func (t template) render(names scope) (string, error) {
	var text []byte
	for _, part := range t {
		value, err := part(names)
		if err != nil {
			return "", err
		}
		if text = fmt.Append(text, value); len(text) > maxText {
			return "", errLongText
		}
	}
	return string(text), nil
}

// parser keeps its first error, and then takes no more tokens.
type parser struct {
	rest string
	err  error
}

func (p *parser) peek() (token string, length int) {
	if match := tokenPattern.FindStringSubmatch(p.rest); match != nil && p.err == nil {
		return match[1], len(match[0])
	}
	return "", 0
}

// take returns the next token if it is one of those wanted, and otherwise "".
func (p *parser) take(wanted ...string) string {
	token, length := p.peek()
	for _, w := range wanted {
		if token == w {
			p.rest = p.rest[length:]
			return token
		}
	}
	return ""
}

func (p *parser) expect(token string) {
	if p.take(token) == "" {
		p.fail()
	}
}

func (p *parser) fail() {
	if token, _ := p.peek(); p.err == nil {
		p.err = fmt.Errorf("%.20q is not supported there", token)
	}
}

func (p *parser) sum() expression { return p.chain(p.joined, "+", "-") }

func (p *parser) joined() expression { return p.chain(p.product, "~") }

func (p *parser) product() expression { return p.chain(p.value, "*", "//", "%") }

func (p *parser) chain(operand func() expression, operators ...string) expression {
	result := operand()
	for operator := p.take(operators...); operator != ""; operator = p.take(operators...) {
		result = binary(operator, result, operand())
	}
	return result
}

func (p *parser) value() expression {
	if p.take("-") != "" {
		return binary("-", constant(int64(0)), p.value())
	}
	if p.take("(") != "" {
		defer p.expect(")")
		return p.sum()
	}
	token, _ := p.peek()
	if n, err := strconv.ParseInt(token, 10, 64); err == nil {
		p.take(token)
		return constant(n)
	}
	if len(token) > 1 && (token[0] == '\'' || token[0] == '"') {
		p.take(token)
		return constant(token[1 : len(token)-1])
	}
	name := p.name()
	if p.take("(") != "" {
		return p.call(name)
	}
	return func(names scope) (any, error) {
		switch value := names[name].(type) {
		case int64, string:
			return value, nil
		}
		return nil, fmt.Errorf("no text or number is named %.40q", name)
	}
}

var namePattern = regexp.MustCompile(`^[A-Za-z_]`)

func (p *parser) name() string {
	token, _ := p.peek()
	if !namePattern.MatchString(token) {
		p.fail()
	}
	return p.take(token)
}

func (p *parser) call(name string) expression {
	arguments := map[string]expression{}
	for p.err == nil && p.take(")") == "" {
		if len(arguments) > 0 {
			p.expect(",")
		}
		argument := p.name()
		p.expect("=")
		arguments[argument] = p.sum()
	}
	return func(names scope) (_ any, err error) {
		callee, ok := names[name].(template)
		if !ok {
			return nil, fmt.Errorf("no template that takes arguments is named %.40q", name)
		}
		values := scope{}
		for argument, e := range arguments {
			if values[argument], err = e(names); err != nil {
				return nil, err
			}
		}
		return callee.render(values)
	}
}

func binary(operator string, left, right expression) expression {
	return func(names scope) (any, error) {
		x, err := left(names)
		if err != nil {
			return nil, err
		}
		y, err := right(names)
		if err != nil {
			return nil, err
		}
		result, err := apply(operator, x, y)
		if text, _ := result.(string); len(text) > maxText {
			return nil, errLongText
		}
		return result, err
	}
}

func apply(operator string, x, y any) (any, error) {
	a, xIsNumber := x.(int64)
	b, yIsNumber := y.(int64)
	switch text, _ := x.(string); {
	case operator == "~", operator == "+" && !xIsNumber && !yIsNumber:
		return fmt.Sprintf("%v%v", x, y), nil
	case xIsNumber && yIsNumber:
		return arithmetic(operator, a, b)
	case operator == "%" && formatPattern.MatchString(text) && strings.Contains(text, "%s"):
		return fmt.Sprintf(text, fmt.Sprint(y)), nil
	case operator == "%" && formatPattern.MatchString(text) && yIsNumber:
		return fmt.Sprintf(text, b), nil
	}
	return nil, fmt.Errorf("%q is not supported for these values", operator)
}

// arithmetic is Python's, which rounds down and does not wrap.
func arithmetic(operator string, a, b int64) (int64, error) {
	result, other := big.NewInt(a), big.NewInt(b)
	switch {
	case operator == "+":
		result.Add(result, other)
	case operator == "-":
		result.Sub(result, other)
	case operator == "*":
		result.Mul(result, other)
	case b <= 0:
		return 0, fmt.Errorf("a division by %d", b)
	case operator == "//":
		result.Div(result, other)
	default:
		result.Mod(result, other)
	}
	if !result.IsInt64() {
		return 0, fmt.Errorf("a number beyond %d", int64(math.MaxInt64))
	}
	return result.Int64(), nil
}
