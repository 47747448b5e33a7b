package zarr_test

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/zarrfs/zarrfs/internal/store/s3store/s3test"
	"github.com/zarrfs/zarrfs/zarr"
)

func visitNothing(zarr.Entry) error { return nil }

func TestNotFound(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	_, endpoint := bucket(t)
	web := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(web.Close)
	for _, location := range []string{dir + "/typo", dir + "/typo.zip", "file://" + dir + "/typo", "s3://typo/a"} {
		wantKind(t, errOf(zarr.Open(ctx, location, endpoint)), zarr.ErrNotFound)
		wantKind(t, errOf(zarr.Open(ctx, location, endpoint, zarr.Writable())), zarr.ErrNotFound)
	}
	wantKind(t, errOf(zarr.Open(ctx, "s3://bucket/typo", endpoint)), zarr.ErrNotFound)
	for _, location := range []string{"gs://typo/a", web.URL + "/typo"} {
		s := open(t, location, endpoint)
		for _, path := range []string{"", "a"} {
			wantKind(t, errOf(s.Array(ctx, path)), zarr.ErrNotFound)
			wantKind(t, errOf(s.Group(ctx, path)), zarr.ErrNotFound)
			wantKind(t, s.Walk(ctx, path, visitNothing), zarr.ErrNotFound)
		}
	}
	s := open(t, dir, zarr.Writable())
	must(t, open(t, dir).Walk(ctx, "", visitNothing))
	filled(t, s, "g/a", dims{2}, zarr.Layout{})
	for _, path := range []string{"g", "b", "g/a/c", "../x", "g//a", "\x00"} {
		wantKind(t, errOf(s.Array(ctx, path)), zarr.ErrNotFound)
	}
	wantKind(t, errOf(s.Group(ctx, "g/a")), zarr.ErrNotFound)
}

func TestWrongArguments(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	for _, option := range []zarr.Option{zarr.WithCache(nil), zarr.WithDevice(nil), zarr.WithDirtyBudget(-1), zarr.WithTransposedShards("x")} {
		wantKind(t, errOf(zarr.Open(ctx, dir, option)), zarr.ErrInvalid)
	}
	for _, location := range []string{"nothing://a", "s3://", "http://"} {
		wantKind(t, errOf(zarr.Open(ctx, location)), zarr.ErrInvalid)
	}
	s := open(t, dir, zarr.Writable())
	filled(t, s, "g/a", dims{4}, zarr.Layout{Format: 2})
	for _, layout := range []zarr.Layout{
		{Chunks: dims{0}}, {Chunks: dims{-1}}, {Chunks: dims{1, 1}}, {Chunks: dims{math.MaxInt64}}, {Codec: "x"}, {Fill: "x"}, {Format: 4},
		{Chunks: dims{2}, Shards: dims{3}, Format: 3},
		{Chunks: dims{2}, Shards: dims{4}}, // The group is v2.
	} {
		wantKind(t, errOf(s.CreateArray(ctx, "g/b", dims{4}, "uint8", layout)), zarr.ErrInvalid)
	}
	for _, shape := range []dims{{-1}, {math.MaxInt64, 2}, {1 << 32, 1 << 32}, make(dims, 1000)} {
		wantKind(t, errOf(s.CreateArray(ctx, "b", shape, "uint8", zarr.Layout{})), zarr.ErrInvalid)
	}
	wantKind(t, errOf(s.CreateArray(ctx, "b", dims{1}, "x", zarr.Layout{})), zarr.ErrInvalid)
	for path, kind := range map[string]error{"../b": zarr.ErrInvalid, "zarr.json": zarr.ErrInvalid, "g": zarr.ErrExists, "g/a": zarr.ErrExists, "g/a/b": zarr.ErrExists} {
		wantKind(t, errOf(s.CreateArray(ctx, path, dims{1}, "uint8", zarr.Layout{})), kind)
		wantKind(t, errOf(s.CreateGroup(ctx, path)), kind)
	}
}

