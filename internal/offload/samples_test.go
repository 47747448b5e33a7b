package offload_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

const chunksInShard = 4

// object is a stored chunk or shard of size decoded bytes.
type object struct {
	chain  *chain.Chain
	stored []byte
	size   int64
}

// chunks cuts some version of a shard by its index, which only the CPU reads. It
// returns none if that is damaged. A plain chunk is its own one part.
func (o object) chunks(stored []byte) (parts []object) {
	shards, counts := o.chain.Sharding(), []int64{chunksInShard}
	if shards == nil {
		return []object{{o.chain, stored, o.size}}
	}
	indexSize := int(shards.IndexSize(counts))
	if len(stored) < indexSize {
		return nil
	}
	index := stored[len(stored)-indexSize:]
	if shards.IndexAtStart {
		index = stored[:indexSize]
	}
	extents, _ := shards.DecodeIndex(index, counts, int64(len(stored)))
	for _, e := range extents {
		if e != chain.Missing {
			parts = append(parts, object{shards.Inner, stored[e.Offset:][:e.Length], o.size / chunksInShard})
		}
	}
	return parts
}

// family is the objects of one way of storing.
type family struct {
	name    string
	objects []object
}

var compressors = []struct{ name, id, config string }{
	{"zstd", "zstd", `{"level":%d,"checksum":false}`},
	{"zstd+checksum", "zstd", `{"level":%d,"checksum":true}`},
	{"lz4", "lz4", `{"acceleration":%d}`},
	{"gzip", "gzip", `{"level":%d}`},
	{"zlib", "zlib", `{"level":%d}`},
	{"blosc-zstd", "blosc", `{"cname":"zstd","clevel":%d,"shuffle":"shuffle","typesize":4}`},
	{"blosc-lz4", "blosc", `{"cname":"lz4","clevel":%d,"shuffle":"shuffle","typesize":4}`},
	{"blosc-zlib", "blosc", `{"cname":"zlib","clevel":%d,"shuffle":"bitshuffle","typesize":2}`},
}

func bind(t *testing.T, specs ...chain.Spec) *chain.Chain {
	t.Helper()
	chain, err := chain.NewV3(chain.Element{Type: dtype.Type{Kind: dtype.Uint, Size: 1}, Fill: []byte{0}, Rank: 1}, specs)
	storetest.Must(t, err)
	return chain
}

// families has every compressor that the GPU takes, bare and in shards.
func families(t *testing.T) (all []family) {
	t.Helper()
	for _, c := range compressors {
		bare, sharded := family{name: c.name}, family{name: c.name + ",sharded"}
		for i, values := range samples() {
			config := fmt.Sprintf(c.config, 1+i%3*4)
			shards := fmt.Sprintf(`{"chunk_shape":[%d],"codecs":["bytes",{"name":%q,"configuration":%s}],"index_location":%q,
				"index_codecs":[{"name":"bytes","configuration":{"endian":"little"}},"crc32c"]}`,
				len(values)/chunksInShard, c.id, config, []string{"start", "end"}[i%2])
			bare.add(t, values, chain.Spec{Name: "bytes"}, chain.Spec{Name: c.id, Config: []byte(config)})
			sharded.add(t, values, chain.Spec{Name: "sharding_indexed", Config: []byte(shards)})
		}
		all = append(all, bare, sharded)
	}
	return append(all, foreign(t), smallBlocks(t))
}

func (f *family) add(t *testing.T, values []byte, specs ...chain.Spec) {
	t.Helper()
	chain, size := bind(t, specs...), int64(len(values))
	stored, err := chain.Encode(nil, values, []int64{size})
	storetest.Must(t, err)
	f.objects = append(f.objects, object{chain, stored, size})
}

func foreign(t *testing.T) family {
	t.Helper()
	f := family{name: "C-libraries"}
	paths, _ := filepath.Glob("testdata/*-*.[1-9]*")
	for _, path := range paths {
		id, _, _ := strings.Cut(filepath.Base(path), "-")
		size, err := strconv.ParseInt(filepath.Ext(path)[1:], 10, 64)
		storetest.Must(t, err)
		stored, err := os.ReadFile(path)
		storetest.Must(t, err)
		f.objects = append(f.objects, object{bind(t, chain.Spec{Name: "bytes"}, chain.Spec{Name: id}), stored, size})
	}
	if len(f.objects) == 0 {
		t.Fatal("testdata is missing")
	}
	return f
}

