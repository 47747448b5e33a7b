package metadata

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/grid"
)

func create(t *testing.T, template Template, typeName string, fortran bool, shape ...int64) (string, error) {
	t.Helper()
	typ, err := dtype.Parse(typeName)
	if err != nil {
		t.Fatal(err)
	}
	doc, err := template.NewArray(shape, typ, fortran)
	if err != nil {
		return "", err
	}
	members, err := newParser(doc.Text).document("")
	return string(strict(members)), err
}

// tests/test_formats.py checks that other implementations read these.
func TestNewDocuments(t *testing.T) {
	for _, c := range []struct {
		template Template
		typ      string
		fortran  bool
		want     string
	}{
		{Template{}, "<f4", false, `"fill_value":0.0,"codecs":[` + bytesCodec + `,{"name":"zstd","configuration":{"level":3,"checksum":true}}]`},
		{Template{Codec: "none"}, ">i2", true, `[{"name":"transpose","configuration":{"order":[1,0]}},{"name":"bytes","configuration":{"endian":"big"}}]`},
		{Template{Codec: "blosc:bitshuffle:9:zstd"}, "<f8", false, `"cname":"zstd","clevel":9,"blocksize":0,"shuffle":"bitshuffle","typesize":8`},
		{Template{Codec: "lz4", Fill: "nan"}, "<f2", false, `"fill_value":"NaN","codecs":[` + bytesCodec + `,{"name":"numcodecs.lz4"`},
		{Template{Shards: []int64{4, 4}, Chunks: []int64{2, 1}}, "|u1", false, `"sharding_indexed","configuration":{"chunk_shape":[2,1]`},
		{Template{Format: 2, Fill: "-2"}, ">i2", true, `"dtype":">i2","order":"F","fill_value":-2,"filters":null,"compressor":{"id":"zstd","level":3}`},
		{Template{Format: 2, Codec: "blosc"}, "<U2", false, `"fill_value":"","filters":null,"compressor":{"id":"blosc","cname":"lz4","clevel":5,"blocksize":0,"shuffle":1}`},
	} {
		text, err := create(t, c.template, c.typ, c.fortran, 5, 7)
		if err != nil || !strings.Contains(text, c.want) {
			t.Fatalf("got %s, %v\nwant %s", text, err, c.want)
		}
		if err := array(t, text).Codec.ReadOnly(); err != nil {
			t.Error(err)
		}
	}
}

func TestRefusedTemplates(t *testing.T) {
	for cause, template := range map[string]Template{
		"2 or 3":        {Format: 4},
		"shards need":   {Format: 2, Shards: []int64{2, 2}},
		"positive":      {Chunks: []int64{0, 1}},
		"do not divide": {Chunks: []int64{2, 3}, Shards: []int64{4, 4}},
		"do not suit":   {Chunks: []int64{2}},
		"unknown codec": {Codec: "zip"},
		"from 1 to 22":  {Codec: "zstd:23"},
		"no options":    {Codec: "none:1"},
		"snappy":        {Codec: "blosc:snappy"},
		"not a number":  {Fill: "many"},
		"format 3":      {Format: 2, Fill: "0x7fc00001"},
	} {
		if _, err := create(t, template, "<f4", false, 5, 7); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%+v: got %v, want %q", template, err, cause)
		}
	}
}

func TestDefaultChunksAreRangesOfTheFile(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for range 500 {
		shape := make([]int64, random.IntN(5))
		for i := range shape {
			shape[i] = random.Int64N(2 << random.IntN(13))
		}
		fortran := random.IntN(2) == 0
		text, err := create(t, Template{}, "<f4", fortran, shape...)
		if err != nil {
			t.Fatal(err)
		}
		a := array(t, text)
		chunk := slices.Clone(a.Chunks.Largest())
		if size := 4 * grid.Volume(chunk); size > chunkTarget || size < min(a.Size(), chunkTarget/4) {
			t.Fatalf("shape %v has chunks of %v", shape, chunk)
		}
		if fortran {
			slices.Reverse(shape)
			slices.Reverse(chunk)
		}
		// After the first axis that is not a single step, all are whole.
		for i := slices.IndexFunc(chunk, func(n int64) bool { return n > 1 }) + 1; i > 0 && i < len(shape); i++ {
			if chunk[i] != max(shape[i], 1) {
				t.Fatalf("shape %v has chunks of %v", shape, chunk)
			}
		}
	}
}

func TestDefaultChunksDivideShards(t *testing.T) {
	text, err := create(t, Template{Shards: []int64{7000, 1000}}, "<f4", false, 10000, 10000)
	if got := array(t, text).Chunks.Largest(); err != nil || !slices.Equal(got, []int64{500, 1000}) {
		t.Errorf("got %v, %v", got, err)
	}
}
