package dtype

import (
	"bytes"
	"encoding/hex"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/x448/float16"
)

// The bytes of the small floats are those that ml_dtypes gives.
var fills = []struct{ typ, fill, want string }{
	{`"bool"`, `true`, "01"},
	{`"bool"`, `0`, "00"},
	{`"int8"`, `"0"`, "00"},
	{`"int8"`, `-128`, "80"},
	{`"uint8"`, `255.0`, "ff"},
	{`">i2"`, `1e3`, "e803"},
	{`"int32"`, `null`, "00000000"},
	{`"uint64"`, `18446744073709551614`, "feffffffffffffff"},
	{`"int64"`, `9007199254740993`, "0100000000002000"},
	{`"int4"`, `-1`, "0f"},
	{`"<M8[s]"`, `"NaT"`, "0000000000000080"},
	{`">M8[s]"`, `null`, "0000000000000080"},
	{`"<m8[ms]"`, `null`, "0000000000000080"},
	{`"<M8[s]"`, `0`, "0000000000000000"},
	{`"float16"`, `"NaN"`, "007e"},
	{`"float32"`, `"NaN"`, "0000c07f"},
	{`"float64"`, `"NaN"`, "000000000000f87f"},
	{`"float32"`, `"-Infinity"`, "000080ff"},
	{`"float32"`, `"0x7fa00001"`, "0100a07f"},
	{`"float32"`, `-0.0`, "00000080"},
	{`"float32"`, `1e40`, "0000807f"},
	{`"float32"`, `3.4028235e38`, "ffff7f7f"},
	{`"float64"`, `5e-324`, "0100000000000000"},
	{`"float16"`, `2049`, "0068"},
	{`"float16"`, `2051`, "0268"},
	{`"float16"`, `2049.00000000000000000001`, "0168"},
	{`"float16"`, `-2050.99999999999999999999`, "01e8"},
	{`"float16"`, `65519.99`, "ff7b"},
	{`"float16"`, `65520`, "007c"},
	{`"bfloat16"`, `0.1`, "cd3d"},
	{`"bfloat16"`, `"NaN"`, "c07f"},
	{`"float8_e3m4"`, `-1`, "b0"},
	{`"float8_e4m3"`, `"Infinity"`, "78"},
	{`"float8_e4m3fn"`, `448`, "7e"},
	{`"float8_e4m3fnuz"`, `-0.0`, "00"},
	{`"float8_e4m3b11fnuz"`, `-1`, "d8"},
	{`"float8_e5m2fnuz"`, `"NaN"`, "80"},
	{`"float8_e8m0fnu"`, `4`, "81"},
	{`"float6_e2m3fn"`, `-1`, "28"},
	{`"float6_e3m2fn"`, `-1`, "2c"},
	{`"float4_e2m1fn"`, `-1`, "0a"},
	{`">c8"`, `[1,"NaN"]`, "0000803f0000c07f"},
	{`"complex64"`, `1`, "0000803f00000000"},
	{`"complex_float16"`, `["0x7e01",-2]`, "017e00c0"},
	{`"|S4"`, `"YWI="`, "61620000"},
	{`"|S4"`, `"n/a"`, "6e2f6100"},
	{`"|S1"`, `0`, "00"},
	{`">U2"`, `"😀"`, "00f6010000000000"},
	{`"<U1"`, `0`, "00000000"},
	{`"r16"`, `[1,255]`, "01ff"},
	{`[["a",">i2"],["b","<i2"]]`, `"AQIDBA=="`, "02010304"},
	{`[["a","<i2"],["b",[["c","|b1"]]]]`, `{"b":{"c":true},"a":-2}`, "feff01"},
}

func TestParseFill(t *testing.T) {
	for _, c := range fills {
		got, err := parse(t, c.typ).ParseFill([]byte(c.fill))
		if err != nil || hex.EncodeToString(got) != c.want {
			t.Errorf("%s as %s: got %x, %v; want %s", c.fill, c.typ, got, err, c.want)
		}
	}
}

func TestVariableFill(t *testing.T) {
	for _, c := range []struct {
		kind       Kind
		fill, want string
	}{
		{Text, `"a<b"`, `"a<b"`}, {Text, `0`, `""`}, {Text, `null`, `""`},
		{Blob, `[97,98]`, `"YWI="`}, {Blob, `"YWI="`, `"YWI="`}, {Blob, `0`, `""`},
		{JSON, `[ 1, 18446744073709551615 ]`, `[1,18446744073709551615]`}, {JSON, `null`, `null`},
	} {
		if got, err := (Type{Kind: c.kind}).ParseFill([]byte(c.fill)); err != nil || string(got) != c.want {
			t.Errorf("%s: got %s, %v; want %s", c.fill, got, err, c.want)
		}
	}
}

