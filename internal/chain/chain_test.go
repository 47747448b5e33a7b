package chain

import (
	"bytes"
	"encoding/binary"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
)

func checkError(t *testing.T, what any, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%v: got error %v, want one with %q", what, err, want)
	}
}

var refusals = []struct{ dtype, list, want string }{
	{"<f4", `[{"id":"nvcomp_LZ4"}]`, `unsupported codec "nvcomp_LZ4"`},
	{"<f4", `[{"id":"cupy_cpu_compressor","compressor_config":{"id":"pcodec"}}]`, `unsupported codec "pcodec"`},
	{"<f4", `[{"name":"reshape","configuration":{"shape":[-1]}},"bytes"]`, `unsupported codec "reshape"`},
	{"<f4", `[{"name":"reshape","configuration":{"shape":[[1],[0]]}},"jpegxl"]`, "invalid shape"},
	{"<f4", `[{"name":"zfp","configuration":{"mode":"fixed_rate"}}]`, "rate is missing"},
	{"<u2", `[{"id":"zfpy"}]`, "not supported for type <u2"},
	{"<c8", `[{"id":"imagecodecs_png"}]`, "not supported for type <c8"},
	{"<f4", `[{"id":"transpose"}]`, `unsupported codec "transpose"`},
	{"|b1", `["packbits"]`, `unsupported codec "packbits"`},
	{"<f4", `["bytes","\u001b[2J"]`, `unsupported codec "\x1b[2J"`},
	{"|O", `[{"id":"pickle"}]`, `"pickle" is refused`},
	{"|O", `[{"id":"zstd"}]`, "need a codec such as vlen-utf8"},
	{"|O", `[{"name":"categorize","configuration":{"labels":[]}},"bytes"]`, "not supported for type |O"},
	{"|O", `["bytes"]`, "need a codec such as vlen-utf8"},
	{"<f4", `["vlen-utf8"]`, "not supported for type <f4"},
	{"<f4", `[]`, "exactly one array-to-bytes"},
	{"<f4", `["zstd","bytes"]`, `"zstd" is out of place`},
	{"<f4", `["bytes","bytes"]`, `"bytes" is out of place`},
	{"<f4", `["bytes"` + strings.Repeat(`,"crc32c"`, maxCodecs) + `]`, "more than 64 codecs"},
	{"<f4", `[{"name":"bytes","configuration":{"endian":"middle"}}]`, "invalid endian"},
	{"<f4", `[{"name":"transpose","configuration":{"order":[0,0]}},"bytes"]`, "not a permutation of 2 axes"},
	{"<f4", `[{"name":"numcodecs.delta","configuration":{"dtype":"<f8"}},"bytes"]`, "is for type <f8, but is given <f4"},
	{"<f4", `[{"id":"crc32","location":"middle"}]`, "invalid location"},
	{"<f4", `[{"id":"fixedscaleoffset","offset":1}]`, "scale is missing"},
	{"<f4", `[{"id":"lzma","format":3,"filters":[{"id":4},{"id":33}]}]`, "unsupported filter 4"},
	{"<f4", `[{"name":"cast_value","configuration":{"data_type":"int8","rounding":"up"}},"bytes"]`, "unknown rounding"},
	{"<f4", "[" + shardsOf("[0,1]", `"bytes"`) + "]", "not positive"},
	{"<f4", "[" + shardsOf("[1]", `"bytes"`) + "]", "does not have 2 axes"},
	{"<f4", "[" + shardsOf("[4,4]", shardsOf("[3,2]", `"bytes"`)) + "]", "does not divide"},
	{"<f4", "[" + shardsOf("[4294967296,4294967296]", `"bytes"`) + "]", "over the limit"},
	{"<f4", "[" + strings.Replace(shardsOf("[1,1]", `"bytes"`), "crc32c", "gzip", 1) + "]", "fixed size"},
}

func TestRefusedMetadata(t *testing.T) {
	for _, c := range refusals {
		_, err := bind(element(c.dtype, 2, nil), false, c.list)
		checkError(t, c.list, err, c.want)
	}
}

