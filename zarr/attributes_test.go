package zarr_test

import (
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/zarrfs/zarrfs/zarr"
)

func TestSettingAttributes(t *testing.T) {
	_, endpoint := bucket(t)
	for _, location := range []string{t.TempDir(), "s3://bucket/new"} {
		ctx, s := t.Context(), open(t, location, endpoint, zarr.Writable())
		for path, format := range map[string]int{"v2": 2, "v3": 3} {
			old, err := s.CreateArray(ctx, path, dims{2, 2}, "uint8", zarr.Layout{Format: format})
			must(t, err)
			must(t, errOf(old.SetAttributes(ctx, map[string]any{"big": uint64(math.MaxUint64), "gone": 1, "o": map[string]int{"x": 1}})))
			a, err := old.SetAttributes(ctx, map[string]any{"o": map[string]int{"y": 2}}, "gone", "never")
			must(t, err)
			const want = `{"big":18446744073709551615,"o":{"y":2}}`
			if got := string(a.Attributes()); got != want || string(array(t, s, path).Attributes()) != want {
				t.Errorf("%s has %s", path, got)
			}
			a, err = old.SetDimensionNames(ctx, "y", "x")
			must(t, err)
			if names := a.DimensionNames(); len(names) != 2 || names[1] != "x" {
				t.Errorf("%s has the names %q", path, names)
			}
			must(t, a.WriteBox(ctx, []byte{1}, dims{0, 0}, dims{1, 1}))
			wantKind(t, errOf(a.SetDimensionNames(ctx, "y")), zarr.ErrInvalid)
			wantKind(t, errOf(a.SetAttributes(ctx, map[string]any{"f": func() {}})), zarr.ErrInvalid)
			if a, err = a.SetDimensionNames(ctx); err != nil || a.DimensionNames() != nil {
				t.Errorf("the names stay: %v", err)
			}
		}
		g, err := s.Group(ctx, "")
		must(t, err)
		if g, err = g.SetAttributes(ctx, map[string]any{"title": "t"}); err != nil || string(g.Attributes()) != `{"title":"t"}` {
			t.Errorf("the group's attributes were not set: %v", err)
		}
	}
}

func TestAttributesThatCannotBeSet(t *testing.T) {
	dir, values := t.TempDir(), map[string]any{"a": 1}
	a, err := open(t, dir, zarr.Writable()).CreateArray(t.Context(), "a", dims{2}, "uint8", zarr.Layout{})
	must(t, err)
	wantKind(t, errOf(array(t, open(t, dir), "a").SetAttributes(t.Context(), values)), zarr.ErrReadOnly)
	must(t, os.RemoveAll(filepath.Join(dir, "a")))
	wantKind(t, errOf(a.SetAttributes(t.Context(), values)), zarr.ErrStale)
}
