package metadata

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/grid"
)

const bytesCodec = `{"name":"bytes","configuration":{"endian":"little"}}`

// v2 and v3 return a plain array's document, in which members replace the usual ones.
func v2(members string) string {
	return `{"zarr_format":2,"shape":[5,7],"chunks":[2,3],"dtype":"<i2","order":"C","fill_value":0,` +
		`"filters":null,"compressor":null` + strings.TrimSuffix(","+members, ",") + "}"
}

func v3(members string) string {
	return `{"zarr_format":3,"node_type":"array","shape":[5,7],"data_type":"int16",` + regular("[2,3]") +
		`,"chunk_key_encoding":"default","fill_value":0,"codecs":[` + bytesCodec + "]" + strings.TrimSuffix(","+members, ",") + "}"
}

func regular(chunk string) string {
	return `"chunk_grid":{"name":"regular","configuration":{"chunk_shape":` + chunk + `}}`
}

func rectilinear(axes string) string {
	return `"chunk_grid":{"name":"rectilinear","configuration":{"kind":"inline","chunk_shapes":` + axes + `}}`
}

func sharding(inner, codecs string) string {
	return `{"name":"sharding_indexed","configuration":{"chunk_shape":` + inner + `,"codecs":[` + codecs +
		`],"index_codecs":[` + bytesCodec + `]}}`
}

func sharded(inner string) string { return `"codecs":[` + sharding(inner, bytesCodec) + "]" }

func parse(text string) Metadata {
	if strings.HasPrefix(text, `{"zarr_format":2`) {
		return ParseArrayV2([]byte(text), nil)
	}
	return ParseV3([]byte(text))
}

func array(t *testing.T, text string) *Array {
	t.Helper()
	m := parse(text)
	if m.Err != nil {
		t.Fatalf("%s: %v", text, m.Err)
	}
	return m.Array
}

// lastKeys maps documents to the key of their last object.
var lastKeys = map[string]string{
	v2(``):                                        "2.2",
	v2(`"dimension_separator":"/"`):               "2/2",
	v2(`"dimension_separator":null,"x":1`):        "2.2",
	v2(`"shape":[],"chunks":[]`):                  "0",
	v2(`"shape":[5.0,1e+02],"filters":[]`):        "2.33",
	v2(`"shape":[9007199254740993],"chunks":[1]`): "9007199254740992",
	v3(``):                                   "c/2/2",
	v3(`"shape":[],` + regular("[]")):        "c",
	v3(`"chunk_key_encoding":{"name":"v2"}`): "2.2",
	v3(`"shape":[],"chunk_key_encoding":"v2",` + regular("[]")):                     "0",
	v3(`"chunk_key_encoding":{"name":"default","configuration":{"separator":"."}}`): "c.2.2",
	v3(`"x":{"must_understand":false},"storage_transformers":[],"attributes":[]`):   "c/2/2",
	v3(`"codecs":[` + bytesCodec + `,{"name":"x","must_understand":false}]`):        "c/2/2",
	v3(rectilinear(`[[[1,3],3,9],7]`)):                                              "c/3/0",
}

func TestKeys(t *testing.T) {
	for text, want := range lastKeys {
		if a := array(t, text); a.Key(a.Objects.Len()-1) != want {
			t.Errorf("%s: got %q, want %q", text, a.Key(a.Objects.Len()-1), want)
		}
	}
}

func TestOnlyAnUndeclaredSeparatorIsInDoubt(t *testing.T) {
	if !array(t, v2("")).KeysMayBeNested() {
		t.Error("no doubt")
	}
	for _, text := range []string{v3(""), v2(`"dimension_separator":"."`), v2(`"shape":[4],"chunks":[2]`)} {
		if array(t, text).KeysMayBeNested() {
			t.Errorf("%s is in doubt", text)
		}
	}
}

