package meta

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/viewtest"
)

func parse(t *testing.T, s *viewtest.Store, kind view.Kind, path string) (fields map[string]any) {
	t.Helper()
	text := s.ReadAll(s.Build(kind, path))
	if err := json.Unmarshal(text, &fields); err != nil || fields == nil {
		t.Fatalf("%s is not a strict JSON object: %v", text, err)
	}
	return fields
}

func TestAttributesAreStrictJSON(t *testing.T) {
	s := viewtest.New(t)
	s.Group("g", `{"a": [NaN, -Infinity], "b\"": "<x>\n"}`)
	want := map[string]any{"a": []any{"NaN", "-Infinity"}, `b"`: "<x>\n"}
	if diff := cmp.Diff(want, parse(t, s, Group(), "g")); diff != "" {
		t.Error(diff)
	}
}

func TestUnreadableArraySaysWhy(t *testing.T) {
	s := viewtest.New(t)
	s.Array("a", "<q7", "{}", 3)
	if why, _ := parse(t, s, Array, "a")["error"].(string); !strings.Contains(why, "q7") {
		t.Errorf("error = %q", why)
	}
}

func TestRootArrayKeepsItsAttributes(t *testing.T) {
	s := viewtest.Empty(t)
	s.Array("", "<f4", `{"units": "K"}`, 3)
	if got := parse(t, s, Group(), ""); len(got) != 0 {
		t.Errorf("group.json = %v", got)
	}
	if diff := cmp.Diff(map[string]any{"units": "K"}, parse(t, s, Array, "")["attributes"]); diff != "" {
		t.Error(diff)
	}
	if text := string(s.ReadAll(s.Build(Array, ""))); !strings.Contains(text, `"dtype": "<f4"`) {
		t.Errorf("the type is not readable in %s", text)
	}
}

func TestBrokenAttributesAreNotShownAsNone(t *testing.T) {
	s := viewtest.New(t)
	s.Group("g", `{"a": `)
	env, n := s.Open("g")
	if _, err := Group().Build(t.Context(), env, n); err == nil || !strings.Contains(err.Error(), ".zattrs") {
		t.Errorf("got %v", err)
	}
}
