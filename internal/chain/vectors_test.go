package chain

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/zarrfs/zarrfs/internal/dtype"
)

// vector is a chunk that numcodecs or zarr-python stored; see testdata/make_vectors.py.
type vector struct {
	DType                  string
	Shape                  []int64
	Fortran, Exact         bool
	Fill, Filters, Codecs  json.RawMessage
	Input, Stored, Decoded []byte
	Values                 []json.RawMessage

	chain *Chain
}

func (v vector) String() string {
	return fmt.Sprintf("%s %v %s%s", v.DType, v.Shape, v.Filters, v.Codecs)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// bind takes a JSON list of v3 codecs, or of v2 ones if they have an "id".
func bind(e Element, fortran bool, list string) (*Chain, error) {
	p := newParams([]byte(`{"list":` + list + `}`))
	if !strings.HasPrefix(strings.ReplaceAll(list, " ", ""), `[{"id"`) {
		return NewV3(e, p.specs("list"))
	}
	var specs []Spec
	for _, raw := range param[[]json.RawMessage](p, "list", nil) {
		specs = append(specs, Spec{param(newParams(raw), "id", ""), raw})
	}
	if len(specs) == 0 {
		return NewV2(e, fortran, nil, nil)
	}
	return NewV2(e, fortran, specs[:len(specs)-1], &specs[len(specs)-1])
}

func element(typ string, rank int, fill json.RawMessage) Element {
	t := must(dtype.Parse(typ))
	if fill == nil {
		fill = []byte("null")
	}
	return Element{Type: t, Rank: rank, Fill: must(t.WithOrder(false).ParseFill(fill))}
}

func chainOf(typ string, rank int, list string) *Chain {
	return must(bind(element(typ, rank, nil), false, list))
}

func vectors(tb testing.TB) (all []vector) {
	tb.Helper()
	lines := json.NewDecoder(must(gzip.NewReader(bytes.NewReader(must(os.ReadFile("testdata/vectors.jsonl.gz"))))))
	for lines.More() {
		var v vector
		err := lines.Decode(&v)
		if err == nil {
			v.chain, err = bind(element(v.DType, len(v.Shape), v.Fill), v.Fortran, string(v.Filters)+string(v.Codecs))
		}
		if err != nil {
			tb.Fatalf("%v: %v", v, err)
		}
		if v.Decoded == nil {
			v.Decoded = v.Input
		}
		all = append(all, v)
	}
	return all
}

// decode decodes as into an arena: dst is dirty, and its capacity is not ours.
func decode(tb testing.TB, c *Chain, src []byte, shape []int64) ([]byte, error) {
	tb.Helper()
	const margin = 64
	size, before := int(product(c.itemSize, shape, MaxChunkSize)), bytes.Clone(src)
	arena := bytes.Repeat([]byte{0xa5}, size+margin)
	err := c.Decode(arena[:size], src, shape)
	if bytes.Count(arena[size:], []byte{0xa5}) != margin || !bytes.Equal(src, before) {
		tb.Fatalf("%v wrote outside dst", c.Names())
	}
	return arena[:size], err
}

func checkDecodes(tb testing.TB, what any, c *Chain, src []byte, shape []int64, want []byte) {
	tb.Helper()
	if got, err := decode(tb, c, src, shape); err != nil || !bytes.Equal(got, want) {
		tb.Errorf("%v: decoded to %.100x, %v; want %.100x", what, got, err, want)
	}
}

func checkVector(t *testing.T, v vector) {
	t.Helper()
	checkDecodes(t, v, v.chain, v.Stored, v.Shape, v.Decoded)
	if v.chain.Lossy() == "" && !bytes.Equal(v.Input, v.Decoded) {
		t.Errorf("%v: alters values, but is not called lossy", v)
	}
	input := bytes.Clone(v.Input)
	out, err := v.chain.Encode([]byte("kept"), input, v.Shape)
	stored, kept := bytes.CutPrefix(out, []byte("kept"))
	switch {
	case err != nil || !kept || !bytes.Equal(input, v.Input):
		t.Errorf("%v: encoding failed, or altered its arguments: %v", v, err)
	case v.Exact && !bytes.Equal(stored, v.Stored):
		t.Errorf("%v: encoded to %.100x, want %.100x", v, stored, v.Stored)
	case int64(max(len(stored), len(v.Stored))) > v.chain.EncodedLimit(v.Shape):
		t.Errorf("%v: is over its limit", v)
	default:
		checkDecodes(t, v, v.chain, stored, v.Shape, v.Decoded)
	}
}

func TestVectors(t *testing.T) {
	for _, v := range vectors(t) {
		if v.Values == nil {
			checkVector(t, v)
		}
	}
}

func TestVectorsUnderV3Names(t *testing.T) {
	checked := 0
	for _, v := range vectors(t) {
		// Byte order and Fortran order are other codecs' business in v3.
		if v.Filters == nil || v.Values != nil || v.Fortran || strings.Contains(v.DType+string(v.Filters), ">") {
			continue
		}
		var configs []json.RawMessage
		if err := json.Unmarshal(v.Filters, &configs); err != nil {
			t.Fatal(err)
		}
		var arrays, others []Spec
		for _, raw := range configs {
			id := param(newParams(raw), "id", "")
			if s := (Spec{"numcodecs." + id, raw}); known[id].role == arrayToArray && others == nil {
				arrays = append(arrays, s)
			} else {
				others = append(others, s)
			}
		}
		c, err := NewV3(element(v.DType, len(v.Shape), nil), slices.Concat(arrays, []Spec{{Name: "bytes"}}, others))
		if err != nil && strings.Contains(err.Error(), "delta") { // of compressed bytes, which only v2 can say
			continue
		}
		v.chain, v.Exact = must(c, err), v.Exact && len(others) < 2
		checkVector(t, v)
		checked++
	}
	if checked < 400 {
		t.Errorf("checked only %d vectors", checked)
	}
}

func TestValueVectors(t *testing.T) {
	parse := func(text []byte) (v any) {
		d := json.NewDecoder(bytes.NewReader(text))
		d.UseNumber()
		if err := d.Decode(&v); err != nil {
			t.Fatalf("%.80q: %v", text, err)
		}
		return v
	}
	for _, v := range vectors(t) {
		if v.Values == nil {
			continue
		}
		got, err := v.chain.DecodeValues(v.Stored, v.Shape)
		if err != nil || len(got) != len(v.Values) || v.chain.ReadOnly() == nil {
			t.Fatalf("%v: %d values, %v", v, len(got), err)
		}
		for i, line := range got {
			if !cmp.Equal(parse(line), parse(v.Values[i])) || bytes.ContainsAny(line, "\n\r\u0085\u2028") {
				t.Errorf("%v: element %d is %.80s, want %.80s", v, i, line, v.Values[i])
			}
		}
	}
}

// Dropping any tail of a chunk must never give other data without an error.
func TestTruncatedVectors(t *testing.T) {
	for _, v := range vectors(t) {
		for _, n := range []int{0, 1, len(v.Stored) / 2, len(v.Stored) - 5, len(v.Stored) - 1} {
			if n < 0 || n == len(v.Stored) {
				continue
			}
			var err error
			if v.Values != nil {
				_, err = v.chain.DecodeValues(v.Stored[:n], v.Shape)
			} else {
				_, err = decode(t, v.chain, v.Stored[:n], v.Shape)
			}
			if err == nil {
				t.Errorf("%v: accepted %d of %d bytes", v, n, len(v.Stored))
			}
		}
	}
}

func TestChecksummedVectorsNoticeFlips(t *testing.T) {
	guarded := 0
	for _, v := range vectors(t) {
		if v.Values != nil || !v.chain.Checksummed(v.Stored) {
			continue
		}
		guarded++
		for at := range min(len(v.Stored), 300) {
			damaged := bytes.Clone(v.Stored)
			damaged[at] ^= 1 << (at % 8)
			if got, err := decode(t, v.chain, damaged, v.Shape); err == nil && !bytes.Equal(got, v.Decoded) {
				t.Errorf("%v: a flip in byte %d went unnoticed", v, at)
			}
		}
	}
	if guarded < 40 {
		t.Errorf("only %d vectors count as checksummed", guarded)
	}
}