var refusals = map[string]string{
	v2(`"shape":[5]`):                                      "dimensions",
	v2(`"shape":[5,-1]`):                                   "-1",
	v2(`"shape":[5,"7"]`):                                  `"7"`,
	v2(`"shape":[5,1.5]`):                                  "1.5",
	v2(`"chunks":[0,3]`):                                   "chunk size 0",
	v2(`"shape":[4294967296,4294967296]`):                  "2^60",
	v2(`"shape":[1073741824,1073741824]`):                  "2^60",
	v2(`"chunks":[1048576,1048576]`):                       "2 GiB",
	v2(`"order":null`):                                     "order",
	v2(`"dimension_separator":"../"`):                      "separator",
	v2(`"fill_value":40000`):                               "out of range",
	v2(`"compressor":{"id":"nvcomp_lz4"}`):                 "nvcomp_lz4",
	v2(`"compressor":"zlib"`):                              "no id",
	v2(`"filters":{"id":"zlib"}`):                          "not a list",
	v2(`"zarr_format":1`):                                  "zarr_format is 1",
	v2(`"dtype":"|O","filters":[{"id":"pickle"}]`):         "pickle",
	v2(`"shape":[` + strings.Repeat("1,", MaxRank) + `1]`): "limit of 32",
	v3(`"surprise":{}`):                                    "surprise",
	v3(`"storage_transformers":[{"name":"t"}]`):            "transformer",
	v3(`"codecs":[` + bytesCodec + `,"\u001b[2J"]`):        `\x1b`,
	v3(`"codecs":[` + bytesCodec + `,{"name":"zstd","must_understand":false,"configuration":{}},7]`): "no name",
	v3(`"chunk_grid":{"name":"hex","must_understand":false}`):                                        "hex",
	v3(`"chunk_key_encoding":{"name":"hash","must_understand":false}`):                               "hash",
	v3(`"data_type":"float128"`):                          "float128",
	v3(`"node_type":"Array"`):                             "node_type",
	v3(`"attributes":7`):                                  "attributes",
	v3(rectilinear(`[[1,1],7]`)):                          "cover 2 of 5",
	v3(rectilinear(`[[[1,2,3]],7]`)):                      "pair",
	v3(sharded("[2,2]")):                                  "divide",
	v3(rectilinear(`[[2,3],7]`) + "," + sharded("[2,7]")): "divide",
	v3(regular("[65536,65536]") + "," + sharded("[1,1]")): "limit",
	`{"zarr_format":3,"node_type":"array"}`:               "shape is missing",
	`{"zarr_format":3,"node_type":"group","x":1}`:         `"x"`,
}

func TestRefusals(t *testing.T) {
	for text, cause := range refusals {
		m := parse(text)
		if m.Array != nil || m.Err == nil || !strings.Contains(m.Summary.Error, cause) {
			t.Errorf("%s: got %v, want %q", text, m.Err, cause)
		}
	}
}

func TestHugeFieldsAreRefusedUnread(t *testing.T) {
	huge := `:["` + strings.Repeat("x", MaxFieldSize) + `"]`
	for _, text := range []string{v2(`"dtype"` + huge), v2(`"filters"` + huge), v3(`"fill_value"` + huge), v3(`"codecs"` + huge)} {
		if err := parse(text).Err; err == nil || !strings.Contains(err.Error(), "limit of 2 MiB") {
			t.Errorf("got %v", err)
		}
	}
}

func TestBrokenAttributesFailTheArray(t *testing.T) {
	m := ParseArrayV2([]byte(v2("")), []byte(`{"scale_factor": 0.`))
	if m.Array != nil || !strings.HasPrefix(m.Summary.Error, ".zattrs: ") || !slices.Equal(m.Summary.Shape, []int64{5, 7}) {
		t.Errorf("got %+v", m)
	}
}

