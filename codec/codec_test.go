package codec_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/zarrfs/zarrfs/codec"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var shape = []int64{8, 12}

// sample is numpy's (arange(96) * 37 % 101 // 4 * 3).astype("<i2").
func sample() (chunk []byte) {
	for i := range 96 {
		chunk = binary.LittleEndian.AppendUint16(chunk, uint16(i*37%101/4*3))
	}
	return chunk
}

// Each line of the file has what numcodecs 0.16.5 made of the sample.
func TestVectorsFromNumcodecs(t *testing.T) {
	text, err := os.ReadFile("testdata/numcodecs.jsonl")
	must(t, err)
	rng := rand.New(rand.NewPCG(1, 1))
	for line := range bytes.Lines(text) {
		var v struct {
			Codecs json.RawMessage
			Stored []byte
		}
		must(t, json.Unmarshal(line, &v))
		chain, err := codec.Parse(v.Codecs, "<i2", shape)
		must(t, err)
		ours, err := chain.Encode([]byte("head"), sample())
		must(t, err)
		for _, stored := range [][]byte{v.Stored, ours[4:]} {
			if got, err := chain.Decode(slices.Clone(ours[:4]), stored); err != nil || string(got) != "head"+string(sample()) {
				t.Errorf("%s gives %v, %v", v.Codecs, got, err)
			}
		}
		if _, err := chain.Decode(nil, v.Stored[:len(v.Stored)/2]); err == nil {
			t.Errorf("%s accepts half a chunk", v.Codecs)
		}
		for range 20 {
			damaged := slices.Clone(v.Stored)
			damaged[rng.IntN(len(damaged))] ^= 1 << rng.IntN(8)
			if got, err := chain.Decode(nil, damaged); err == nil && len(got) != len(sample()) {
				t.Errorf("%s makes %d bytes of damage", v.Codecs, len(got))
			}
		}
	}
}

func TestStoredOrder(t *testing.T) {
	for _, c := range []struct{ codecs, elementType, stored string }{
		{`[]`, "<i2", "AaBbCcDd"},
		{`[]`, ">i2", "aAbBcCdD"},
		{`["bytes"]`, ">i2", "AaBbCcDd"},
		{`[{"name": "bytes", "configuration": {"endian": "big"}}]`, "int16", "aAbBcCdD"},
		{`[{"name": "transpose", "configuration": {"order": [1, 0]}}, "bytes"]`, "int16", "AaCcBbDd"},
	} {
		chain, err := codec.Parse([]byte(c.codecs), c.elementType, []int64{2, 2})
		must(t, err)
		stored, err := chain.Encode(nil, []byte("AaBbCcDd"))
		must(t, err)
		if back, err := chain.Decode(nil, stored); string(stored) != c.stored || string(back) != "AaBbCcDd" {
			t.Errorf("%v: stored %q, read %q, %v", c, stored, back, err)
		}
	}
}

func sharded(inner, codecs string) string {
	return fmt.Sprintf(`[{"name": "sharding_indexed", "configuration": {"chunk_shape": %s, "codecs": %s, "index_codecs": ["bytes", "crc32c"]}}]`, inner, codecs)
}

func TestWrongArgumentsAreErrors(t *testing.T) {
	for _, codecs := range []string{
		``, `null`, `{}`, `[null]`, `[1]`, `["nothing"]`, `["zstd"]`, `["zstd", "bytes"]`, `["bytes", {"id": "zlib"}]`, `[{"id": "pickle"}]`,
		`[{"name": "transpose", "configuration": {"order": [0]}}, "bytes"]`, sharded("[5, 5]", `["bytes"]`), sharded("[4]", `["bytes"]`),
	} {
		if _, err := codec.Parse([]byte(codecs), "int16", shape); err == nil {
			t.Errorf("parsed %s", codecs)
		}
	}
	for _, wrong := range [][]int64{{0}, {-1, -1}, {math.MaxInt64, 2}, {1 << 40}} {
		if _, err := codec.Parse([]byte(`[]`), "int16", wrong); err == nil {
			t.Errorf("accepted the shape %v", wrong)
		}
	}
	for _, wrong := range []string{"", "x", "string", "|O"} {
		if _, err := codec.Parse([]byte(`[]`), wrong, shape); err == nil {
			t.Errorf("accepted the type %q", wrong)
		}
	}
	scalar, err := codec.Parse([]byte(`[]`), "int16", nil)
	must(t, err)
	for n := range 4 {
		_, encodeErr := scalar.Encode(nil, make([]byte, n))
		if _, err := scalar.Decode(nil, make([]byte, n)); (err == nil) != (n == 2) || (encodeErr == nil) != (n == 2) {
			t.Errorf("%d bytes: %v, %v", n, err, encodeErr)
		}
	}
}
