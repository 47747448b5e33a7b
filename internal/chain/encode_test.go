package chain

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// foreign compresses as a GPU might: its zstd frames have no size and no checksum.
func foreign(format Format, streams [][]byte) (results [][]byte, _ error) {
	for _, s := range streams {
		var out bytes.Buffer
		if format == Zstd {
			w := must(zstd.NewWriter(&out, zstd.WithEncoderCRC(false), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(64<<10)))
			must(w.Write(s))
			must(0, errors.Join(w.Flush(), w.Close()))
		} else {
			room := make([]byte, lz4.CompressBlockBound(len(s)))
			out.Write(room[:must(new(lz4.Compressor).CompressBlock(s, room))])
		}
		results = append(results, out.Bytes())
	}
	return results, nil
}

var offloadable = map[string]Format{
	`[{"id":"zstd","checksum":false}]`:                            Zstd,
	`[{"id":"shuffle"},{"id":"zstd","checksum":true}]`:            Zstd,
	`[{"id":"lz4"},{"id":"crc32c"}]`:                              LZ4,
	`[{"id":"blosc"}]`:                                            LZ4,
	`[{"id":"blosc","cname":"zstd","shuffle":2,"blocksize":8e3}]`: Zstd,
}

// halfNoise has elements of four bytes, of which two do not compress.
func halfNoise(count int) []byte {
	data, r := make([]byte, 4*count), rand.New(rand.NewPCG(1, 1))
	for i := range count {
		data[4*i], data[4*i+1], data[4*i+2] = byte(r.Uint32()), byte(r.Uint32()), byte(i>>10)
	}
	return data
}

func TestEncodeWith(t *testing.T) {
	declines := func(_ Format, streams [][]byte) ([][]byte, error) { return make([][]byte, len(streams)), nil }
	for list, format := range offloadable {
		c := chainOf("<u4", 1, list)
		if got, ok := c.Offloadable(); !ok || got != format {
			t.Errorf("%s: Offloadable is %v, %v", list, got, ok)
		}
		for _, count := range []int{40, 150_001} {
			for _, compress := range []Compressor{foreign, declines} {
				data, shape, calls := halfNoise(count), []int64{int64(count)}, 0
				stored := must(c.EncodeWith([]byte{1}, data, shape, func(f Format, streams [][]byte) ([][]byte, error) {
					calls++
					return compress(f, streams)
				}))[1:]
				checkDecodes(t, list, c, stored, shape, data)
				p, ok := c.Plan(stored, shape)
				if !ok || calls != 1 || c.Checksummed(stored) != (strings.Contains(list, "true") || strings.Contains(list, "crc")) {
					t.Fatalf("%s: %d calls, planned %v, checksummed %v", list, calls, ok, c.Checksummed(stored))
				}
				for _, s := range p.Streams {
					if h := new(zstd.Header); s.Format == Zstd && (h.Decode(stored[s.Src:]) != nil || !h.HasFCS) {
						t.Errorf("%s: a frame does not state its size", list)
					}
				}
			}
		}
	}
}

func TestEncodeWithDistrustsTheCompressor(t *testing.T) {
	altered := func(alter func(results [][]byte) [][]byte) Compressor {
		return func(f Format, streams [][]byte) ([][]byte, error) { return alter(must(foreign(f, streams))), nil }
	}
	for name, compress := range map[string]Compressor{
		"fails":     func(Format, [][]byte) ([][]byte, error) { return nil, errors.New("out of memory") },
		"too few":   altered(func(r [][]byte) [][]byte { return r[1:] }),
		"truncates": altered(func(r [][]byte) [][]byte { return append(r[:len(r)-1], r[len(r)-1][:9]) }),
		"pads":      altered(func(r [][]byte) [][]byte { return append(r[:len(r)-1], append(r[len(r)-1], 0)) }),
		"other data": func(f Format, streams [][]byte) ([][]byte, error) {
			return foreign(f, append([][]byte{make([]byte, len(streams[0]))}, streams[1:]...))
		},
	} {
		for list := range offloadable {
			if _, err := chainOf("<u4", 1, list).EncodeWith(nil, halfNoise(10_000), []int64{10_000}, compress); err == nil {
				t.Errorf("%s: accepted a compressor that %s", list, name)
			}
		}
	}
	// One literal, a match of 18 and one more literal: too near the end for liblz4.
	lateMatch := func(Format, [][]byte) ([][]byte, error) { return [][]byte{{0x1e, 0, 1, 0, 0x10, 0}}, nil }
	if _, err := chainOf("|u1", 1, `[{"id":"lz4"}]`).EncodeWith(nil, make([]byte, 20), []int64{20}, lateMatch); err == nil {
		t.Error("accepted a block that the reference decoder refuses")
	}
}