func TestSummary(t *testing.T) {
	nested := `"codecs":[` + sharding("[2,3]", sharding("[1,3]", bytesCodec)) + "]"
	for _, c := range []struct {
		m    Metadata
		want string
	}{
		{
			ParseArrayV2([]byte(v2(`"dtype":">f4","fill_value":NaN`)), []byte(`{"_ARRAY_DIMENSIONS":["y","x"],"n":NaN}`)),
			`"dtype":"<f4","chunks":[2,3],"shards":null,"dimension_names":["y","x"],"fill_value":"NaN",` +
				`"attributes":{"_ARRAY_DIMENSIONS":["y","x"],"n":"NaN"},"zarr_format":2`,
		},
		{parse(v2(`"fill_value":null,"shape":[],"chunks":[]`)), `"shape":[],"dtype":"<i2","chunks":[],"shards":null,"dimension_names":null,"fill_value":null,"attributes":{}`},
		{parse(v2(`"dtype":[["a",">u2",[2]]]`)), `"dtype":[["a","<u2",[2]]]`},
		{parse(v3(regular("[4,6]") + "," + nested + `,"dimension_names":[null,"x"]`)), `"chunks":[1,3],"shards":[4,6],"dimension_names":[null,"x"]`},
		{parse(v3(rectilinear(`[[[1,5]],7]`) + `,"data_type":"bfloat16"`)), `"dtype":"bfloat16","chunks":[[[1,5]],7]`},
		{
			parse(v3(`"codecs":["pcodec"],"fill_value":3,"attributes":{"a":1}`)),
			`{"shape":[5,7],"dtype":"<i2","chunks":[2,3],"shards":null,"dimension_names":null,"fill_value":3,` +
				`"attributes":{"a":1},"zarr_format":3,"codecs":["pcodec"],"error":"zarr.json: unsupported codec \"pcodec\""}`,
		},
	} {
		if got := string(strict(c.m.Summary)); !strings.Contains(got, c.want) {
			t.Errorf("got  %s\nwant %s", got, c.want)
		}
	}
}

func TestTheCodecSaysWhatAnObjectIs(t *testing.T) {
	for members, want := range map[string]dtype.Kind{
		`"dtype":"|O","filters":[{"id":"vlen-utf8"}]`:   dtype.Text,
		`"dtype":"<U0","filters":[{"id":"vlen-utf8"}]`:  dtype.Text,
		`"dtype":"|O","compressor":{"id":"vlen-bytes"}`: dtype.Blob,
		`"dtype":"|O","filters":[{"id":"json2"}]`:       dtype.JSON,
	} {
		if got := array(t, v2(members)).Type.Kind; got != want {
			t.Errorf("%s: got kind %d", members, got)
		}
	}
}

func TestShuffleWithNoElementSize(t *testing.T) {
	zarray := []byte(v2(`"shape":[3],"chunks":[3],"filters":[{"id":"shuffle","elementsize":0}]`))
	for attributes, want := range map[string]string{`{}`: "abcABC", `{"_ARRAY_DIMENSIONS":["x"],"_nczarr_array":{}}`: "aAbBcC"} {
		got := make([]byte, 6)
		err := ParseArrayV2(zarray, []byte(attributes)).Array.Codec.Decode(got, []byte("abcABC"), []int64{3})
		if err != nil || string(got) != want {
			t.Errorf("%s: got %s, %v", attributes, got, err)
		}
	}
	if m := ParseArrayV2(zarray, []byte(`{"_ARRAY_DIMENSIONS":["x"]}`)); !strings.Contains(m.Summary.Error, "ambiguous") {
		t.Errorf("got %v", m.Err)
	}
}

func TestAWrappedShardIsOneChunk(t *testing.T) {
	a := array(t, v3(`"codecs":[`+sharding("[1,1]", bytesCodec)+`,"crc32c"]`))
	if a.Sharding != nil || !slices.Equal(a.Chunks.Largest(), []int64{2, 3}) {
		t.Errorf("got chunks of %v", a.Chunks.Largest())
	}
}