// smallBlocks has frames of hundreds of blocks, which share tables and distances.
func smallBlocks(t *testing.T) family {
	t.Helper()
	f, decoder := family{name: "zstd,small-blocks"}, bind(t, chain.Spec{Name: "bytes"}, chain.Spec{Name: "zstd"})
	encoder, err := zstd.NewWriter(nil, zstd.WithWindowSize(zstd.MinWindowSize), zstd.WithSingleSegment(false),
		zstd.WithEncoderCRC(false), zstd.WithEncoderLevel(zstd.SpeedBetterCompression))
	storetest.Must(t, err)
	for _, values := range samples() {
		f.objects = append(f.objects, object{decoder, encoder.EncodeAll(values, nil), int64(len(values))})
	}
	return f
}

// samples returns values of several textures. In the small ones, damage often hits a
// header or a table. The large ones take several blocks.
func samples() (all [][]byte) {
	rng := rand.New(rand.NewPCG(1, 1))
	textures := []func(i int) uint32{
		func(i int) uint32 { // a smooth field with noise
			return math.Float32bits(float32(math.Round(64*(280+25*math.Sin(float64(i)/97))+6*rng.NormFloat64()) / 64))
		},
		func(int) uint32 { return math.Float32bits(rng.Float32()) },
		func(int) uint32 { return uint32(100+rng.IntN(8))<<16 | uint32(100+rng.IntN(8)) },
		func(i int) uint32 { return uint32(i/37%5 + rng.IntN(40)/39) }, // labels
	}
	for _, size := range []int{1 << 10, 24 << 10, 288 << 10} {
		for _, texture := range textures {
			var values []byte
			for i := range size / 4 {
				values = binary.LittleEndian.AppendUint32(values, texture(i))
			}
			all = append(all, values)
		}
	}
	noise := storetest.Noise(140 << 10)
	return append(all, slices.Concat(all[4], make([]byte, 256<<10), noise, all[7], all[6]))
}

// A damage changes a copy of some stored bytes.
type damage struct {
	name  string
	apply func(rng *rand.Rand, b []byte) []byte
}

var damages = []damage{
	{"flipped", func(rng *rand.Rand, b []byte) []byte { return flip(rng, b, rng.IntN(len(b))) }},
	{"flipped-near-an-end", func(rng *rand.Rand, b []byte) []byte {
		if rng.IntN(4) == 0 {
			return flip(rng, b, len(b)-1-rng.IntN(min(len(b), 16)))
		}
		return flip(rng, b, rng.IntN(min(len(b), 128)))
	}},
	{"zeroed", func(rng *rand.Rand, b []byte) []byte {
		start, end := someBlock(rng, b)
		clear(b[start:end])
		return b
	}},
	{"repeated", func(rng *rand.Rand, b []byte) []byte {
		start, end := someBlock(rng, b)
		if rng.IntN(4) == 0 {
			return slices.Insert(b, end, bytes.Clone(b[start:end])...)
		}
		copy(b[end:], b[start:end])
		return b
	}},
	{"cut", func(rng *rand.Rand, b []byte) []byte {
		at := len(b) - 1 - rng.IntN(min(len(b), []int{16, len(b)}[rng.IntN(2)]))
		if rng.IntN(2) == 0 {
			clear(b[at:]) // a crash can leave a file its length
			return b
		}
		return b[:at]
	}},
}

func flip(rng *rand.Rand, b []byte, at int) []byte {
	b[at] ^= 1 << rng.IntN(8)
	return b
}

func someBlock(rng *rand.Rand, b []byte) (start, end int) {
	size := min([]int{4, 64, 512, 4096}[rng.IntN(4)], max(len(b)/4, 1))
	start = rng.IntN(len(b)) / size * size
	return start, min(start+size, len(b))
}
