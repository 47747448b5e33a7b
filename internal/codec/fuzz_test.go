package codec

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/zarrfs/zarrfs/internal/dtype"
)

// checkUntrusted requires that no input panics, strays or makes a Plan disagree with Decode.
func checkUntrusted(t *testing.T, c *Chain, src []byte, shape []int64) {
	t.Helper()
	c.Checksummed(src)
	if c.values != nil {
		values, err := c.DecodeValues(src, shape)
		if err == nil && (int64(len(values)) != product(1, shape, MaxValues) || slices.ContainsFunc(values, func(v []byte) bool {
			return !json.Valid(v) || bytes.ContainsRune(v, '\n')
		})) {
			t.Errorf("bad values %q", values)
		}
		return
	}
	want, err := decode(t, c, src, shape)
	if p, ok := c.Plan(src, shape); ok {
		// Where Decode refuses, nothing is promised of a chunk that has no checksum.
		if got, failed := execute(t, p, src); failed == nil && err == nil && !bytes.Equal(got, want) {
			t.Error("the plan and Decode differ")
		}
	}
}

// FuzzChunk covers every parser of stored bytes, starting from a chunk of each.
func FuzzChunk(f *testing.F) {
	seen := map[string]int{}
	all := slices.DeleteFunc(vectors(f), func(v vector) bool {
		kind := fmt.Sprint(v.chain.Names())
		seen[kind]++
		return len(v.Input) > 10_000 || seen[kind] > 2 && len(v.Input) < 1000 && v.Values == nil
	})
	for _, list := range compressorLists {
		v := vector{chain: chainOf("<u4", 1, list), Shape: []int64{300}}
		v.Stored = must(v.chain.Encode(nil, halfNoise(300), v.Shape))
		all = append(all, v)
	}
	for i, v := range all {
		f.Add(uint8(i), v.Stored)
	}
	f.Add(uint8(0), []byte{})
	f.Fuzz(func(t *testing.T, which uint8, src []byte) {
		v := all[int(which)%len(all)]
		checkUntrusted(t, v.chain, src, v.Shape)
	})
}

// FuzzMetadata requires that whatever binds can code a chunk or say why not, and
// that a chain which is not lossy gives back what it took.
func FuzzMetadata(f *testing.F) {
	for i, v := range vectors(f) {
		if i%8 == 0 || v.Codecs != nil || v.Values != nil {
			f.Add(v.DType, string(v.Filters)+string(v.Codecs), uint8(len(v.Shape)), v.Stored[:min(len(v.Stored), 99)])
		}
	}
	for _, c := range refusals {
		f.Add(c.dtype, c.list, uint8(2), []byte("abc"))
	}
	f.Fuzz(func(t *testing.T, typ, list string, rank uint8, data []byte) {
		if parsed, err := dtype.Parse(typ); err != nil || parsed.Size > 64 {
			return
		}
		shape := []int64{4, 6, 10}[:rank%4]
		c, err := bind(element(typ, len(shape), nil), rank&4 != 0, list)
		if err != nil || c.EncodedLimit(shape) > 1<<24 && c.values == nil {
			return
		}
		checkUntrusted(t, c, data, shape)
		input := make([]byte, product(c.itemSize, shape, MaxChunkSize))
		copy(input, data)
		if stored, err := c.Encode(nil, input, shape); err == nil && c.Lossy() == "" {
			checkDecodes(t, list, c, stored, shape, input)
			checkUntrusted(t, c, stored, shape)
		}
	})
}