func TestLooseMetadata(t *testing.T) {
	data, shape := halfNoise(64), []int64{8, 8}
	for loose, strict := range map[string]string{
		`[{"id":"cupy_cpu_compressor","compressor_config":{"id":"lz4"}}]`:       `[{"id":"lz4"}]`,
		`[{"id":"cupy_cpu_compressor","compressor_config":null}]`:               `["bytes"]`,
		`[{"id":"shuffle","elementsize":0}]`:                                    `["bytes"]`,
		`[{"id":"blosc","shuffle":"bitshuffle","nthreads":4,"blocksize":null}]`: `[{"id":"blosc","shuffle":2}]`,
		`[{"id":"zstd"}]`: `[{"id":"zstd","checksum":true}]`,

		`[{"name":"transpose","configuration":{"order":"F"}},"bytes"]`:                   `[{"name":"transpose","configuration":{"order":[1,0]}},"bytes"]`,
		"[" + shardsOf("[4,4]", `"bytes",{"name":"hint","must_understand":false}`) + "]": "[" + shardsOf("[4,4]", `"bytes"`) + "]",
	} {
		got, want := must(chainOf("<u4", 2, loose).Encode(nil, data, shape)), must(chainOf("<u4", 2, strict).Encode(nil, data, shape))
		if !bytes.Equal(got, want) {
			t.Errorf("%s differs from %s", loose, strict)
		}
	}
}

var compressorLists = []string{
	`[{"id":"zstd"}]`, `[{"id":"gzip"}]`, `[{"id":"zlib"}]`, `[{"id":"lz4"}]`, `[{"id":"bz2"}]`, `[{"id":"lzma"}]`,
	`[{"id":"lzma","format":2}]`, `[{"id":"lzma","format":3,"filters":[{"id":33}]}]`,
	`[{"id":"blosc"}]`, `[{"id":"blosc","cname":"snappy"}]`, `[{"id":"blosc","cname":"blosclz"}]`,
}

func TestWrongSizes(t *testing.T) {
	for _, list := range append([]string{`["bytes"]`, `["bytes","crc32c"]`, `["delta","bytes","gzip"]`}, compressorLists...) {
		c := chainOf("<i4", 1, list)
		_, err := decode(t, c, must(c.Encode(nil, make([]byte, 16), []int64{4})), []int64{8})
		checkError(t, list, err, map[bool]string{
			false: "decoded to 16 bytes where 32 were expected", true: "20 bytes where 36",
		}[strings.Contains(list, "crc")])
		_, err = decode(t, c, must(c.Encode(nil, make([]byte, 64), []int64{16})), []int64{8})
		checkError(t, list, err, "were expected")
		_, err = decode(t, c, []byte{}, []int64{8})
		checkError(t, list, err, "is empty")
	}
}

