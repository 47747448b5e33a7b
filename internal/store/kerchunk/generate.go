package kerchunk

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/zarrfs/zarrfs/internal/store/reference"
)

const (
	maxDimensions = 32
	// maxRules bounds the text of "templates" and of "gen", which grows when parsed.
	maxRules = 4 << 20
)

// parseTemplates returns a file's templates: plain text, or templates to be called.
func parseTemplates(text []byte) (scope, error) {
	names := scope{}
	if text == nil {
		return names, nil
	}
	return names, eachMember(text, func(name string, value []byte) error {
		plain, err := unquote(value)
		if names[name] = plain; strings.Contains(plain, "{{") {
			names[name], err = parseTemplate(plain)
		}
		return err
	})
}

// generator is a member of "gen": a reference for each combination of its dimensions.
type generator struct {
	Key, URL       string
	Offset, Length json.RawMessage
	Dimensions     map[string]json.RawMessage
}

// dimension is a list of values, or else count numbers.
type dimension struct {
	name               string
	values             []any
	start, step, count int64
}

func parseDimension(name string, text []byte) (d dimension, err error) {
	d.name = name
	var list []json.RawMessage
	if json.Unmarshal(text, &list) == nil {
		for _, item := range list {
			var value any
			if value, err = strconv.ParseInt(string(item), 10, 64); err != nil {
				if value, err = unquote(item); err != nil {
					return d, errors.New("a dimension's values are integers or strings")
				}
			}
			d.values = append(d.values, value)
		}
		d.count = int64(len(list))
		return d, nil
	}
	span := struct {
		Start, Step int64
		Stop        *int64
	}{Step: 1}
	if json.Unmarshal(text, &span) != nil || span.Stop == nil || span.Step == 0 {
		return d, errors.New(`a dimension is a list, or has a "stop" and a "step" other than 0`)
	}
	count := new(big.Int).Sub(big.NewInt(*span.Stop), big.NewInt(span.Start))
	step := big.NewInt(span.Step)
	count.Add(count, step).Sub(count, big.NewInt(int64(step.Sign()))).Quo(count, step)
	if !count.IsInt64() {
		return d, errors.New("a dimension is too long")
	}
	d.start, d.step, d.count = span.Start, span.Step, max(count.Int64(), 0)
	return d, nil
}

func (d dimension) at(i int64) any {
	if d.values != nil {
		return d.values[i]
	}
	return d.start + i*d.step
}

// templates returns those of the key and the URL, then any of the offset and the length.
func (g generator) templates() (templates []template, err error) {
	texts := []string{g.Key, g.URL}
	if (g.Offset == nil) != (g.Length == nil) || g.Key == "" || g.URL == "" {
		return nil, errors.New(`it needs a "key", a "url", and both or neither of "offset" and "length"`)
	}
	for _, raw := range []json.RawMessage{g.Offset, g.Length} {
		if text, err := unquote(raw); err == nil {
			texts = append(texts, text)
		} else if raw != nil {
			texts = append(texts, string(raw))
		}
	}
	templates = make([]template, len(texts))
	for i, text := range texts {
		if templates[i], err = parseTemplate(text); err != nil {
			return nil, err
		}
	}
	return templates, nil
}

func (b *builder) generate(ctx context.Context, g generator, shared scope) error {
	templates, err := g.templates()
	if err != nil {
		return err
	}
	if len(g.Dimensions) > maxDimensions {
		return fmt.Errorf("it has over %d dimensions", maxDimensions)
	}
	var dimensions []dimension
	total := int64(1)
	for _, name := range slices.Sorted(maps.Keys(g.Dimensions)) {
		d, err := parseDimension(name, g.Dimensions[name])
		if err != nil || d.count == 0 {
			return err
		}
		if total > b.left/entryCost/d.count {
			return b.tooLarge()
		}
		dimensions, total = append(dimensions, d), total*d.count
	}
	names := maps.Clone(shared)
	if err := b.spend(len(names)); err != nil {
		return err
	}
	for n := range total {
		for _, d := range dimensions {
			names[d.name], n = d.at(n%d.count), n/d.count
		}
		if err := errors.Join(ctx.Err(), b.addGenerated(templates, names)); err != nil {
			return err
		}
	}
	return nil
}

func (b *builder) addGenerated(templates []template, names scope) (err error) {
	var texts [4]string
	for i, t := range templates {
		if texts[i], err = t.render(names); err != nil {
			return err
		}
	}
	part := reference.Range{Whole: true}
	if len(templates) > 2 {
		if part, err = parseRange(texts[2], texts[3]); err != nil {
			return err
		}
	}
	return b.addReference(texts[0], texts[1], part)
}