func TestRefusedFills(t *testing.T) {
	for _, c := range [][2]string{
		{`"bool"`, `2`}, {`"uint8"`, `256`}, {`"uint8"`, `-1`}, {`"int8"`, `128`}, {`"int4"`, `8`},
		{`"int32"`, `1.5`}, {`"int32"`, `"NaN"`}, {`"int32"`, `"NaT"`}, {`"int64"`, `1e999999999`},
		{`"int64"`, `9223372036854775808`}, {`"uint64"`, `18446744073709551616`},
		{`"float32"`, `"0x7fc0"`}, {`"float32"`, `"n/a"`}, {`"float32"`, `[1]`},
		{`"float8_e4m3fn"`, `"Infinity"`}, {`"float4_e2m1fn"`, `"NaN"`}, {`"float8_e8m0fnu"`, `-1`},
		{`"complex64"`, `[1,2,3]`}, {`"<U1"`, `"ab"`}, {`"|S1"`, `"YWI="`}, {`"r24"`, `[1,2]`}, {`"r8"`, `[256]`},
		{`[["a","<i2"]]`, `{"b":1}`},
	} {
		if got, err := parse(t, c[0]).ParseFill([]byte(c[1])); err == nil {
			t.Errorf("%s as %s gave %x", c[1], c[0], got)
		}
	}
}

func TestTypedFill(t *testing.T) {
	for _, c := range []struct{ typ, text, want string }{
		{`"int16"`, "", "0000"}, {`"int16"`, "+7", "0700"}, {`"bool"`, "True", "01"},
		{`"float16"`, "nan", "007e"}, {`"float16"`, "-inf", "00fc"}, {`"float16"`, ".5", "0038"},
		{`"complex64"`, "1-2j", "0000803f000000c0"}, {`"<m8[s]"`, "NaT", "0000000000000080"},
		{`"|S4"`, "none", "6e6f6e65"}, {`"<U1"`, "0", "30000000"},
	} {
		got, err := parse(t, c.typ).ParseTypedFill(c.text)
		if err != nil || hex.EncodeToString(got) != c.want {
			t.Errorf("%q as %s: got %x, %v; want %s", c.text, c.typ, got, err, c.want)
		}
	}
}

func TestFillJSON(t *testing.T) {
	for _, c := range []struct{ typ, fill, v2, v3 string }{
		{`"float32"`, "0100a07f", `"NaN"`, `"0x7fa00001"`},
		{`"float32"`, "00000080", `-0.0`, `-0.0`},
		{`"complex64"`, "0000803f000080ff", `[1.0,"-Infinity"]`, `[1.0,"-Infinity"]`},
		{`"uint64"`, "feffffffffffffff", `18446744073709551614`, `18446744073709551614`},
		{`"int4"`, "0f", `-1`, `-1`},
	} {
		fill, _ := hex.DecodeString(c.fill)
		typ := parse(t, c.typ)
		if v2, v3 := typ.FillJSON(fill, 2), typ.FillJSON(fill, 3); string(v2) != c.v2 || string(v3) != c.v3 {
			t.Errorf("%s %s: got %s and %s", c.typ, c.fill, v2, v3)
		}
	}
}

func TestEverySmallFloatSurvivesJSON(t *testing.T) {
	for name, f := range floatFormats {
		typ := named[name]
		count := f.signBit() << 1
		if f.specials == powerOfTwo {
			count = f.signBit()
		}
		for pattern := uint64(0); typ.Size <= 2 && pattern < count; pattern++ {
			fill := []byte{byte(pattern), byte(pattern >> 8)}[:typ.Size]
			if back, err := typ.ParseFill(typ.FillJSON(fill, 3)); err != nil || !bytes.Equal(back, fill) {
				t.Fatalf("%s %x is %s, which reads as %x, %v", name, fill, typ.FillJSON(fill, 3), back, err)
			}
		}
	}
}

func TestRoundingAgreesWithOthers(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 100_000 {
		// Short fractions make ties common.
		v := math.Ldexp(float64(random.Int64()>>random.IntN(63)), random.IntN(400)-260)
		if got, _ := floatFormats["float64"].pattern(v, ""); got != math.Float64bits(v) {
			t.Fatalf("float64 %g: got %x", v, got)
		}
		single := float32(v)
		if got, _ := floatFormats["float32"].pattern(v, ""); got != uint64(math.Float32bits(single)) {
			t.Fatalf("float32 %g: got %x", v, got)
		}
		if got, _ := floatFormats["float16"].pattern(float64(single), ""); got != uint64(float16.Fromfloat32(single)) {
			t.Fatalf("float16 %g: got %x", single, got)
		}
	}
}

func FuzzFill(f *testing.F) {
	for _, c := range fills {
		f.Add(c.typ, c.fill)
	}
	f.Fuzz(func(t *testing.T, spelling, text string) {
		typ, err := ParseV2([]byte(spelling))
		if err != nil || typ.IsVariable() || typ.Size > 1<<10 {
			return
		}
		fill, err := typ.ParseFill([]byte(text))
		if err != nil {
			if fill, err = typ.ParseTypedFill(text); err != nil {
				return
			}
		}
		if back, err := typ.ParseFill(typ.FillJSON(fill, 3)); err != nil || !bytes.Equal(back, fill) {
			t.Errorf("%x is %s, which reads as %x, %v", fill, typ.FillJSON(fill, 3), back, err)
		}
	})
}
