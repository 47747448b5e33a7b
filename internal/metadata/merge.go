package metadata

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
)

// Comparison is how to tell what a writer has changed from what its JSON library has only
// respelled. None minds the order of members, the digits of a fraction, or the quotes that
// strict JSON puts around NaN.
type Comparison uint8

const (
	// AsFloats allows for jq and JavaScript, which hold every number as a float64. They turn
	// 1.0 into 1, and round large integers.
	AsFloats Comparison = iota
	// Exactly tells integers from each other, and from fractions.
	Exactly
)

// Same reports whether a writer that was given old, and has left now, has changed nothing.
func (c Comparison) Same(old, now any) bool {
	switch old := old.(type) {
	case Attributes:
		members, ok := now.(Attributes)
		return ok && len(c.changedNames(old, members)) == 0
	case []any:
		items, ok := now.([]any)
		return ok && slices.EqualFunc(old, items, c.Same)
	case json.Number:
		number, ok := now.(json.Number)
		return ok && c.sameNumber(old, number)
	case float64:
		return bytes.Equal(strict(old), strict(now))
	}
	return old == now
}

func isWhole(n json.Number) bool { return !strings.ContainsAny(string(n), ".eE") }

func (c Comparison) sameNumber(old, now json.Number) bool {
	a, errOld := old.Float64()
	b, errNow := now.Float64()
	switch {
	case old == now:
		return true
	case a != b || errOld != nil || errNow != nil:
		return false
	case !isWhole(old) && !isWhole(now):
		return true
	case c == Exactly:
		return false
	case isWhole(now):
		return string(now) == strconv.FormatFloat(b, 'f', -1, 64)
	}
	return strings.ContainsAny(string(now), "eE") // No library turns 1 into 1.0.
}

func (a Attributes) byName() map[string]any {
	values := make(map[string]any, len(a))
	for _, member := range a {
		values[member.Name] = member.Value
	}
	return values
}

// changedNames returns those of the members that were added or changed, and then removed.
func (c Comparison) changedNames(was, now Attributes) (names []string) {
	unmatched := was.byName()
	for _, member := range now {
		if old, had := unmatched[member.Name]; !had || !c.Same(old, member.Value) {
			names = append(names, member.Name)
		}
		delete(unmatched, member.Name)
	}
	for _, member := range was {
		if _, removed := unmatched[member.Name]; removed {
			names = append(names, member.Name)
		}
	}
	return names
}

// merge returns a stored value's text, which may be nil, with the change from was to now.
// Objects merge member by member. Of any other value, the writer's counts.
func (c Comparison) merge(stored []byte, was, now any) []byte {
	members, isObject := now.(Attributes)
	o, err := newParser(stored).cut()
	if !isObject || err != nil {
		return c.respell(stored, now)
	}
	seen, wasObject := was.(Attributes)
	if !wasObject {
		seen, _ = valueOf(stored).(Attributes)
	}
	places := make(map[string]int, len(o.members))
	for i, m := range o.members {
		places[m.name] = i
	}
	old, values, removed := seen.byName(), members.byName(), map[string]bool{}
	for _, name := range c.changedNames(seen, members) {
		value, kept := values[name]
		if i, isStored := places[name]; !kept {
			removed[name] = true
		} else if isStored {
			o.members[i].value = c.merge(o.members[i].value, old[name], value)
		} else {
			o.members = append(o.members, o.newMember(name, spelled(value)))
		}
	}
	o.members = slices.DeleteFunc(o.members, func(m member) bool { return removed[m.name] })
	return o.Text()
}

// respell returns the text of a value, in which the parts that are stored keep their spelling.
func (c Comparison) respell(stored []byte, now any) []byte {
	if stored != nil && c.Same(valueOf(stored), now) {
		return stored
	}
	values, isList := now.([]any)
	old, _ := items(stored)
	if !isList || len(old) == 0 {
		return spelled(now)
	}
	list := make([][]byte, len(values))
	for i, value := range values {
		// An item that was put in or taken out has moved those behind it.
		if moved := i + len(old) - len(values); moved != i && moved >= 0 && c.Same(valueOf(old[moved]), value) &&
			(i >= len(old) || !c.Same(valueOf(old[i]), value)) {
			list[i] = old[moved]
		} else if i < len(old) {
			list[i] = c.merge(old[i], nil, value)
		} else {
			list[i] = spelled(value)
		}
	}
	return listOf(list)
}
