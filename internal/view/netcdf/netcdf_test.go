package netcdf

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/viewtest"
)

var le = binary.LittleEndian

// object is what these tests need of an HDF5 object in compact storage. That
// real readers accept the file is shown by tests/test_views_netcdf.py.
type object struct {
	links      map[string]int64
	attributes map[string][]byte
	data, size int64
}

type file struct {
	*viewtest.Store
	view.File
}

func open(s *viewtest.Store, path string) file { return file{s, s.Build(Kind, path)} }

func (f file) object(path ...string) object {
	o := f.objectAt(int64(le.Uint64(f.Read(f.File, 36, 8))))
	for _, name := range path {
		o = f.objectAt(o.links[name])
	}
	return o
}

func (f file) objectAt(at int64) object {
	o := object{links: map[string]int64{}, attributes: map[string][]byte{}}
	for rest := f.Read(f.File, at+10, int64(le.Uint32(f.Read(f.File, at+6, 4)))); len(rest) > 0; {
		kind, body := rest[0], rest[4:4+int(le.Uint16(rest[1:]))]
		rest = rest[4+len(body):]
		switch kind {
		case 0x06:
			o.links[string(body[5:len(body)-8])] = int64(le.Uint64(body[len(body)-8:]))
		case 0x08:
			o.data, o.size = int64(le.Uint64(body[2:])), int64(le.Uint64(body[10:]))
		case 0x0c:
			name := le.Uint16(body[2:])
			o.attributes[string(body[9:8+name])] = body[9+name+le.Uint16(body[4:])+le.Uint16(body[6:]):]
		}
	}
	return o
}

func (f file) omitted() string { return string(f.object().attributes[view.OmittedAttribute]) }

func dimensions(names ...string) string {
	return `{"_ARRAY_DIMENSIONS": ["` + strings.Join(names, `", "`) + `"]}`
}

func TestElementsLieApartFromWhatAnOpenReads(t *testing.T) {
	s := viewtest.New(t)
	s.Array("a", "<i2", dimensions("a"), 3)
	s.Array("huge", "<f8", dimensions("a", "y"), 3, 1<<40)
	f := open(s, "")
	s.Read(f.File, 0, sniffed)
	coordinate, huge := f.object("a"), f.object("huge")
	if reads := s.Reads.Load(); reads != 0 {
		t.Errorf("opening made %d reads", reads)
	}
	if eof := int64(le.Uint64(s.Read(f.File, 28, 8))); eof != f.Size() {
		t.Errorf("the superblock ends the file at %d, not %d", eof, f.Size())
	}
	if coordinate.data < huge.data+huge.size || huge.data%pageSize != 0 || huge.size != 24<<40 {
		t.Errorf("coordinate at %d; %d bytes at %d", coordinate.data, huge.size, huge.data)
	}
	if got := s.Read(f.File, huge.data+huge.size-8, 8); !bytes.Equal(got, viewtest.Pattern("huge", huge.size-8, 8)) {
		t.Errorf("the last element is % x", got)
	}
}

func TestDimensionNames(t *testing.T) {
	s := viewtest.New(t)
	s.Array("a", "<f4", dimensions("x", "sub"), 5, 2) // x is its coordinate's, sub is a group's
	s.Array("x", "<f4", dimensions("x"), 3)
	s.Array("y", "<f4", dimensions("x", "y"), 3, 4)
	s.Array("square", "<f4", "{}", 6, 6)
	s.Group("sub", "{}")
	s.Array("sub/b", "<f4", dimensions("x", "y"), 3, 9)
	f := open(s, "")
	for path, want := range map[string][]string{
		"":    {nonCoordinate + "y", "a", "dim_6", "dim_6_2", "square", "sub", "sub_2", "x", "x_5", "y"},
		"sub": {"b", "y"},
	} {
		if diff := cmp.Diff(want, slices.Sorted(maps.Keys(f.object(strings.Fields(path)...).links))); diff != "" {
			t.Errorf("links of %q: %s", path, diff)
		}
	}
	want := slices.Concat(f.object("x").attributes["_Netcdf4Dimid"], f.object("sub", "y").attributes["_Netcdf4Dimid"])
	if got := f.object("sub", "b").attributes["_Netcdf4Coordinates"]; len(got) != 8 || !bytes.Equal(got, want) {
		t.Errorf("sub/b has dimensions %v, want %v", got, want)
	}
}

