package dtype

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
)

// parse takes a v2 or v3 spelling as JSON.
func parse(t testing.TB, spelling string) Type {
	t.Helper()
	typ, err := ParseV2([]byte(spelling))
	if err != nil {
		if typ, err = ParseV3([]byte(spelling)); err != nil {
			t.Fatalf("%s: %v", spelling, err)
		}
	}
	return typ
}

var spellings = []struct {
	json, numpy string
	size        int64
	swapUnit    int
}{
	{`"bool"`, "|b1", 1, 1},
	{`">u1"`, "|u1", 1, 1},
	{`"i2"`, "<i2", 2, 1},
	{`">i8"`, ">i8", 8, 8},
	{`"uint64"`, "<u8", 8, 1},
	{`">f2"`, ">f2", 2, 2},
	{`">c8"`, ">c8", 8, 4},
	{`{"name":"complex_float64"}`, "<c16", 16, 1},
	{`"complex_bfloat16"`, "complex_bfloat16", 4, 1},
	{`"bfloat16"`, "bfloat16", 2, 1},
	{`"<f1"`, "float8_e5m2", 1, 1},
	{`"float8_e8m0fnu"`, "float8_e8m0fnu", 1, 1},
	{`"uint2"`, "uint2", 1, 1},
	{`">M8[1ns]"`, ">M8[ns]", 8, 8},
	{`"<M8"`, "<M8", 8, 1},
	{`"timedelta64[10ms]"`, "<m8[10ms]", 8, 1},
	{`{"name":"numpy.datetime64","configuration":{"unit":"μs","scale_factor":25}}`, "<M8[25us]", 8, 1},
	{`{"name":"numpy.timedelta64","configuration":{"unit":"generic","scale_factor":1}}`, "<m8", 8, 1},
	{`">S5"`, "|S5", 5, 1},
	{`">U3"`, ">U3", 12, 4},
	{`{"name":"fixed_length_utf32","configuration":{"length_bytes":8}}`, "<U2", 8, 1},
	{`{"name":"null_terminated_bytes","configuration":{"length_bytes":3}}`, "|S3", 3, 1},
	{`{"name":"raw_bytes","configuration":{"length_bytes":3}}`, "|V3", 3, 1},
	{`"r24"`, "|V3", 3, 1},
	{`"string"`, "|O", 0, 1},
	{`[["a",">i4"],["b",">U2",[2]]]`, "[('a', '>i4'), ('b', '>U2', (2,))]", 20, 4},
	{`[["it's",">i2"],["","|V1"],["é\n\u0007",[["x","<f4",[2,3]]]]]`,
		`[("it's", '>i2'), ('', '|V1'), ('é\n\x07', [('x', '<f4', (2, 3))])]`, 27, 0},
	{`{"name":"struct","configuration":{"fields":[{"name":"a","data_type":"int16"},{"name":"b","data_type":"r8"}]}}`,
		"[('a', '<i2'), ('b', '|V1')]", 3, 1},
	{`{"name":"structured","configuration":{"fields":[["a","float32"]]}}`, "[('a', '<f4')]", 4, 1},
}

func TestSpellings(t *testing.T) {
	for _, c := range spellings {
		typ := parse(t, c.json)
		if typ.String() != c.numpy || typ.Size != c.size || typ.SwapUnit() != c.swapUnit {
			t.Errorf("%s: got %s, size %d, swap unit %d", c.json, typ, typ.Size, typ.SwapUnit())
		}
		checkRoundTrips(t, typ)
	}
}

func checkRoundTrips(t *testing.T, typ Type) {
	t.Helper()
	if typ.IsVariable() {
		return
	}
	if back, err := ParseV2(encode(typ.V2())); err != nil || !back.Equal(typ) {
		t.Errorf("%s came back from v2 as %s, %v", typ, back, err)
	}
	if spelling, err := typ.V3(); err == nil {
		if back, err := ParseV3(encode(spelling)); err != nil || !back.Equal(typ.WithOrder(false)) {
			t.Errorf("%s came back from v3 as %s, %v", typ, back, err)
		}
	}
	literal, err := ParseLiteral(typ.Descr())
	if err != nil {
		t.Fatalf("%s: %v", typ.Descr(), err)
	}
	if back, err := FromDescr(literal); err != nil || !back.Equal(typ.Opaque()) {
		t.Errorf("%s came back from numpy as %s, %v", typ, back, err)
	}
}

