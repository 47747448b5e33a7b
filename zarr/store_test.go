package zarr_test

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"

	"github.com/zarrfs/zarrfs/zarr"
)

func TestWalkingGroups(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	s := open(t, dir, zarr.Writable())
	filled(t, s, "/g/z/", dims{1}, zarr.Layout{})
	filled(t, s, "h", dims{1}, zarr.Layout{})
	must(t, errOf(s.CreateGroup(ctx, "g/a/b")))
	put(t, dir, "plain/x/zarr.json", `{"zarr_format": 3, "node_type": "group", "attributes": {"b": NaN, "a": 18446744073709551615}}`)

	var seen []zarr.Entry
	must(t, s.Walk(ctx, "/", func(e zarr.Entry) error { seen = append(seen, e); return nil }))
	if got, want := fmt.Sprint(seen), "[{ false} {g false} {g/a false} {g/a/b false} {g/z true} {h true} {plain false} {plain/x false}]"; got != want {
		t.Errorf("walked %s, want %s", got, want)
	}
	g, err := s.Group(ctx, "g")
	must(t, err)
	if children, err := g.Children(ctx); err != nil || g.Path() != "g" || !slices.Equal(children, []zarr.Entry{{Path: "g/a"}, {Path: "g/z", IsArray: true}}) {
		t.Errorf("%q has %v, %v", g.Path(), children, err)
	}
	for path, want := range map[string]string{"g": "{}", "plain": "{}", "plain/x": `{"b":"NaN","a":18446744073709551615}`} {
		g, err := s.Group(ctx, path)
		if must(t, err); string(g.Attributes()) != want {
			t.Errorf("%q has the attributes %s, want %s", path, g.Attributes(), want)
		}
	}
	visits := 0
	if err := s.Walk(ctx, "g", func(zarr.Entry) error { visits++; return errors.Join(s.Close(), io.EOF) }); !errors.Is(err, io.EOF) || visits != 1 {
		t.Errorf("%d visits, then %v", visits, err)
	}
}

func TestACallerCannotChangeAnArraysDescription(t *testing.T) {
	shape, chunks := dims{4, 6}, dims{2, 3}
	a, data := filled(t, open(t, t.TempDir(), zarr.Writable()), "a", shape, zarr.Layout{Chunks: chunks, Fill: "7"})
	shape[0], chunks[0], a.Shape()[0], a.Chunks()[0], a.FillValue()[0], a.Attributes()[0] = 0, 0, 0, 0, 0, 0
	if got := fmt.Sprintf("%v %v %v %s %s", a.Shape(), a.Chunks(), a.FillValue(), a.Type(), a.Attributes()); got != "[4 6] [2 3] [7] |u1 {}" {
		t.Error(got)
	}
	wantAll(t, a, data)
}