func TestOmissionsAreNamed(t *testing.T) {
	s := viewtest.New(t)
	s.Array("good", "<f4", `{"NAME": 1, "scale_factor": null, "fine": 2}`, 2)
	s.Array("packed", "<i2", `{"scale_factor": "a tenth"}`, 2)
	s.Array("complex", "<c8", "{}", 2)
	s.Array("months", "<m8[M]", "{}", 2)
	s.Array("unreadable", "<q7", "{}", 2)
	s.Strings("many", "", []int64{MaxStrings + 1}, []int64{MaxStrings})
	s.Strings("nul", "a\x00b", []int64{1}, []int64{1})
	for i := range 4 {
		s.Array(fmt.Sprint("vast", i), "|u1", "{}", 1<<60)
	}
	f := open(s, "")
	for _, name := range []string{"NAME", "scale_factor", "/packed", "/complex", "/months", "/unreadable", "/many", "/nul", "/vast3"} {
		if !strings.Contains(f.omitted(), name) || !strings.Contains(s.Log.String(), name) {
			t.Errorf("%s is not named in both\n%s\nand\n%s", name, f.omitted(), &s.Log)
		}
	}
	if lines := strings.Count(f.omitted(), "\n") + 1; lines != 9 || f.object("good").attributes["fine"] == nil {
		t.Errorf("too much is left out:\n%s", f.omitted())
	}
}

func TestSearchBelowADirectoryIsBounded(t *testing.T) {
	s := viewtest.New(t)
	path := "deep"
	for range view.MaxDepth + 1 {
		s.Group(path, "{}")
		path += "/d"
	}
	s.Group("crowded", "{}")
	for i := range view.MaxNested + 1 {
		s.Put(fmt.Sprintf("crowded/%d/.zgroup", i), `{"zarr_format": 2}`)
	}
	f := open(s, "")
	lines := strings.Split(f.omitted(), "\n")
	if len(lines) != 2 || !strings.HasPrefix(lines[0], `"/crowded"`) || strings.Count(lines[1], "/d") != view.MaxDepth+1 {
		t.Errorf("omitted: %q", lines)
	}
	env, root := s.Open("")
	if nodes, err := Kind.Inputs(t.Context(), env.Catalog.(*catalog.Catalog), root); err != nil || len(nodes) != 2+view.MaxDepth {
		t.Errorf("the file has %d inputs, %v", len(nodes), err)
	}
	s.Log.Reset()
	open(s, "crowded")
	if want := fmt.Sprint("count=", view.MaxNested+1-view.MaxGroups-100); !strings.Contains(s.Log.String(), want) {
		t.Errorf("the log lacks %q", want)
	}
}

func TestUnicodeBecomesUTF8(t *testing.T) {
	s := viewtest.Empty(t)
	s.Array("", "<U2", "{}", 3)
	s.Elements[""], _ = binary.Append(nil, le, []rune{'é', 0, '😀', '😀', 0xd800, 0})
	f := open(s, "")
	at := f.object("array").data
	if got, want := string(s.Read(f.File, at+1, 15)), "é\x00\x00\x00\x00\x00\x00😀😀"[1:]; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if err := f.File.ReadAt(t.Context(), s, make([]byte, 1), at+16); err == nil {
		t.Error("a lone surrogate was read")
	}
}

func TestInterruptionIsNotAnOmission(t *testing.T) {
	s := viewtest.New(t)
	s.Strings("text", "", []int64{1}, []int64{1})
	env, n := s.Open("")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Kind.Build(ctx, env, n); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
