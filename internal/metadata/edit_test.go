package metadata

import (
	"strings"
	"testing"
)

func parsedObject(t testing.TB, text string) Attributes {
	t.Helper()
	a, err := ParseObject([]byte(text))
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return a
}

func TestMergeChangesOnlyWhatTheWriterDid(t *testing.T) {
	for _, c := range []struct {
		Comparison
		stored, was, now, want string
	}{
		{AsFloats, `{"a" : 1 , "b":2}`, `{"a":1}`, `{"a":3}`, `{"a" : 3 , "b":2}`},
		{AsFloats, `{"a":5,"b":2}`, `{"a":1,"b":2}`, `{"a":1}`, `{"a":5}`},
		{AsFloats, `{}`, `{"a":1}`, `{"a":1,"c":NaN}`, `{"c": NaN}`},
		{AsFloats, `{"o":{"x":NaN,"y":2}}`, `{"o":{"x":"NaN"}}`, `{"o":{"z":1,"x":"NaN"}}`, `{"o":{"x":NaN,"y":2,"z": 1}}`},
		{AsFloats, `{"l":[NaN,1.0,{"n":-Infinity}]}`, `{"l":["NaN",1.0,{"n":"-Infinity"}]}`, `{"l":[0,"NaN",1,{"n":"-Infinity"}]}`, `{"l":[0, NaN, 1.0, {"n":-Infinity}]}`},
		{AsFloats, `{"l":[{"n":NaN,"k":1}]}`, `{"l":[{"n":"NaN","k":1}]}`, `{"l":[{"n":"NaN","k":2}]}`, `{"l":[{"n":NaN,"k":2}]}`},
		{AsFloats, `{"a":18446744073709551615}`, `{"a":18446744073709551615}`, `{"a":18446744073709552000}`, `{"a":18446744073709551615}`},
		{AsFloats, `{"a":1000000000000000000001}`, `{"a":1000000000000000000001}`, `{"a":1e+21}`, `{"a":1000000000000000000001}`},
		{AsFloats, `{"a":18446744073709551615}`, `{"a":18446744073709551615}`, `{"a":18446744073709551614}`, `{"a":18446744073709551614}`},
		{AsFloats, `{"a":1,"b":1.50}`, `{"a":1,"b":1.50}`, `{"a":1.0,"b":1.5}`, `{"a":1.0,"b":1.50}`},
		{Exactly, `{"a":1.0,"b":9007199254740993}`, `{"a":1.0,"b":9007199254740993}`, `{"a":1,"b":9007199254740992}`, `{"a":1,"b":9007199254740992}`},
		{Exactly, `{"a":1,"a":2,"b":[1]}`, `{"a":2,"b":[1]}`, `{"b":{"c":null}}`, `{"b":{"c":null}}`},
	} {
		if got := c.merge([]byte(c.stored), parsedObject(t, c.was), parsedObject(t, c.now)); string(got) != c.want {
			t.Errorf("%s, from %s to %s: got %s, want %s", c.stored, c.was, c.now, got, c.want)
		}
	}
}

// With no other writer, the result says what the writer left.
func FuzzMerge(f *testing.F) {
	f.Add(`{"a":[1,{"b":NaN}],"c":{"d":"\u00e9"},"c":{}}`, `{"a":[{"b":2},1,null],"c":{"e":[]}}`)
	f.Fuzz(func(t *testing.T, stored, saved string) {
		was, errWas := ParseObject([]byte(stored))
		now, errNow := ParseTyped([]byte(saved))
		if errWas != nil || errNow != nil {
			return
		}
		got := Exactly.merge(objectOf([]byte(stored)).Text(), was, now)
		if !Exactly.Same(parsedObject(t, string(got)), now) {
			t.Errorf("got %s", got)
		}
	})
}

func TestTypedTextIsJSON(t *testing.T) {
	for _, text := range []string{"", "null", "[]", "{\"a\":\"x\ny\"}", "{\"a\":\"\xe9\"}", `{"a":1,}`, `{}{}`, `{"a":"\q"}`} {
		if _, err := ParseTyped([]byte(text)); err == nil {
			t.Errorf("%q was taken", text)
		}
	}
}

func TestEitherSpellingOfNamesMayBeEdited(t *testing.T) {
	const array = `{"zarr_format":2,"shape":[4,4],"chunks":[2,2],"dtype":"|u1","order":"C","fill_value":0,"compressor":null}`
	for _, c := range []struct{ attribute, field, want string }{
		{`["y","x"]`, `["y","lon"]`, `["lat","lon"]`},
		{`["y","lon"]`, `["y","x"]`, `["lat","lon"]`},
		{`["y","lon"]`, `["y","lon"]`, `["lat","lon"]`},
		{`["y","x"]`, `null`, `{}`},
		{`["y","a"]`, `["y","b"]`, "disagree"},
		{`["y"]`, `["y","x"]`, "_ARRAY_DIMENSIONS is not a list of 2"},
		{`["y","x"]`, `["y",null]`, "needs Zarr format 3"},
		{`["y","x"]`, `["y",1]`, "no name"},
	} {
		// Another program has renamed the first axis meanwhile.
		texts := Texts{ArrayV2: []byte(array), AttributesV2: []byte(`{"_ARRAY_DIMENSIONS":["lat","x"]}`)}
		_, err := texts.Apply(Edit{
			Was: parsedObject(t, `{"_ARRAY_DIMENSIONS":["y","x"]}`), Now: parsedObject(t, `{"_ARRAY_DIMENSIONS":`+c.attribute+`}`),
			WasNames: []any{"y", "x"}, NowNames: valueOf([]byte(c.field)),
		}, ParseArrayV2(texts[ArrayV2], texts[AttributesV2]))
		got := string(texts[AttributesV2])
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s and %s: got %s, want %s", c.attribute, c.field, got, c.want)
		}
	}
}
