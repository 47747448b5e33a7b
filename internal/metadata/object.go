package metadata

import (
	"bytes"
	"slices"
)

// object is the text of a JSON object, cut at its members. Whatever an edit does not
// change stays byte for byte.
type object struct {
	head, tail []byte // the text around the members
	members    []member
}

// member is all between the commas or braces around it, but the space before the last brace.
type member struct {
	name                 string
	before, value, after []byte
	valueAt              int // in the text that was parsed
}

// cut reads the object that starts at p.at, within the whole text.
func (p *parser) cut() (*object, error) {
	p.skipSpace()
	start := p.at + len("{")
	from, end := start, start
	var list []member
	err := p.sequence("{", "}", func() error {
		if len(list) > 0 {
			list[len(list)-1].after = p.text[end : p.at-len(",")]
			from = p.at
		}
		name, err := p.name(true)
		if err != nil {
			return err
		}
		p.skipSpace()
		valueAt := p.at
		_, err = p.value(0, false)
		end = p.at
		list = append(list, member{name: name, before: p.text[from:valueAt], value: p.text[valueAt:end], valueAt: valueAt})
		return err
	})
	if err != nil {
		return nil, err
	}
	return &object{head: p.text[:start], tail: p.text[end:], members: list}, nil
}

// enter moves to the value of a member of the object at p.at, and reports
// whether there is one other than null.
func (p *parser) enter(name string) (bool, error) {
	o, err := p.cut()
	if err != nil {
		return false, err
	}
	i := o.index(name)
	if i < 0 {
		return false, nil
	}
	p.at = o.members[i].valueAt
	return !p.take("null"), nil
}

// objectOf takes any text that is no object, such as null or none, for an empty one.
func objectOf(text []byte) *object {
	if o, err := newParser(text).cut(); err == nil {
		return o
	}
	return &object{head: []byte("{"), tail: []byte("}")}
}

// index returns the place of the member that counts, or -1.
func (o *object) index(name string) int {
	for i, m := range slices.Backward(o.members) {
		if m.name == name {
			return i
		}
	}
	return -1
}

// get returns the text of a member's value, or nil.
func (o *object) get(name string) []byte {
	if i := o.index(name); i >= 0 {
		return o.members[i].value
	}
	return nil
}

// set gives a member the text of a value, or with nil removes it.
func (o *object) set(name string, value []byte) {
	switch i := o.index(name); {
	case value == nil:
		o.members = slices.DeleteFunc(o.members, func(m member) bool { return m.name == name })
	case i >= 0:
		o.members[i].value = value
	default:
		o.members = append(o.members, o.newMember(name, value))
	}
}

// newMember returns one that is spaced like the last.
func (o *object) newMember(name string, value []byte) member {
	var space []byte
	if n := len(o.members); n > 0 {
		last := o.members[n-1].before
		space = last[:bytes.IndexByte(last, '"')]
		if len(space) == 0 && bytes.HasSuffix(last, []byte(" ")) {
			space = []byte(" ")
		}
	}
	return member{name: name, before: slices.Concat(space, strict(name), []byte(": ")), value: value}
}

// Text returns the whole text.
func (o *object) Text() []byte {
	text := slices.Clone(o.head)
	for i, m := range o.members {
		if i > 0 {
			text = append(text, ',')
		}
		text = append(append(append(text, m.before...), m.value...), m.after...)
	}
	return append(text, o.tail...)
}

// textAt returns the text of the value at a route through objects, or nil.
func textAt(text []byte, route ...string) []byte {
	for _, name := range route {
		text = objectOf(text).get(name)
	}
	return text
}

// withText returns a text with another value at a route, making the objects that lead
// there. A nil value removes the member.
func withText(text, value []byte, route ...string) []byte {
	if len(route) == 0 {
		return value
	}
	if value == nil && textAt(text, route...) == nil {
		return text
	}
	o := objectOf(text)
	o.set(route[0], withText(o.get(route[0]), value, route[1:]...))
	return o.Text()
}

// items returns the text of each item of a list, and whether it is one.
func items(text []byte) (list [][]byte, ok bool) {
	p := newParser(text)
	err := p.sequence("[", "]", func() error {
		p.skipSpace()
		start := p.at
		_, err := p.value(0, false)
		list = append(list, p.text[start:p.at])
		return err
	})
	return list, err == nil
}

func listOf(items [][]byte) []byte {
	return slices.Concat([]byte("["), bytes.Join(items, []byte(", ")), []byte("]"))
}

// valueOf parses the text of one value. It returns nil for what is none.
func valueOf(text []byte) any {
	v, err := newParser(text).value(0, true)
	if err != nil {
		return nil
	}
	return v
}
