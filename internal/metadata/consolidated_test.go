package metadata

import (
	"bytes"
	"slices"
	"strings"
	"testing"
)

const (
	copyV3 = "\uFEFF{\"attributes\": {\"n\": NaN, \"metadata\": 1.50},\r\n \"consolidated_metadata\" : {\"kind\":\"inline\", \"metadata\": {" +
		` "a": {"odd": 1e2} , "a/x": {}, "ab": {}, "ab/y": {"\u00e9": "}"}` + "\n}, \"later\": [1]}}\n"
	copyV2 = `{"metadata": {".zgroup": {}, "a/.zgroup": {}, "a/.zattrs": {}, "a/x/.zarray": {}}, "zarr_consolidated_format": 1}`
)

func consolidated(t *testing.T, name, text string) *Consolidated {
	t.Helper()
	c, err := ParseConsolidated(Document{name, []byte(text)})
	if c == nil || string(c.Text()) != text {
		t.Fatalf("%s: got %+v, %v", text, c, err)
	}
	return c
}

func set(t *testing.T, c *Consolidated, path, name string) {
	t.Helper()
	if err := c.Set(path, []Document{{name, []byte("\uFEFF{\"new\": NaN}\n")}}); err != nil {
		t.Fatal(err)
	}
}

func TestEditsLeaveAllOtherBytes(t *testing.T) {
	c := consolidated(t, NodeV3, copyV3)
	set(t, c, `a/"z"`, NodeV3)
	set(t, c, "other format", ArrayV2)
	want := strings.Replace(copyV3, `"a/x": {},`, `"a/x": {},`+"\n    "+`"a/\"z\"": {"new": NaN},`, 1)
	if got := string(c.Text()); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	c.Remove("a")
	want = strings.Replace(copyV3, ` "a": {"odd": 1e2} , "a/x": {},`, "", 1)
	if got := string(c.Text()); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	c.Remove("ab")
	if paths := consolidated(t, NodeV3, string(c.Text())).Paths(); len(paths) > 0 {
		t.Errorf("got %q", paths)
	}
}

func TestSetReplacesOnlyItsNode(t *testing.T) {
	c := consolidated(t, ConsolidatedV2, copyV2)
	set(t, c, "a", GroupV2)
	if got := consolidated(t, ConsolidatedV2, string(c.Text())).Paths(); !slices.Equal(got, []string{"", "a", "a/x"}) {
		t.Errorf("got %q", got)
	}
}

func TestGroupsWithNoCopy(t *testing.T) {
	for _, text := range []string{`{}`, `{"consolidated_metadata": null}`, `{"metadata": {"a": {}}}`} {
		if c, err := ParseConsolidated(Document{NodeV3, []byte(text)}); c != nil || err != nil {
			t.Errorf("%s: got %v, %v", text, c, err)
		}
	}
}

func FuzzConsolidated(f *testing.F) {
	f.Add(NodeV3, []byte(copyV3))
	f.Add(ConsolidatedV2, []byte(copyV2))
	f.Add(ConsolidatedV2, []byte(`{"metadata":{ }}`))
	f.Fuzz(func(t *testing.T, name string, text []byte) {
		c, _ := ParseConsolidated(Document{name, text})
		if c == nil || c.Has("new") {
			return
		}
		set(t, c, "new", NodeV3)
		set(t, c, "new2", ArrayV2)
		edited := consolidated(t, name, string(c.Text()))
		if len(edited.Paths()) != len(c.Paths()) || !edited.Has("new") && !edited.Has("new2") {
			t.Errorf("got %s", c.Text())
		}
		if c, _ = ParseConsolidated(Document{name, text}); !bytes.Equal(c.Text(), text) {
			t.Errorf("an unedited copy became %s", c.Text())
		}
	})
}
