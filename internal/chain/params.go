package chain

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/zarrfs/zarrfs/internal/dtype"
)

// params reads a codec's configuration. Unknown keys are ignored and null is
// absent. A value that makes no sense gives the default and sets err.
type params struct {
	fields map[string]json.RawMessage
	err    error
}

func newParams(config json.RawMessage) *params {
	p := &params{}
	if len(config) > 0 && json.Unmarshal(config, &p.fields) != nil {
		p.err = errors.New("its configuration is not an object")
	}
	return p
}

func (p *params) has(key string) bool {
	raw, ok := p.fields[key]
	return ok && string(raw) != "null"
}

func (p *params) require(keys ...string) {
	for _, key := range keys {
		if !p.has(key) {
			p.err = cmp.Or(p.err, fmt.Errorf("%s is missing", key))
		}
	}
}

func (p *params) reject(key string) {
	p.err = cmp.Or(p.err, fmt.Errorf("invalid %s %.60q", key, string(p.fields[key])))
}

// param returns a value that encoding/json can read.
func param[T any](p *params, key string, fallback T) T {
	var v T
	if !p.has(key) {
		return fallback
	}
	if json.Unmarshal(p.fields[key], &v) != nil {
		p.reject(key)
		return fallback
	}
	return v
}

func (p *params) float(key string, fallback float64) float64 { return param(p, key, fallback) }

// int takes whole numbers of up to 32 bits, signed or not.
func (p *params) int(key string, fallback int) int {
	return p.between(key, fallback, math.MinInt32, math.MaxUint32)
}

func (p *params) between(key string, fallback, least, most int) int {
	f := p.float(key, float64(fallback))
	if f != math.Trunc(f) || f < float64(least) || f > float64(most) {
		p.reject(key)
		return fallback
	}
	return int(f)
}

// choice returns the meaning of a word, or of a number or boolean as JSON spells it.
func choice[T any](p *params, key string, fallback T, meanings map[string]T) T {
	if !p.has(key) {
		return fallback
	}
	v, ok := meanings[strings.Trim(string(p.fields[key]), `"`)]
	if !ok {
		p.reject(key)
		return fallback
	}
	return v
}

func (p *params) flag(key string, fallback bool) bool {
	return choice(p, key, fallback, map[string]bool{"true": true, "false": false, "1": true, "0": false})
}

// numpyType reads a type string such as "<f4" or "float32".
func (p *params) numpyType(key string, fallback dtype.Type) dtype.Type {
	if !p.has(key) {
		return fallback
	}
	t, err := dtype.Parse(param(p, key, ""))
	if err != nil {
		p.reject(key)
		return fallback
	}
	return t
}

// scalar reads one element of t, spelled as a fill value.
func (p *params) scalar(key string, t dtype.Type, raw json.RawMessage) []byte {
	element, err := t.ParseFill(raw)
	if err != nil {
		p.reject(key)
	}
	return element
}

// specs reads a list of v3 codecs.
func (p *params) specs(key string) []Spec {
	p.require(key)
	var specs []Spec
	for _, raw := range param[[]json.RawMessage](p, key, nil) {
		var s Spec
		if json.Unmarshal(raw, &s.Name) != nil {
			item := newParams(raw)
			if s = (Spec{param(item, "name", ""), item.fields["configuration"]}); item.err != nil {
				p.reject(key)
			}
			if !Known(s.Name) && !param(item, "must_understand", true) {
				continue
			}
		}
		specs = append(specs, s)
	}
	return specs
}
