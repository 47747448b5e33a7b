package metadata

import (
	"bytes"
	"strings"
	"testing"
)

func codecs(list ...string) string { return `"codecs":[` + strings.Join(list, ",") + "]" }

func TestHabitsAreTheStandardSpelling(t *testing.T) {
	const flip = `{"name":"transpose","configuration":{"order":[1,0]}}`
	compressor := func(members string) string { return v2(`"compressor":{` + members + `}`) }
	fill := func(typ, value string) string { return v2(`"dtype":"` + typ + `","fill_value":` + value) }
	for _, c := range [][2]string{
		{v3(codecs()), v3("")},
		{v3(`"codecs":null`), v3("")},
		{strings.Replace(v3(""), ","+codecs(bytesCodec), "", 1), v3("")},
		{v3(codecs(flip, `"gzip"`)), v3(codecs(flip, bytesCodec, `"gzip"`))},
		{v3(codecs(sharding("[1,1]", ""))), v3(sharded("[1,1]"))},
		{strings.ReplaceAll(v3(sharded("[1,1]")), bytesCodec, ""), v3(sharded("[1,1]"))},
		{v3(codecs(`{"name":"bytes","configuration":{"endian":"LITTLE"}}`)), v3("")},

		{compressor(`"type":"raw"`), v2("")},
		{compressor(`"id":"raw"`), v2("")},
		{compressor(``), v2("")},

		{compressor(`"id":"zstd","level":"5","checksum":"NO"`), compressor(`"id":"zstd","level":5,"checksum":false`)},
		{compressor(`"id":"zstd","level":" -3","checksum":"On"`), compressor(`"id":"zstd","level":-3,"checksum":true`)},
		{compressor(`"id":"zstd","level":"05","checksum":0`), compressor(`"id":"zstd","level":5,"checksum":false`)},
		{compressor(`"id":"blosc","cname":"ZSTD","clevel":"1","shuffle":"bit"`), compressor(`"id":"blosc","cname":"zstd","clevel":1,"shuffle":2`)},
		{compressor(`"id":"blosc","shuffle":false`), compressor(`"id":"blosc","shuffle":0`)},
		{compressor(`"id":"lzma","format":"3","filters":[{"id":"33"}]`), compressor(`"id":"lzma","format":3,"filters":[{"id":33}]`)},
		{compressor(`"id":"shuffle","elementsize":"0"`), compressor(`"id":"shuffle","elementsize":2`)},
		{
			v2(`"filters":[{"id":"fletcher32"},{"id":"shuffle","elementsize":"0"},{"id":"zlib","level":"9"}]`),
			v2(`"filters":[{"id":"fletcher32"},{"id":"shuffle","elementsize":2},{"id":"zlib","level":9}]`),
		},
		{
			compressor(`"id":"cupy_cpu_compressor","compressor_config":{"id":"zlib","level":"2"}`),
			compressor(`"id":"cupy_cpu_compressor","compressor_config":{"id":"zlib","level":2}`),
		},
		{
			v3(codecs(sharding("[1,1]", `{"name":"zstd","configuration":{"checksum":"YES"}}`))),
			v3(codecs(sharding("[1,1]", bytesCodec+`,{"name":"zstd","configuration":{"checksum":true}}`))),
		},

		{fill("<i2", "[-32767]"), fill("<i2", "-32767")},
		{fill("<f4", `["NaN"]`), fill("<f4", `"NaN"`)},
		{fill("<f4", `[null]`), fill("<f4", `null`)},
		{fill("<c8", "[[1,2]]"), fill("<c8", "[1,2]")},
		{fill("<U1", `["x"]`), fill("<U1", `"x"`)},
		{fill("|S2", `["YWI="]`), fill("|S2", `"YWI="`)},
		{fill("|V1", `[97]`), fill("|V1", `"YQ=="`)},
		{fill("|u1", "-1"), fill("|u1", "255")},
		{fill("|u1", `["-128"]`), fill("|u1", "128")},
		{fill(">u2", "-9999.0"), fill(">u2", "55537")},
		{v3(`"data_type":"uint64","fill_value":-2`), v3(`"data_type":"uint64","fill_value":18446744073709551614`)},

		{v2(`"chunks":[true,3]`), v2(`"chunks":[1,3]`)},
		{v2(`"shape":[0,7],"chunks":[false,3]`), v2(`"shape":[0,7],"chunks":[0,3]`)},
		{v3(regular("[true,3]")), v3(regular("[1,3]"))},
		{v3(sharded("[true,3]")), v3(sharded("[1,3]"))},
		{v3(regular("[2,[true,6.0]]")), v3(rectilinear("[2,[1,6]]"))},
		{v3(rectilinear("[[[true,5]],7]")), v3(rectilinear("[[[1,5]],7]"))},
	} {
		got, want := array(t, c[0]), array(t, c[1])
		if !got.SameLayout(want) || got.Codec.ReadOnly() != nil {
			t.Errorf("%s: got layout %s, fill %x, %v", c[0], got.layout, got.Fill, got.Codec.ReadOnly())
		}
	}
}

func TestTwoMeaningsNameTheField(t *testing.T) {
	for text, field := range map[string]string{
		v2(`"fill_value":[1,2]`):                                             "fill_value",
		v2(`"fill_value":[]`):                                                "fill_value",
		v2(`"dtype":"|u1","fill_value":-9999`):                               "fill_value",
		v2(`"compressor":{"type":"gzip"}`):                                   "compressor",
		v2(`"filters":[{"id":"shuffle","elementsize":"all"}]`):               "elementsize",
		v3(codecs(`{"name":"shuffle","configuration":{"elementsize":"0"}}`)): "elementsize",
		v3(codecs(`{"name":"bytes","configuration":{"endian":"native"}}`)):   "endian",
		v3(regular("[2,[[1,7]]]")):                                           "chunk_shape",
		v3(`"data_type":"string",` + codecs()):                               "codec",
		strings.Replace(v3(sharded("[1,1]")), "index_codecs", "x", 1):        "index_codecs",
	} {
		if err := parse(text).Err; err == nil || !strings.Contains(err.Error(), field) {
			t.Errorf("%s: got %v, want %q", text, err, field)
		}
	}
	// Chunks do not depend on this one, so only writes are refused.
	err := array(t, v2(`"compressor":{"id":"zstd","checksum":"maybe"}`)).Codec.ReadOnly()
	if err == nil || !strings.Contains(err.Error(), "checksum") {
		t.Errorf("got %v", err)
	}
}

func TestAListCanBeAFillValue(t *testing.T) {
	if got := array(t, v2(`"dtype":"|O","filters":[{"id":"json2"}],"fill_value":[1]`)).Fill; !bytes.Equal(got, []byte("[1]")) {
		t.Errorf("got %s", got)
	}
}
