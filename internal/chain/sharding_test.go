package chain

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func shardsOf(shape, codecs string) string {
	return `{"name":"sharding_indexed","configuration":{"chunk_shape":` + shape + `,"codecs":[` + codecs +
		`],"index_codecs":["bytes","crc32c"]}}`
}

func jsonList[T any](v []T) string { return strings.ReplaceAll(fmt.Sprint(v), " ", ",") }

func transposeOf(order []int) string {
	return `{"name":"transpose","configuration":{"order":` + jsonList(order) + `}}`
}

// indices lists every index of shape in C order.
func indices(shape []int64) [][]int64 {
	all := [][]int64{{}}
	for _, n := range shape {
		var longer [][]int64
		for _, prefix := range all {
			for i := range n {
				longer = append(longer, append(slices.Clone(prefix), i))
			}
		}
		all = longer
	}
	return all
}

// pick returns the elements of a C-order array at locate(index), for each index of box.
func pick(data []byte, shape, box []int64, locate func(index []int64) []int64) (out []byte) {
	size := int64(len(data)) / product(1, shape, MaxValues)
	for _, index := range indices(box) {
		var at int64
		for k, i := range locate(index) {
			at = at*shape[k] + i
		}
		out = append(out, data[at*size:][:size]...)
	}
	return out
}

func randomBytes(r *rand.Rand, n int64) []byte {
	data := make([]byte, n)
	for i := range data {
		data[i] = byte(r.Uint32())
	}
	return data
}

func TestTransposeAgainstNaive(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for range 200 {
		shape, size := make([]int64, r.IntN(5)), []int64{1, 2, 3, 4, 8, 16}[r.IntN(6)]
		for i := range shape {
			shape[i] = 1 + r.Int64N([]int64{1: 9, 2: 80, 3: 12, 4: 5}[len(shape)])
		}
		order, data := r.Perm(len(shape)), randomBytes(r, product(size, shape, MaxChunkSize))
		storedShape := make([]int64, len(shape))
		for i, axis := range order {
			storedShape[i] = shape[axis]
		}
		v := vector{DType: fmt.Sprint("|V", size), Shape: shape, Exact: true, Input: data, Decoded: data}
		v.Codecs = []byte("[" + transposeOf(order) + `,"bytes"]`)
		v.chain, v.Stored = chainOf(v.DType, len(shape), string(v.Codecs)), pick(data, shape, storedShape, func(stored []int64) []int64 {
			index := make([]int64, len(shape))
			for i, axis := range order {
				index[axis] = stored[i]
			}
			return index
		})
		checkVector(t, v)
	}
}

// checkRanges reads a shard chunk by chunk, and assembles it again.
func checkRanges(t *testing.T, v vector) {
	t.Helper()
	s, counts := v.chain.Sharding(), make([]int64, len(v.Shape))
	for k := range counts {
		counts[k] = v.Shape[k] / s.ChunkShape[k]
	}
	index := v.Stored[int64(len(v.Stored))-s.IndexSize(counts):]
	if s.IndexAtStart {
		index = v.Stored[:len(index)]
	}
	extents := must(s.DecodeIndex(index, counts, int64(len(v.Stored))))
	chunks := make([][]byte, len(extents))
	for _, coords := range indices(counts) {
		want := pick(v.Decoded, v.Shape, s.ChunkShape, func(index []int64) []int64 {
			for k := range index {
				index[k] += coords[k] * s.ChunkShape[k]
			}
			return index
		})
		if slot := s.Slot(coords, counts); extents[slot] != Missing {
			checkDecodes(t, v, s.Inner, v.Stored[extents[slot].Offset:][:extents[slot].Length], s.ChunkShape, want)
			chunks[slot] = must(s.Inner.Encode(nil, want, s.ChunkShape))
		}
	}
	checkDecodes(t, v, v.chain, slices.Concat(must(s.Assemble(chunks, counts))...), v.Shape, v.Decoded)
}

