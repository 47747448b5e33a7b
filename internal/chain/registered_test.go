package chain

import (
	"bytes"
	"testing"

	"github.com/zarrfs/zarrfs/internal/dtype"
)

// checkScalar takes its values as JSON. An empty result means an error.
func checkScalar(t *testing.T, codec, from, value, to, stored, back string) {
	t.Helper()
	scalar := func(typ, text string) []byte { return must(must(dtype.Parse(typ)).ParseFill([]byte(text))) }
	c := chainOf(from, 0, "["+codec+`,"bytes"]`)
	got, err := c.Encode(nil, scalar(from, value), nil)
	if (err != nil) != (stored == "") || err == nil && !bytes.Equal(got, scalar(to, stored)) {
		t.Errorf("%s of %s %s: got %x, %v; want %q", codec, from, value, got, err, stored)
	}
	if back != "" {
		checkDecodes(t, codec, c, got, nil, scalar(from, back))
	}
}

func TestCastValue(t *testing.T) {
	const (
		clamp, wrap = `,"out_of_range":"clamp"`, `,"out_of_range":"wrap"`
		up, down    = `,"rounding":"towards-positive"`, `,"rounding":"towards-negative"`
		zero, away  = `,"rounding":"towards-zero"`, `,"rounding":"nearest-away"`
		mapped      = `,"scalar_map":{"encode":[["NaN",0],["NaN",1],["+Infinity",255]],"decode":[[0,"NaN"]]}`
	)
	for _, c := range []struct{ from, value, to, rules, stored, back string }{
		{"float64", "2.5", "int8", "", "2", "2"},
		{"float64", "2.5", "int8", away, "3", "3"},
		{"float64", "-2.5", "int8", up, "-2", "-2"},
		{"float64", "-2.5", "int8", down, "-3", "-3"},
		{"float64", "-0.9", "uint8", zero, "0", "0"},
		{"float64", "127.5", "int8", "", "", ""},
		{"float64", "128", "int8", clamp, "127", "127"},
		{"float64", "128", "int8", wrap, "-128", "-128"},
		{"float64", "-1e30", "int64", clamp, "-9223372036854775808", ""},
		{"float64", "1e30", "uint64", clamp, "18446744073709551615", ""},
		{"float64", "9223372036854775808", "int64", "", "", ""},
		{"float64", "18446744073709555712", "uint16", wrap, "4096", ""},
		{"float64", `"NaN"`, "uint8", clamp, "", ""},
		{"float64", `"NaN"`, "uint8", mapped, "0", `"NaN"`},
		{"float64", `"Infinity"`, "uint8", mapped, "255", "255"},
		{"float64", `"NaN"`, "float32", "", `"NaN"`, `"NaN"`},
		{"float64", "-0.0", "float16", "", "-0.0", "-0.0"},
		{"float64", "0.1", "float32", down, `"0x3dcccccc"`, ""},
		{"float64", "1e-30", "float16", up, `"0x0001"`, ""},
		{"float64", "1e5", "float16", "", "", ""},
		{"float64", "1e5", "float16", clamp, `"Infinity"`, ""},
		{"int32", "-32769", "int16", wrap, "32767", ""},
		{"int32", "-1", "uint64", "", "", ""},
		{"int32", "-1", "uint8", clamp, "0", ""},
		{"uint64", "18446744073709551615", "int64", clamp, "9223372036854775807", ""},
		{"int64", "9007199254740993", "float64", up, "9007199254740994", "9007199254740994"},
		{"int64", "-9007199254740993", "float64", "", "-9007199254740992", ""},
		{"int64", "1152921573326323713", "float32", "", `"0x5d800001"`, ""}, // just over a tie
	} {
		codec := `{"name":"cast_value","configuration":{"data_type":"` + c.to + `"` + c.rules + `}}`
		checkScalar(t, codec, c.from, c.value, c.to, c.stored, c.back)
	}
}

func TestScaleOffset(t *testing.T) {
	for _, c := range []struct{ dtype, settings, value, stored, back string }{
		{"float32", `"offset":5,"scale":0.1`, "14", `"0x3f666667"`, "14"}, // in float64 it would end in 66
		{"float64", `"offset":"0x4000000000000000"`, "5", "3", "5"},
		{"int8", `"offset":-3,"scale":-2`, "61", "-128", "61"},
		{"int8", `"offset":-3,"scale":2`, "61", "", ""},
		{"uint64", `"offset":1`, "18446744073709551615", "18446744073709551614", "18446744073709551615"},
		{"uint64", `"offset":1`, "0", "", ""},
	} {
		checkScalar(t, `{"name":"scale_offset","configuration":{`+c.settings+`}}`, c.dtype, c.value, c.dtype, c.stored, c.back)
	}
	_, err := decode(t, chainOf("int8", 0, `[{"name":"scale_offset","configuration":{"scale":2}},"bytes"]`), []byte{3}, nil)
	checkError(t, "an odd number", err, "3 does not scale to an integer")
}