func TestWrongBoxesAreErrorsAndChangeNothing(t *testing.T) {
	rng, s := rand.New(rand.NewPCG(3, 3)), open(t, t.TempDir(), zarr.Writable())
	values := dims{0, 0, 0, 1, 1, 2, 3, 4, -1, 1 << 32, 1 << 62, math.MaxInt64, math.MinInt64}
	for i, whole := range []dims{nil, {0}, {3}, {3, 0}, {3, 4}} {
		pick := func() (d dims) {
			for range max(0, len(whole)+[]int{0, 0, 0, 0, -1, 1}[rng.IntN(6)]) {
				d = append(d, values[rng.IntN(len(values))])
			}
			return d
		}
		a, model := filled(t, s, fmt.Sprint(i), whole, zarr.Layout{})
		accepted := 0
		for range 600 {
			origin, shape := pick(), pick()
			var p []byte
			if n := volume(shape) + (dims{0, 0, 0, 1, -1})[rng.IntN(5)]; n > 0 && n < 100 {
				p = noise(rng, n)
			}
			fits := len(origin) == len(whole) && len(shape) == len(whole) && volume(shape) == int64(len(p))
			for i := 0; fits && i < len(whole); i++ {
				fits = origin[i] >= 0 && shape[i] >= 0 && origin[i] <= whole[i] && shape[i] <= whole[i]-origin[i]
			}
			if !fits {
				wantKind(t, a.ReadBox(t.Context(), p, origin, shape), zarr.ErrInvalid)
				wantKind(t, a.WriteBox(t.Context(), p, origin, shape), zarr.ErrInvalid)
			} else if must(t, a.ReadBox(t.Context(), p, origin, shape)); accepted < 20 {
				accepted++
				must(t, a.WriteBox(t.Context(), p, origin, shape))
			}
		}
		if wantAll(t, a, model); accepted == 0 {
			t.Errorf("no box fitted %v", whole)
		}
	}
}

func TestCorrupt(t *testing.T) {
	plain, sharded := zarr.Layout{Chunks: dims{64}}, zarr.Layout{Chunks: dims{32}, Shards: dims{64}}
	for name, c := range map[string]struct {
		layout zarr.Layout
		damage func(string) string
	}{
		"cut chunk":   {plain, func(s string) string { return s[:len(s)/2] }},
		"empty chunk": {plain, func(string) string { return "" }},
		"long chunk":  {zarr.Layout{Chunks: dims{64}, Codec: "none"}, func(s string) string { return strings.Repeat(s, 4096) }},
		"inner chunk": {sharded, func(s string) string { return "oops" + s[4:] }},
		"index":       {sharded, func(s string) string { return s[:len(s)-4] + "oops" }},
		"no index":    {sharded, func(s string) string { return s[:5] }},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, dir := t.Context(), t.TempDir()
			_, data := filled(t, open(t, dir, zarr.Writable()), "a", dims{128}, c.layout)
			damaged := c.damage(get(t, dir, "a/c/0"))
			put(t, dir, "a/c/0", damaged)
			a := array(t, open(t, dir, zarr.Writable()), "a")
			err := errOf(readAll(t, a))
			if wantKind(t, err, zarr.ErrCorrupt); !strings.Contains(fmt.Sprint(err), "a/c/0") {
				t.Errorf("%q does not name the chunk", err)
			}
			must(t, a.ReadBox(ctx, make([]byte, 64), dims{64}, dims{64}))
			wantKind(t, a.WriteBox(ctx, []byte{99}, dims{1}, dims{1}), zarr.ErrCorrupt)
			if get(t, dir, "a/c/0") != damaged {
				t.Error("a partial write replaced the damaged object")
			}
			must(t, a.WriteBox(ctx, data[:64], dims{0}, dims{64}))
			wantAll(t, array(t, open(t, dir), "a"), data)
		})
	}
}

func v2(shape, more string) string {
	return `{"zarr_format": 2, "shape": [` + shape + `], "chunks": [2], "dtype": "<f4", "order": "C", "fill_value": 0, ` + more + `}`
}

const uncompressed = `"compressor": null, "filters": null`

func TestUnsupported(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	put(t, dir, ".zgroup", `{"zarr_format": 2}`)
	put(t, dir, "codec/.zarray", v2("4", `"compressor": {"id": "unheard-of"}, "filters": null`))
	put(t, dir, "broken/.zarray", "{")
	s := open(t, dir)
	wantKind(t, errOf(s.Array(ctx, "codec")), zarr.ErrUnsupported)
	wantKind(t, errOf(s.Array(ctx, "broken")), zarr.ErrUnsupported)
	must(t, s.Walk(ctx, "", visitNothing))

	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/.zgroup" {
			w.WriteHeader(http.StatusNotFound)
		}
		fmt.Fprint(w, `{"zarr_format": 2}`)
	}))
	t.Cleanup(web.Close)
	wantKind(t, open(t, web.URL).Walk(ctx, "", visitNothing), zarr.ErrUnsupported)
	wantKind(t, errOf(zarr.Open(ctx, web.URL, zarr.Writable())), zarr.ErrReadOnly)
}