func TestShardVectorsInRanges(t *testing.T) {
	var ranged, whole int
	for _, v := range vectors(t) {
		switch s := v.chain.Sharding(); {
		case s == nil || v.Values != nil:
		case s.Inner == nil:
			whole++
		default:
			ranged++
			checkRanges(t, v)
		}
	}
	if ranged != 5 || whole != 2 {
		t.Errorf("%d shards can be read in ranges and %d cannot", ranged, whole)
	}
}

func TestRandomShardsInRanges(t *testing.T) {
	r := rand.New(rand.NewPCG(2, 2))
	for range 100 {
		rank := r.IntN(4)
		shape, chunk := make([]int64, rank), make([]int64, rank)
		for k := range shape {
			chunk[k] = 1 + r.Int64N(3)
			shape[k] = chunk[k] * (1 + r.Int64N(3))
		}
		first, second := r.Perm(rank), r.Perm(rank)
		inner := shardsOf(jsonList(permuted(permuted(chunk, first), second)), transposeOf(r.Perm(rank))+`,"bytes","zstd"`)
		v := vector{Shape: shape, Codecs: []byte("[" + transposeOf(first) + "," + transposeOf(second) + "," + inner + "]")}
		v.chain, v.Decoded = chainOf("<u2", rank, string(v.Codecs)), randomBytes(r, product(2, shape, MaxChunkSize))
		clear(v.Decoded[:r.IntN(len(v.Decoded))])
		v.Stored = must(v.chain.Encode(nil, v.Decoded, shape))
		if got := v.chain.Sharding().ChunkShape; !slices.Equal(got, chunk) {
			t.Fatalf("%v: ChunkShape is %v, want %v", v, got, chunk)
		}
		checkRanges(t, v)
	}
}

func TestChunksOfFillAreLeftOut(t *testing.T) {
	c := must(bind(element("<u2", 1, []byte("258")), false, "["+shardsOf("[2]", `"bytes"`)+"]"))
	if stored := must(c.Encode(nil, []byte{2, 1, 2, 1, 2, 1, 2, 2}, []int64{4})); len(stored) != 4+2*entrySize+sumSize {
		t.Errorf("the shard is %x", stored)
	}
}

func TestMissingChunkBehindCastValue(t *testing.T) {
	list := `[{"name":"cast_value","configuration":{"data_type":"uint8","scalar_map":{"encode":[["NaN",9]],"decode":[[9,"NaN"]]}}},` +
		shardsOf("[1]", `"bytes"`) + "]"
	e := element("<f4", 1, []byte(`"NaN"`))
	c := must(bind(e, false, list))
	checkDecodes(t, list, c, must(c.Sharding().Assemble([][]byte{nil}, []int64{1}))[0], []int64{1}, e.Fill)
}

func TestBadIndexes(t *testing.T) {
	const none = 1<<64 - 1
	list := "[" + strings.Replace(shardsOf("[1]", `"bytes"`), `,"crc32c"`, "", 1) + "]"
	s, one := chainOf("|u1", 1, list).Sharding(), []int64{1}
	for _, entry := range [][2]uint64{{0, 85}, {85, 0}, {none, 1}, {1, none}, {1 << 63, 1 << 63}} {
		_, err := s.DecodeIndex(must(binary.Append(nil, binary.LittleEndian, entry)), one, 100)
		checkError(t, entry, err, "lies outside")
	}
	_, err := s.DecodeIndex(make([]byte, 15), one, 15)
	checkError(t, "short", err, "has 15 bytes where 16 were expected")
	_, err = s.DecodeIndex(nil, []int64{1 << 62}, 100)
	checkError(t, "huge", err, "over the limit")
	_, err = chainOf("|u1", 1, "["+shardsOf("[1]", `"bytes"`)+"]").Sharding().DecodeIndex(bytes.Repeat([]byte{1}, 20), one, 100)
	checkError(t, "damaged", err, "crc32c: checksum")
}
