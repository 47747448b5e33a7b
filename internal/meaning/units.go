package meaning

import "strings"

// Unit is a unit of length or of time. An unknown one has only its Name.
type Unit struct {
	Name    string // OME-Zarr's word
	Symbol  string
	Metres  float64
	Seconds float64
}

// In returns how many of another unit this one is. Units that cannot be
// compared count as the same.
func (u Unit) In(other Unit) float64 {
	switch {
	case u.Metres != 0 && other.Metres != 0:
		return u.Metres / other.Metres
	case u.Seconds != 0 && other.Seconds != 0:
		return u.Seconds / other.Seconds
	}
	return 1
}

var units = func() map[string]Unit {
	all := map[string]Unit{}
	add := func(u Unit, others ...string) {
		for _, spelling := range append(others, u.Name, u.Name+"s", u.Symbol) {
			all[spelling] = u
		}
	}
	for _, p := range []struct {
		word, symbol string
		factor       float64
	}{
		{"yocto", "y", 1e-24}, {"zepto", "z", 1e-21}, {"atto", "a", 1e-18}, {"femto", "f", 1e-15}, {"pico", "p", 1e-12},
		{"nano", "n", 1e-9}, {"micro", "µ", 1e-6}, {"milli", "m", 1e-3}, {"centi", "c", 1e-2}, {"deci", "d", 1e-1},
		{"", "", 1}, {"hecto", "h", 1e2}, {"kilo", "k", 1e3}, {"mega", "M", 1e6}, {"giga", "G", 1e9},
		{"tera", "T", 1e12}, {"peta", "P", 1e15}, {"exa", "E", 1e18}, {"zetta", "Z", 1e21}, {"yotta", "Y", 1e24},
	} {
		add(Unit{Name: p.word + "meter", Symbol: p.symbol + "m", Metres: p.factor}, p.word+"metre", p.word+"metres")
		add(Unit{Name: p.word + "second", Symbol: p.symbol + "s", Seconds: p.factor}, p.symbol+"sec")
	}
	add(all["µm"], "um", "μm", "micron", "microns") // μ is the Greek letter, µ the sign
	add(all["µs"], "us", "μs", "usec")
	add(Unit{Name: "angstrom", Symbol: "Å", Metres: 1e-10}, "\u212b")
	add(Unit{Name: "inch", Symbol: "in", Metres: 0.0254}, "inches")
	add(Unit{Name: "foot", Symbol: "ft", Metres: 0.3048}, "feet")
	add(Unit{Name: "yard", Symbol: "yd", Metres: 0.9144})
	add(Unit{Name: "mile", Symbol: "mi", Metres: 1609.344})
	add(Unit{Name: "parsec", Symbol: "pc", Metres: 3.0856775814913673e16})
	add(Unit{Name: "minute", Symbol: "min", Seconds: 60})
	add(Unit{Name: "hour", Symbol: "h", Seconds: 3600}, "hr")
	add(Unit{Name: "day", Symbol: "d", Seconds: 86400})
	return all
}()

// UnitOf reads a word, in any case, or a symbol, whose case matters.
func UnitOf(spelling string) Unit {
	const longestSymbol = len("µs")
	key := strings.TrimSpace(spelling)
	if len(key) > longestSymbol {
		key = strings.ToLower(key)
	}
	if u, ok := units[key]; ok {
		return u
	}
	return Unit{Name: spelling}
}