// The model visits every slot of every shard, in C order.
func TestLocate(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 200 {
		var shape, inner []int64
		var axes [][]int64
		for range 1 + random.IntN(3) {
			length, size := 1+random.Int64N(12), 1+random.Int64N(3)
			var sizes []int64
			for covered := int64(0); covered < length; covered += sizes[len(sizes)-1] {
				sizes = append(sizes, size*(1+random.Int64N(3)))
			}
			shape, inner, axes = append(shape, length), append(inner, size), append(axes, sizes)
		}
		a := array(t, v3(fmt.Sprintf(`"shape":%s,%s,%s`, strict(shape), rectilinear(string(strict(axes))), sharded(string(strict(inner))))))
		var seen int64
		for object := range a.Objects.Len() {
			box := a.Objects.Bounds(object)
			slots, _ := grid.Regular(box.Shape, inner)
			if !slices.Equal(a.ShardCounts(object), slots.Counts()) {
				t.Fatalf("shards %v of %v: got counts %v", axes, inner, a.ShardCounts(object))
			}
			for slot := range slots.Len() {
				coords, inside := slots.Coords(slot), true
				for i := range coords {
					coords[i] += box.Origin[i] / inner[i]
					inside = inside && coords[i] < a.Chunks.Counts()[i]
				}
				if !inside {
					continue
				}
				seen++
				if o, s := a.Locate(a.Chunks.Index(coords)); o != object || int64(s) != slot {
					t.Fatalf("shards %v of %v: chunk %v is at %d, %d; want %d, %d", axes, inner, coords, o, s, object, slot)
				}
			}
		}
		if seen != a.Chunks.Len() {
			t.Fatalf("the shards hold %d of %d chunks", seen, a.Chunks.Len())
		}
	}
}

func TestSameLayout(t *testing.T) {
	zlib := `"compressor":{"id":"zlib","level":1}`
	for _, c := range []struct {
		a, b string
		same bool
	}{
		{v2(zlib), v2(`"shape":[9,9],"dimension_separator":".","filters":[],"compressor":{"level":1,"id":"zlib"}`), true},
		{v3(`"codecs":[` + bytesCodec + `,"crc32c"]`), v3(`"attributes":{"a":1},"codecs":[` + bytesCodec + `,{"name":"crc32c"}]`), true},
		{v2(""), v2(zlib), false},
		{v2(""), v2(`"dtype":">i2"`), false},
		{v2(""), v2(`"dtype":"<u2"`), false},
		{v2(""), v2(`"order":"F"`), false},
		{v2(""), v2(`"fill_value":1`), false},
		{v2(""), v2(`"fill_value":null`), false},
		{v2(""), v2(`"chunks":[3,2]`), false},
		{v2(""), v2(`"dimension_separator":"/"`), false},
		{v3(""), v3(`"chunk_key_encoding":"v2"`), false},
		{v3(sharded("[1,1]")), v3(sharded("[2,1]")), false},
	} {
		if array(t, c.a).SameLayout(array(t, c.b)) != c.same {
			t.Errorf("%s and %s: want %v", c.a, c.b, c.same)
		}
	}
}

func FuzzMetadata(f *testing.F) {
	for _, texts := range []map[string]string{lastKeys, refusals} {
		for text := range texts {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		m := parse(text)
		if _, err := json.Marshal(m.Summary); err != nil {
			t.Fatal(err)
		}
		a := m.Array
		if (a != nil) != (m.IsArray && m.Err == nil) {
			t.Fatalf("got %v and %v", a, m.Err)
		}
		if a == nil || a.Chunks.Len() == 0 {
			return
		}
		object, slot := a.Locate(a.Chunks.Len() - 1)
		if object != a.Objects.Len()-1 || int64(slot) >= grid.Volume(a.ShardCounts(object)) || a.Size() < 0 ||
			strings.Contains(a.Key(object), "..") || !a.SameLayout(a) {
			t.Errorf("the last chunk is in slot %d of %q", slot, a.Key(object))
		}
	})
}
