package zarr_test

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/zarrfs/zarrfs/zarr"
)

func TestRandomBoxesMatchAModel(t *testing.T) {
	_, endpoint := bucket(t)
	archive := filepath.Join(t.TempDir(), "a.zip")
	put(t, "/", archive, "PK\x05\x06"+string(make([]byte, 18))) // an empty zip file
	for _, location := range []string{t.TempDir(), archive, "s3://bucket/new"} {
		rng, whole := rand.New(rand.NewPCG(2, 2)), dims{5, 9, 7}
		s, models := open(t, location, endpoint, zarr.Writable()), map[string][]byte{}
		for i, layout := range []zarr.Layout{
			{}, {Chunks: dims{2, 4, 4}, Shards: dims{4, 8, 4}}, {Chunks: dims{3, 5, 7}, Format: 2, Codec: "blosc:lz4:5:shuffle"},
		} {
			layout.Fill = "257"
			a, err := s.CreateArray(t.Context(), fmt.Sprint("a", i), whole, ">u2", layout)
			must(t, err)
			model := bytes.Repeat([]byte{1}, int(2*volume(whole)))
			for step := range 40 {
				origin, shape := randomBox(rng, whole)
				p := noise(rng, 2*volume(shape))
				if step%2 == 0 {
					must(t, a.WriteBox(t.Context(), p, origin, shape))
					for i, at := range offsets(whole, origin, shape) {
						copy(model[2*at:], p[2*i:][:2])
					}
					continue
				}
				must(t, a.ReadBox(t.Context(), p, origin, shape))
				for i, at := range offsets(whole, origin, shape) {
					if !bytes.Equal(model[2*at:][:2], p[2*i:][:2]) {
						t.Fatalf("%s, %+v: the box %v at %v differs", location, layout, shape, origin)
					}
				}
			}
			models[a.Path()] = model
		}
		// The writer stays open: each write was durable when it returned.
		again := open(t, location, endpoint)
		for path, model := range models {
			wantAll(t, array(t, again, path), model)
		}
	}
}

func gunzip(t *testing.T, stored string) []byte {
	r, err := gzip.NewReader(strings.NewReader(stored))
	must(t, err)
	data, err := io.ReadAll(r)
	must(t, err)
	return data
}

// The expectations come from the specifications, and only the standard library decodes.
func TestAnotherDecoderReadsWhatIsWritten(t *testing.T) {
	dir, want := t.TempDir(), [][]int16{{-1, 1, -1, 3}, {2, -1, 4, -1}}
	s := open(t, dir, zarr.Writable())
	for name, layout := range map[string]zarr.Layout{"v2": {Format: 2}, "v3": {Format: 3}, "sharded": {Format: 3, Shards: dims{2, 4}}} {
		layout.Chunks, layout.Codec, layout.Fill = dims{2, 2}, "gzip", "-1"
		a, err := s.CreateArray(t.Context(), name, dims{2, 3}, "int16", layout)
		must(t, err)
		must(t, zarr.Write(t.Context(), a, []int16{1, 2, 3, 4}, dims{0, 1}, dims{2, 2}))
	}
	shard := get(t, dir, "sharded/c/0/0")
	index := []byte(shard[len(shard)-36:])
	if crc32.Checksum(index[:32], crc32.MakeTable(crc32.Castagnoli)) != binary.LittleEndian.Uint32(index[32:]) {
		t.Error("the shard's index has a wrong checksum")
	}
	for i := range want {
		inner := shard[binary.LittleEndian.Uint64(index[16*i:]):][:binary.LittleEndian.Uint64(index[16*i+8:])]
		for _, stored := range []string{get(t, dir, fmt.Sprint("v2/0.", i)), get(t, dir, fmt.Sprint("v3/c/0/", i)), inner} {
			got := make([]int16, 4)
			if must(t, errOf(binary.Decode(gunzip(t, stored), binary.LittleEndian, got))); !slices.Equal(got, want[i]) {
				t.Errorf("chunk %d holds %v, want %v", i, got, want[i])
			}
		}
	}
	for key, want := range map[string]string{"v2/.zarray": "{[2 3] <i2  -1}", "v3/zarr.json": "{[2 3]  int16 -1}"} {
		var meta struct {
			Shape    dims
			DType    string
			DataType string `json:"data_type"`
			Fill     int    `json:"fill_value"`
		}
		if must(t, json.Unmarshal([]byte(get(t, dir, key)), &meta)); fmt.Sprint(meta) != want {
			t.Errorf("%s says %v", key, meta)
		}
	}
}

func roundTrip[T zarr.Element](t *testing.T, s *zarr.Store, elementType string, values ...T) {
	t.Helper()
	origin, shape, got := dims{0}, dims{int64(len(values))}, make([]T, len(values))
	a, err := s.CreateArray(t.Context(), elementType, shape, elementType, zarr.Layout{})
	must(t, err)
	must(t, zarr.Write(t.Context(), a, values, origin, shape))
	if must(t, zarr.Read(t.Context(), a, got, origin, shape)); !slices.Equal(got, values) {
		t.Errorf("%s: read %v, want %v", elementType, got, values)
	}
}

func TestTypedSlices(t *testing.T) {
	s := open(t, t.TempDir(), zarr.Writable())
	roundTrip(t, s, "bool", true, false)
	roundTrip[int8](t, s, "int8", -1, 2)
	roundTrip[uint64](t, s, "uint64", 1<<63, 2)
	roundTrip[float32](t, s, ">f4", 1.5, -2)
	roundTrip(t, s, "complex128", 1+2i, 3i)
	roundTrip[int64](t, s, "<M8[s]", 86400, -1)

	floats := array(t, s, ">f4")
	wantKind(t, zarr.Read(t.Context(), floats, make([]int32, 2), dims{0}, dims{2}), zarr.ErrInvalid)
	wantKind(t, zarr.Write(t.Context(), floats, make([]float64, 1), dims{0}, dims{2}), zarr.ErrInvalid)
	wantKind(t, zarr.Read[float32](t.Context(), floats, nil, dims{0}, dims{2}), zarr.ErrInvalid)

	flags, got := array(t, s, "bool"), make([]bool, 2)
	must(t, flags.WriteBox(t.Context(), []byte{2, 0}, dims{0}, dims{2}))
	if must(t, zarr.Read(t.Context(), flags, got, dims{0}, dims{2})); !slices.Equal(got, []bool{true, false}) {
		t.Errorf("read %v", got)
	}
}

func TestALaterReadSeesAnotherWriter(t *testing.T) {
	_, endpoint := bucket(t)
	for _, location := range []string{t.TempDir(), "s3://bucket/a"} {
		for path, layout := range map[string]zarr.Layout{"plain": {Chunks: dims{8}, Codec: "none"}, "sharded": {Chunks: dims{4}, Shards: dims{8}}} {
			ours, model := filled(t, open(t, location, endpoint, zarr.Writable()), path, dims{16}, layout)
			theirs := array(t, open(t, location, endpoint, zarr.Writable()), path)
			for i := range int64(16) {
				model[i] = byte(100 + i)
				must(t, []*zarr.Array{ours, theirs}[i%2].WriteBox(t.Context(), model[i:i+1], dims{i}, dims{1}))
				wantAll(t, ours, model)
				wantAll(t, theirs, model)
			}
		}
	}
}