func TestRefusedTypes(t *testing.T) {
	deep := strings.Repeat(`[["a",`, MaxDepth+1) + `"<i2"` + strings.Repeat("]]", MaxDepth+1)
	for spelling, cause := range map[string]string{
		`"<i3"`: "unsupported", `"<f16"`: "unsupported", `"<f4[s]"`: "unsupported", `""`: "unsupported",
		`"|S0"`: "not positive", `"<U9000000"`: "limit", `"<M8[parsec]"`: "unit", `"<M8[0s]"`: "range",
		`[]`: "not positive", `[["a","|O"]]`: "variable", `[["a","<i2"],["a","<i2"]]`: "repeated",
		`[["a","<i8",[4294967296,4294967296]]]`: "limit", `[["a","<i2",[-1]]]`: "empty", `[["a"]]`: "field",
		`7`: "neither", deep: "nest",
	} {
		if _, err := ParseV2([]byte(spelling)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%.40s: got %v, want %q", spelling, err, cause)
		}
	}
	for _, spelling := range []string{
		`"<f4"`, `"r12"`, `"r0"`, `{"name":"raw_bytes"}`, `{"name":"numpy.datetime64"}`, `{}`,
		`{"name":"fixed_length_utf32","configuration":{"length_bytes":6}}`, `{"name":"x","must_understand":false}`,
	} {
		if typ, err := ParseV3([]byte(spelling)); err == nil {
			t.Errorf("%s gave %s", spelling, typ)
		}
	}
}

func TestSwap(t *testing.T) {
	for spelling, want := range map[string]string{
		`"<i4"`: "abcdefghijklmnop",
		`">i2"`: "badcfehgjilknmpo",
		`">c8"`: "dcbahgfelkjiponm",
		`">f8"`: "hgfedcbaponmlkji",
		`[["a","|u1"],["b",[["c",">i2"],["d","|S1"]],[2]],["e","|u1"]]`: "acbdfeghikjlnmop",
	} {
		data := []byte("abcdefghijklmnop")
		if parse(t, spelling).Swap(data); string(data) != want {
			t.Errorf("%s: got %s, want %s", spelling, data, want)
		}
	}
}

func TestWithOrderLeavesTheOriginal(t *testing.T) {
	typ := parse(t, `[["a",">i2"]]`)
	if little := typ.WithOrder(false); little.SwapUnit() != 1 || typ.SwapUnit() != 2 {
		t.Errorf("got %s from %s", little, typ)
	}
}

func TestParseLiteral(t *testing.T) {
	v, err := ParseLiteral("{'descr': [(u'\\xe9', \"<f4\", (2L,))], 'fortran_order': False, 'shape': (), }  \n")
	if want := `{"descr":[["é","<f4",[2]]],"fortran_order":false,"shape":[]}`; err != nil || string(encode(v)) != want {
		t.Errorf("got %s, %v", encode(v), err)
	}
	for _, text := range []string{"", "{", "'a", "(1 2)", "{1: 2}", "[1] 2", "(-1,)", "None", strings.Repeat("(", 1e5)} {
		if v, err := ParseLiteral(text); err == nil {
			t.Errorf("%.20q gave %v", text, v)
		}
	}
}

func FuzzType(f *testing.F) {
	for _, c := range spellings {
		f.Add(c.json)
		f.Add(c.numpy)
	}
	f.Fuzz(func(t *testing.T, text string) {
		literal, _ := ParseLiteral(text)
		for _, read := range []func(json.RawMessage) (Type, error){
			ParseV2, ParseV3, func(json.RawMessage) (Type, error) { return FromDescr(literal) },
		} {
			typ, err := read([]byte(text))
			if err != nil || typ.IsVariable() {
				continue
			}
			if typ.Size < 1 || typ.Size > MaxSize {
				t.Fatalf("%s has size %d", typ, typ.Size)
			}
			checkRoundTrips(t, typ)
			data := bytes.Repeat([]byte("1234567"), int(min(typ.Size, 1<<10)))
			twice := bytes.Clone(data)
			typ.Swap(twice)
			if typ.Swap(twice); !bytes.Equal(twice, data) {
				t.Errorf("%s: swapping twice changes bytes", typ)
			}
		}
	})
}
