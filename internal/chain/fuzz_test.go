package chain

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/zarrfs/zarrfs/internal/dtype"
)

// checkUntrusted requires that no input panics, writes out of bounds or makes a Plan disagree with Decode.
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

func TestMutatedVectors(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for _, v := range vectors(t) {
		for range 30 {
			damaged := bytes.Clone(v.Stored)
			for range 1 + r.IntN(3) { // headers lie at the start, and indexes at the end
				at := r.IntN(min(len(damaged), 1<<r.IntN(12)))
				if r.IntN(4) == 0 {
					at = len(damaged) - 1 - at
				}
				damaged[at] = []byte{0, 0xff, damaged[at] + 1, byte(r.Uint32())}[r.IntN(4)]
			}
			checkUntrusted(t, v.chain, damaged, v.Shape)
		}
	}
}

func TestRandomRoundTrips(t *testing.T) {
	r := rand.New(rand.NewPCG(2, 2))
	cnames := slices.Sorted(maps.Keys(bloscCompressors))
	others := append([]string{`[{"id":"lzma","format":3,"filters":[{"id":33,"dict_size":4096}]}]`}, compressorLists...)
	for i := range 480 {
		list := fmt.Sprintf(`[{"id":"blosc","cname":%q,"clevel":%d,"shuffle":%d,"blocksize":%d}]`,
			cnames[r.IntN(len(cnames))], r.IntN(10), r.IntN(4)-1, r.IntN(2)*r.IntN(3000))
		if i%2 == 0 {
			list = others[i/2%len(others)]
		}
		size := []int64{1, 2, 3, 4, 8, 16, 17, 200, 256}[r.IntN(9)]
		v := vector{DType: fmt.Sprint("|V", size), Shape: []int64{1 + r.Int64N(1<<r.IntN(19))/size}, Filters: []byte(list)}
		v.chain, v.Input = chainOf(v.DType, 1, list), randomBytes(r, size*v.Shape[0])
		clear(v.Input[:r.IntN(2)*r.IntN(len(v.Input))])
		var err error
		if v.Stored, err = v.chain.Encode(nil, v.Input, v.Shape); err != nil {
			t.Fatalf("%v: %v", v, err)
		}
		checkDecodes(t, v, v.chain, v.Stored, v.Shape, v.Input)
		checkUntrusted(t, v.chain, v.Stored, v.Shape)
		if _, ok := v.chain.Plan(v.Stored, v.Shape); ok != v.chain.Plannable() {
			t.Errorf("%v: Plan says %v, against Plannable", v, ok)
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
