package chain

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/adler32"
	"hash/crc32"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/cespare/xxhash/v2"
	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/zarrfs/zarrfs/internal/chain/shuffle"
)

var (
	zstdReader = must(zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true)))
	sums       = map[Checksum]func([]byte) uint32{
		NoChecksum: func([]byte) uint32 { return 0 },
		CRC32:      crc32.ChecksumIEEE,
		Adler32:    adler32.Checksum,
		XXH64:      func(b []byte) uint32 { return uint32(xxhash.Sum64(b)) },
	}
)

func inflate(s Stream, in []byte) (out []byte, err error) {
	switch out = make([]byte, s.DstLen); s.Format {
	case Zstd:
		out, err = zstdReader.DecodeAll(in, out[:0])
	case LZ4:
		var n int
		n, err = lz4.UncompressBlock(in, out)
		out = out[:n]
	case Deflate:
		out, err = io.ReadAll(io.LimitReader(flate.NewReader(bytes.NewReader(in)), s.DstLen+1))
	default:
		out = in
	}
	if err == nil && (int64(len(out)) != s.DstLen || sums[s.Checksum](out) != s.Sum) {
		err = errors.New("wrong length or sum")
	}
	return out, err
}

// execute follows a Plan to the letter. A broken promise of Plan fails the test;
// the error is for what a GPU would find only while decoding.
func execute(tb testing.TB, p Plan, src []byte) ([]byte, error) {
	tb.Helper()
	var data []byte
	for _, s := range p.Streams {
		if s.Dst != int64(len(data)) || s.DstLen <= 0 || s.SrcLen <= 0 || s.Src < 0 || s.Src+s.SrcLen > int64(len(src)) {
			tb.Fatalf("stream %+v is out of place", s)
		}
		out, err := inflate(s, src[s.Src:][:s.SrcLen])
		if err != nil {
			return nil, err
		}
		data = append(data, out...)
	}
	if int64(len(data)) != p.Size {
		tb.Fatalf("the streams cover %d of %d bytes", len(data), p.Size)
	}
	if undo := map[Shuffle]func(dst, src []byte, size int){ByteShuffle: shuffle.UndoBytes, BitShuffle: shuffle.UndoBits}[p.Shuffle]; undo != nil {
		for block := range slices.Chunk(data, int(p.BlockSize)) {
			undo(block, bytes.Clone(block), int(p.TypeSize))
		}
	}
	for unit := range slices.Chunk(data, max(p.SwapUnit, 1)) {
		slices.Reverse(unit)
	}
	if p.Strides == nil {
		return data, nil
	}
	var out []byte
	for i := range p.Size / p.ItemSize {
		var at int64
		for k, n := range slices.Backward(p.Shape) {
			at, i = at+i%n*p.Strides[k], i/n
		}
		out = append(out, data[at:][:p.ItemSize]...)
	}
	return out, nil
}

func TestPlansOfVectors(t *testing.T) {
	seen := map[string]bool{}
	for _, v := range vectors(t) {
		p, ok := v.chain.Plan(v.Stored, v.Shape)
		if ok != v.chain.Plannable() && !strings.Contains(string(v.Filters), `"shuffle"}`) { // shuffled twice
			t.Errorf("%v: Plan says %v, against Plannable", v, ok)
		}
		if !ok {
			continue
		}
		if got, err := execute(t, p, v.Stored); err != nil || !bytes.Equal(got, v.Decoded) {
			t.Errorf("%v: the plan gives other bytes: %v", v, err)
		}
		for _, s := range p.Streams {
			seen[fmt.Sprint("stream", s.Format, s.Checksum)] = true
		}
		seen[fmt.Sprint("shuffle", p.Shuffle)], seen[fmt.Sprint("swap", p.SwapUnit)] = true, true
		seen[fmt.Sprint("strides", p.Strides != nil)] = true
		for _, n := range []int{0, 3, len(v.Stored) / 2, len(v.Stored) - 1} {
			if p, ok := v.chain.Plan(v.Stored[:n], v.Shape); ok && p.Streams[0].Format != LZ4 && p.Streams[0].Format != Deflate {
				t.Errorf("%v: planned %d of %d bytes", v, n, len(v.Stored))
			}
		}
	}
	if len(seen) != 6+3+4+2 {
		t.Errorf("the vectors do not cover every step of a plan: %v", seen)
	}
}

func TestPlannable(t *testing.T) {
	for list, want := range map[string]bool{
		`["bytes"]`:                  false,
		`["bytes","crc32c"]`:         false,
		`["bytes","zstd","crc32c"]`:  true,
		`["bytes","crc32c","zstd"]`:  false,
		`["bytes","zstd","gzip"]`:    false,
		`[{"id":"bz2"}]`:             false,
		`[{"id":"blosc"}]`:           true,
		`["delta","bytes","zstd"]`:   false,
		`["bytes","shuffle","gzip"]`: true,

		`[{"id":"blosc","cname":"blosclz"}]`:             false,
		`[{"id":"bitround","keepbits":3},{"id":"zlib"}]`: true,
	} {
		if got := chainOf("<f4", 1, list).Plannable(); got != want {
			t.Errorf("%s: Plannable is %v", list, got)
		}
	}
}

func TestPlanRefusesUnusualZstd(t *testing.T) {
	const size = 200_000
	c, data := chainOf("|u1", 1, `[{"id":"zstd","checksum":false}]`), bytes.Repeat([]byte("abcdefghij"), size/10)
	frame := must(c.Encode(nil, data, []int64{size}))
	var sizeless bytes.Buffer
	w := must(zstd.NewWriter(&sizeless))
	must(w.Write(data))
	must(0, w.Close())
	half := must(c.Encode(nil, data[:size/2], []int64{size / 2}))
	skippable := binary.LittleEndian.AppendUint64(nil, 0x184d2a50)
	const headerEnd = 9 // of a single segment with a four-byte size
	for name, test := range map[string]struct {
		src              []byte
		size             int64
		planned, decodes bool
	}{
		"plain":                      {frame, size, true, true},
		"no content size":            {sizeless.Bytes(), size, true, true},
		"no content size, too long":  {sizeless.Bytes(), size / 2, false, false},
		"no content size, too short": {sizeless.Bytes(), size * 2, false, false},
		"another size":               {frame, size - 1, false, false},
		"two frames":                 {slices.Concat(half, half), size, false, true},
		"a skippable frame":          {slices.Concat(skippable, frame), size, false, true},
		"a trailing byte":            {slices.Concat(frame, []byte{0}), size, false, false},
		"a dictionary":               {slices.Concat(frame[:4], []byte{frame[4] | 1, 9}, frame[5:]), size, false, false},
		"a reserved block":           {slices.Concat(frame[:headerEnd], []byte{frame[headerEnd] | 6}, frame[headerEnd+1:]), size, false, false},
	} {
		_, planned := c.Plan(test.src, []int64{test.size})
		if _, err := decode(t, c, test.src, []int64{test.size}); planned != test.planned || (err == nil) != test.decodes {
			t.Errorf("%s: planned is %v, and Decode says %v", name, planned, err)
		}
	}
}

func TestPlanVerifiesOuterChecksums(t *testing.T) {
	c, shape := chainOf("|u1", 1, `[{"id":"lz4"},{"id":"crc32"},{"id":"crc32c"}]`), []int64{8}
	stored := must(c.Encode(nil, []byte("abcdefgh"), shape))
	for at := range stored {
		stored[at] ^= 1
		if _, ok := c.Plan(stored, shape); ok {
			t.Errorf("planned a chunk with a flip in byte %d", at)
		}
		stored[at] ^= 1
	}
}