func TestNotOffloadable(t *testing.T) {
	for _, list := range []string{
		`["bytes"]`, `[{"id":"gzip"}]`, `[{"id":"blosc","cname":"lz4hc"}]`, `[{"id":"blosc","cname":"zlib"}]`,
		`[{"id":"blosc","clevel":0}]`, `[{"id":"zstd","level":"high"}]`,
	} {
		if _, ok := chainOf("<u4", 1, list).Offloadable(); ok {
			t.Errorf("%s is offloadable", list)
		}
	}
}

func TestLossy(t *testing.T) {
	for _, c := range []struct{ dtype, list, want string }{
		{"<i4", `[{"id":"delta","dtype":"<i4"},{"id":"zstd"}]`, ""},
		{"<i4", `[{"id":"delta","dtype":"<i4","astype":"<i8"}]`, ""},
		{"<i4", `[{"id":"delta","dtype":"<i4","astype":"<i2"}]`, "delta"},
		{"<u8", `[{"id":"delta","dtype":"<u8","astype":"<i8"}]`, "delta"}, // numpy sums these as floats
		{"<f4", `[{"id":"delta","dtype":"<f4"}]`, "delta"},
		{"<f4", `[{"id":"delta","dtype":"<u4"}]`, ""},
		{"|b1", `[{"id":"delta","dtype":"|b1"}]`, "delta"},
		{"<f4", `[{"id":"astype","decode_dtype":"<f4","encode_dtype":">f8"}]`, ""},
		{"<i4", `[{"id":"astype","decode_dtype":"<i4","encode_dtype":"<f4"}]`, "astype"},
		{"<f4", `[{"id":"bitround","keepbits":23}]`, ""},
		{"<f4", `[{"id":"bitround","keepbits":22}]`, "bitround"},
		{"<f4", `[{"id":"quantize","digits":9,"dtype":"<f4"}]`, "quantize"},
		{"<f4", `[{"id":"fixedscaleoffset","scale":1,"offset":0,"dtype":"<f4"}]`, "fixedscaleoffset"},
		{"<U1", `[{"id":"categorize","labels":["a"],"dtype":"<U1"}]`, "categorize"},
		{"|b1", `[{"id":"packbits"}]`, ""},
		{"<f4", `["scale_offset","bytes"]`, ""},
		{"<f4", `[{"name":"scale_offset","configuration":{"scale":3}},"bytes"]`, "scale_offset"},
		{"<i2", `[{"name":"cast_value","configuration":{"data_type":"float32"}},"bytes"]`, ""},
		{"<i2", `[{"name":"cast_value","configuration":{"data_type":"uint16"}},"bytes"]`, "cast_value"},
		{"<f4", "[" + shardsOf("[1]", `"numcodecs.delta","bytes"`) + "]", "delta"},
	} {
		if got := chainOf(c.dtype, 1, c.list).Lossy(); got != c.want {
			t.Errorf("%s %s: Lossy is %q, want %q", c.dtype, c.list, got, c.want)
		}
	}
}

func TestEncodeRefusesWhatItCannotKeep(t *testing.T) {
	for _, c := range []struct{ dtype, list, data, want string }{
		{"|b1", `[{"id":"packbits"}]`, "\x02", "neither false nor true"},
		{"|b1", `[{"id":"astype","decode_dtype":"|b1","encode_dtype":"<f4"}]`, "\x02", "cannot be stored exactly"},
		{"<U1", `[{"id":"vlen-utf8"}]`, "\x00\xd8\x00\x00", "not a Unicode character"},
		{"<i2", `[{"id":"shuffle"}]`, "ab", "not a multiple"},
		{"<i2", `[{"id":"zstd"}]`, "abc", "has 2 bytes, not 3"},
		{"<i2", `[{"id":"blosc","cname":"lizard"}]`, "ab", "invalid cname"},
		{"<i2", `[{"id":"bitround","keepbits":3}]`, "ab", "not supported for type <i2"},
	} {
		_, err := chainOf(c.dtype, 1, c.list).Encode(nil, []byte(c.data), []int64{1})
		checkError(t, c.list, err, c.want)
	}
}
