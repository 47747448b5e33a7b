package npy

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/zarrfs/zarrfs/internal/dtype"
)

var float32Type = dtype.Type{Kind: dtype.Float, Size: 4}

func record(names ...string) dtype.Type {
	t := dtype.Type{Kind: dtype.Record, Size: 4 * int64(len(names))}
	for _, name := range names {
		t.Fields = append(t.Fields, dtype.Field{Name: name, Type: float32Type})
	}
	return t
}

func TestHeaderIsNumpys(t *testing.T) {
	want := "\x93NUMPY\x01\x00v\x00" + fmt.Sprintf("%-117s\n", "{'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }")
	if got := string(Header(float32Type, []int64{3, 4})); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestVersionsRoundTrip(t *testing.T) {
	for version, typ := range map[byte]dtype.Type{1: record("é"), 2: record(strings.Repeat("x", 1<<16)), 3: record("温度")} {
		header := Header(typ, []int64{7})
		if header[len(magic)] != version || len(header)%alignment != 0 {
			t.Errorf("got version %d in %d bytes, want version %d", header[len(magic)], len(header), version)
		}
		info, err := ParseHeader(append(header, "elements"...))
		if err != nil || !info.Type.Equal(typ) || !slices.Equal(info.Shape, []int64{7}) || info.Size != int64(len(header)) {
			t.Errorf("version %d: got shape %v and size %d, %v", version, info.Shape, info.Size, err)
		}
		for n := range min(len(header), 200) {
			if _, err := ParseHeader(header[:n]); !errors.Is(err, ErrShort) {
				t.Fatalf("version %d, first %d bytes: %v", version, n, err)
			}
		}
	}
}

func TestOtherWritersSpelling(t *testing.T) {
	info, err := ParseHeader(wrap(1, `{"shape":(2L,3L),"fortran_order":True,"descr":">i2"}`))
	if err != nil || !info.Fortran || info.Type.String() != ">i2" || !slices.Equal(info.Shape, []int64{2, 3}) {
		t.Errorf("got %+v, %v", info, err)
	}
}

func withFields(descr, shape string) string {
	return string(wrap(1, fmt.Sprintf("{'descr': %s, 'fortran_order': False, 'shape': %s}", descr, shape)))
}

var refused = map[string]string{
	"PK":                                         "magic",
	magic + "\x04\x00":                           "version 4.0",
	magic + "\x02\x00\xff\xff\xff\xff":           "limit",
	string(wrap(3, "\xff")):                      "UTF-8",
	string(wrap(1, "{'descr': '<f4'}")):          "exactly",
	withFields("'|O'", "(1,)"):                   "object",
	withFields("[('a', '|O')]", "(1,)"):          "variable length",
	withFields("'<f4'", "('1',)"):                "axis 0",
	withFields("'<f4'", "(-1,)"):                 "unexpected",
	withFields("'<f8'", "(576460752303423488,)"): "limit",
}

func TestRefusals(t *testing.T) {
	for header, want := range refused {
		if _, err := ParseHeader([]byte(header)); err == nil || errors.Is(err, ErrShort) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80q: got %v, want an error with %q", header, err, want)
		}
	}
}

func FuzzParseHeader(f *testing.F) {
	for header := range refused {
		f.Add([]byte(header))
	}
	f.Add(Header(record("a'", "温"), nil))
	f.Add([]byte(withFields("[('a', '>u2', (2, 3)), ('b', [('c', '<M8[ns]')])]", "(0, 5)")))
	f.Fuzz(func(t *testing.T, b []byte) {
		info, err := ParseHeader(b)
		if err != nil {
			return
		}
		again, err := ParseHeader(Header(info.Type, info.Shape))
		if err != nil || !again.Type.Equal(info.Type.Opaque()) || !slices.Equal(again.Shape, info.Shape) {
			t.Errorf("%+v came back as %+v, %v", info, again, err)
		}
	})
}