func allocatedBy(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

// rleBomb is a zstd frame of so many zeros, whole blocks of them, with no stated size.
func rleBomb(size int) []byte {
	frame := slices.Concat([]byte("\x28\xb5\x2f\xfd\x00\x58"), bytes.Repeat([]byte{2, 0, 0x10, 0}, size>>17))
	frame[len(frame)-4] |= 1
	return frame
}

func TestHostileChunksAllocateLittle(t *testing.T) {
	zeros, huge := make([]byte, 4<<20), binary.LittleEndian.AppendUint64(nil, 1<<60)
	hostile := map[string][]byte{
		`[{"id":"zstd","level":1}]`:           slices.Concat([]byte("\x28\xb5\x2f\xfd\xe0"), huge, []byte{1, 0, 0}),
		`[{"id":"zstd","level":2}]`:           rleBomb(10 << 30),
		`[{"id":"zlib"},{"id":"zstd"}]`:       rleBomb(10 << 30),
		`[{"id":"lz4","acceleration":2}]`:     []byte("\xff\xff\xff\xff\x00"),
		`[{"id":"blosc","clevel":1}]`:         []byte("\x02\x01\x21\x04\xe0\xff\xff\x7f\xe0\xff\xff\x7f\x18\x00\x00\x00\x14\x00\x00\x00\x00\x00\x00\x00"),
		`[{"id":"lzma","format":2,"x":null}]`: slices.Concat([]byte("\x5d\xff\xff\xff\xff"), bytes.Repeat([]byte{0xff}, 8), zeros[:4000]),
	}
	for _, list := range compressorLists {
		hostile[list] = must(chainOf("|u1", 1, list).Encode(nil, zeros, []int64{int64(len(zeros))}))
	}
	for list, src := range hostile {
		c, dst := chainOf("|u1", 1, list), make([]byte, 100)
		var err error
		if n := allocatedBy(func() { err = c.Decode(dst, src, []int64{100}) }); err == nil || n > 2<<20 {
			t.Errorf("%s: allocated %d bytes, and said %v", list, n, err)
		}
	}
}

func TestValuesInflateOnlySoFar(t *testing.T) {
	c := chainOf("|O", 1, `["vlen-bytes","zstd"]`)
	var err error
	n := allocatedBy(func() { _, err = c.DecodeValues(rleBomb(10<<30), []int64{1}) })
	if checkError(t, "bomb", err, "more than the limit of 134217728 bytes"); n > 200<<20 {
		t.Errorf("allocated %d bytes", n)
	}
	// One element of two, which would be six times as long in JSON.
	short := append([]byte{2, 0, 0, 0, 0, 0, 0x80, 0}, make([]byte, 8<<20)...)
	n = allocatedBy(func() { _, err = chainOf("|O", 1, `["vlen-utf8"]`).DecodeValues(short, []int64{2}) })
	if checkError(t, "framing", err, "cut short"); n > 1<<20 {
		t.Errorf("allocated %d bytes", n)
	}
	_, err = c.DecodeValues(nil, []int64{MaxValues + 1})
	checkError(t, "shape", err, "over the limit")
}

func TestPaddedStrings(t *testing.T) {
	for _, c := range []struct{ dtype, list, data, stored string }{
		{"<U2", `[{"id":"vlen-utf8"}]`, "\xe9\x00\x00\x00\x00\x00\x00\x00", "\x01\x00\x00\x00\x02\x00\x00\x00é"},
		{">U2", `[{"id":"vlen-utf8"}]`, "\xe9\x00\x00\x00\x00\x00\x00\x00", "\x01\x00\x00\x00\x02\x00\x00\x00é"},
		{"|S3", `[{"id":"vlen-bytes"}]`, "\x00a\x00", "\x01\x00\x00\x00\x02\x00\x00\x00\x00a"},
	} {
		v := vector{DType: c.dtype, Shape: []int64{1}, Exact: true, chain: chainOf(c.dtype, 1, c.list)}
		v.Input, v.Decoded, v.Stored = []byte(c.data), []byte(c.data), []byte(c.stored)
		checkVector(t, v)
		_, err := decode(t, v.chain, []byte("\x01\x00\x00\x00\x04\x00\x00\x00abcd"), v.Shape)
		checkError(t, c.dtype, err, "too long")
	}
}

func TestConcatenatedStreams(t *testing.T) {
	for _, list := range []string{`[{"id":"gzip"}]`, `[{"id":"bz2"}]`, `[{"id":"lzma"}]`} {
		c := chainOf("|u1", 1, list)
		both := must(c.Encode(must(c.Encode(nil, []byte("ab"), []int64{2})), []byte("cd"), []int64{2}))
		checkDecodes(t, list, c, both, []int64{4}, []byte("abcd"))
	}
}

func TestChainsAreSharedSafely(t *testing.T) {
	eachWorkload(func(name string, c *Chain, data []byte, shape []int64) {
		var group sync.WaitGroup
		for i := range 3 {
			group.Go(func() {
				mine := slices.Concat(data[4*i:], data[:4*i])
				checkDecodes(t, name, c, must(c.Encode(nil, mine, shape)), shape, mine)
			})
		}
		group.Wait()
	})
}
