package zarr

import (
	"fmt"
	"slices"
	"testing"
)

func transposedShards(order, chunk string) Metadata {
	return ParseV3(fmt.Appendf(nil, `{"zarr_format": 3, "node_type": "array", "shape": [8, 8, 8], "data_type": "uint8",
		"chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [8, 8, 8]}},
		"chunk_key_encoding": "default", "fill_value": 0, "codecs": [
			{"name": "transpose", "configuration": {"order": %s}},
			{"name": "sharding_indexed", "configuration": {"chunk_shape": %s, "index_codecs": ["bytes"],
				"codecs": [{"name": "transpose", "configuration": {"order": %[1]s}}, "bytes"]}}]}`, order, chunk))
}

func TestWholeFloatsInCodecs(t *testing.T) {
	plain, floats := transposedShards("[2, 0, 1]", "[2, 4, 8]"), transposedShards("[2.0, 0.0, 1e0]", "[2.0, 4.0, 8.0]")
	if floats.Err != nil {
		t.Fatal(floats.Err)
	}
	if got := floats.Array.Chunks.Largest(); !slices.Equal(got, []int64{4, 8, 2}) || !floats.Array.SameLayout(plain.Array) {
		t.Errorf("got chunks %v, or another layout than with integers", got)
	}
	if transposedShards("[2, 0, 1]", "[2.5, 4, 8]").Err == nil {
		t.Error("a fraction was accepted")
	}
}

func TestOnlyRotatedShardsAreDoubted(t *testing.T) {
	for order, want := range map[string]bool{"[2, 0, 1]": true, "[1, 2, 0]": true, "[2, 1, 0]": false, `"F"`: false} {
		if m := transposedShards(order, "[2, 4, 8]"); m.Err != nil || (m.Caveat != "") != want {
			t.Errorf("order %s: error %v, caveat %q", order, m.Err, m.Caveat)
		}
	}
}
