package metadata

import (
	"errors"
	"fmt"
	"slices"
	"testing"
)

func transposedShards(order, chunk string) Metadata {
	return ParseV3As(fmt.Appendf(nil, `{"zarr_format": 3, "node_type": "array", "shape": [8, 8, 8], "data_type": "uint8",
		"chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [8, 8, 8]}},
		"chunk_key_encoding": "default", "fill_value": 0, "codecs": [
			{"name": "transpose", "configuration": {"order": %s}},
			{"name": "sharding_indexed", "configuration": {"chunk_shape": %s, "index_codecs": ["bytes"],
				"codecs": [{"name": "transpose", "configuration": {"order": %[1]s}}, "bytes"]}}]}`, order, chunk), SpecLayout)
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

func TestOnlyAmbiguousShardsAreRefused(t *testing.T) {
	transpose := func(order string) string { return `{"name": "transpose", "configuration": {"order": ` + order + `}},` }
	shards := func(ahead string) string {
		return `{"name": "sharding_indexed", "configuration": {"chunk_shape": [2, 2, 2], "index_codecs": ["bytes"], "codecs": [` + ahead + `]}}`
	}
	rotate, plain := transpose("[2, 0, 1]"), shards(`"bytes"`)
	parse := func(shard, codecs string, layout ShardLayout) error {
		return ParseV3As(fmt.Appendf(nil, `{"zarr_format": 3, "node_type": "array", "shape": [8, 8, 8], "data_type": "uint8",
			"chunk_grid": {"name": "regular", "configuration": {"chunk_shape": %s}},
			"chunk_key_encoding": "default", "fill_value": 0, "codecs": [%s]}`, shard, codecs), layout).Err
	}
	for codecs, ambiguous := range map[string]bool{
		rotate + plain:                          true,
		transpose(`"F"`) + rotate + plain:       true,
		shards(rotate + plain):                  true,
		transpose("[2, 1, 0]") + plain:          false,
		transpose(`"F"`) + plain:                false,
		rotate + transpose("[1, 2, 0]") + plain: false,
		rotate + plain + `, "crc32c"`:           false,
		rotate + `"bytes"`:                      false,
		shards(rotate + `"bytes"`):              false,
	} {
		if err := parse("[8, 8, 8]", codecs, ""); (err != nil) != ambiguous || ambiguous && !errors.Is(err, errAmbiguousShards) {
			t.Errorf("%s: got %v", codecs, err)
		}
		if err := errors.Join(parse("[8, 8, 8]", codecs, SpecLayout), parse("[8, 8, 8]", codecs, TensorStoreLayout)); err != nil {
			t.Errorf("%s: with a layout, got %v", codecs, err)
		}
	}
	if parse("[4, 4, 8]", rotate+plain, TensorStoreLayout) == nil {
		t.Error("accepted shards that have no place for some elements")
	}
	if parse("[8, 8, 8]", transpose("[2, 2, 9]")+plain, TensorStoreLayout) == nil {
		t.Error("accepted an order that is no permutation")
	}
}