func TestReadOnly(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	put(t, dir, "lossy/.zarray", v2("4", `"compressor": null, "filters": [{"id": "bitround", "keepbits": 3}]`))
	write := func(s *zarr.Store) error {
		return zarr.Write(ctx, array(t, s, "lossy"), []float32{1}, dims{0}, dims{1})
	}
	s := open(t, dir, zarr.AllowLossy())
	wantKind(t, write(s), zarr.ErrReadOnly)
	wantKind(t, errOf(s.CreateGroup(ctx, "g")), zarr.ErrReadOnly)
	wantKind(t, errOf(s.CreateArray(ctx, "a", nil, "uint8", zarr.Layout{})), zarr.ErrReadOnly)
	wantKind(t, write(open(t, dir, zarr.Writable())), zarr.ErrReadOnly)
	must(t, write(open(t, dir, zarr.Writable(), zarr.AllowLossy())))
}

func TestStale(t *testing.T) {
	for name, meta := range map[string]string{
		"removed": "", "cut": v2("2", uncompressed), "retyped": strings.Replace(v2("4", uncompressed), "<f4", "<i4", 1),
	} {
		for _, op := range []func(*zarr.Array) error{
			func(a *zarr.Array) error { return errOf(readAll(t, a)) },
			func(a *zarr.Array) error { return zarr.Write(t.Context(), a, []float32{1}, dims{3}, dims{1}) },
			func(a *zarr.Array) error { return zarr.Write(t.Context(), a, []float32{1, 2}, dims{2}, dims{2}) },
		} {
			dir := t.TempDir()
			put(t, dir, "a/.zarray", v2("4", uncompressed))
			a := array(t, openUnchecked(t, dir, zarr.Writable()), "a")
			if must(t, os.RemoveAll(dir+"/a")); meta != "" {
				put(t, dir, "a/.zarray", meta)
			}
			wantKind(t, op(a), zarr.ErrStale)
			if _, err := os.Stat(dir + "/a/1"); err == nil {
				t.Errorf("%s: a stale write was stored", name)
			}
		}
	}
}

func TestAnArrayOutlivesAnAppend(t *testing.T) {
	dir := t.TempDir()
	put(t, dir, "a/.zarray", v2("3", uncompressed))
	s := open(t, dir, zarr.Writable())
	old := array(t, s, "a")
	put(t, dir, "a/.zarray", v2("4", uncompressed))
	put(t, dir, "a/1", "aaaabbbb")
	must(t, old.WriteBox(t.Context(), []byte("cccc"), dims{2}, dims{1}))
	wantAll(t, old, append(make([]byte, 8), "cccc"...))
	wantAll(t, array(t, s, "a"), append(make([]byte, 8), "ccccbbbb"...))
}

func TestARefusedWriteIsRetriedOrKept(t *testing.T) {
	for _, recovers := range []bool{true, false} {
		var refusing atomic.Bool
		server, scratch := s3test.New(s3test.Amazon), t.TempDir()
		endpoint := zarr.WithEndpoint(s3test.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if refusing.Load() && r.Method == http.MethodPut {
				s3test.Refuse(w, http.StatusForbidden, "AccessDenied")
				return
			}
			server.ServeHTTP(w, r)
		})))
		s, err := zarr.Open(t.Context(), "s3://bucket", endpoint, zarr.Writable(), zarr.WithScratch(scratch))
		must(t, err)
		a, data := filled(t, s, "a", dims{8}, zarr.Layout{})
		refusing.Store(true)
		copy(data, "mine")
		wantKind(t, a.WriteBox(t.Context(), data[:4], dims{0}, dims{4}), nil)
		wantAll(t, a, data)
		if refusing.Store(!recovers); recovers {
			must(t, s.Close())
			wantAll(t, array(t, open(t, "s3://bucket", endpoint), "a"), data)
			continue
		}
		for range 2 {
			if err := s.Close(); !strings.Contains(fmt.Sprint(err), scratch) {
				t.Errorf("Close says %v", err)
			}
		}
		if kept, _ := filepath.Glob(scratch + "/*/a.raw"); len(kept) != 1 || !bytes.Equal([]byte(get(t, "/", kept[0])), data[:4]) {
			t.Errorf("the bytes are not in %v", kept)
		}
	}
}
