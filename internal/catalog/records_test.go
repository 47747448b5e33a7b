package catalog

import (
	"encoding/json"
	"fmt"
	"path"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/zarrfs/zarrfs/internal/metadata"
)

const debris = ".0123456789abcdef0123456789abcdef.partial"

func TestDebrisIsNoObstacle(t *testing.T) {
	content := objects{
		".zgroup": groupV2, "g/.zgroup": groupV2, "g/.zattrs" + debris: "", "g/a/.zarray": arrayV2, "g/a/0" + debris: "",
		"g/never/.zarray" + debris: "", "h/.zgroup": groupV2, "h/mine.partial": "",
	}
	everywhere(t, content, func(t *testing.T, f *fixture) {
		for _, path := range []string{"g/a", "g", "h"} {
			must(t, f.Delete(t.Context(), path))
		}
		f.wantKeys(".zgroup", "h/mine.partial")
	})
}

func TestACopyWithNoDot(t *testing.T) {
	copied := `{"metadata":{".zgroup":` + groupV2 + `,"a/.zarray":` + arrayV2 + `}}`
	onServer(t, server{unlisted: true}, objects{".zgroup": groupV2, "zmetadata": copied, "a/.zarray": arrayV2}).wantTree("/ a")
	content := objects{
		".zgroup": groupV2, "zmetadata/.zgroup": groupV2, "g/.zgroup": groupV2, "g/zmetadata": copied, "g/a/.zarray": arrayV2,
		"h/.zgroup": groupV2, "h/zmetadata": "notes",
	}
	everywhere(t, content, func(t *testing.T, f *fixture) {
		f.create("g/b")
		must(t, f.Delete(t.Context(), "g/a"))
		if got := f.content("")["g/zmetadata"]; !strings.Contains(got, "b/.zarray") || strings.Contains(got, "a/.zarray") {
			t.Errorf("the copy is %s", got)
		}
		for _, path := range []string{"g/b", "g", "h"} {
			must(t, f.Delete(t.Context(), path))
		}
		f.wantKeys(".zgroup", "zmetadata/.zgroup", "h/zmetadata")
	})
}

// netCDFStores has a store as netCDF-C 4.9.3 spells it, and as 4.8.1 does.
func netCDFStores() map[string]objects {
	const array = `{"zarr_format":2,"shape":[4],"chunks":[2],"dtype":"|u1","order":"C","fill_value":0,"compressor":null`
	stores := map[string]objects{
		"new": {
			".zgroup": groupV2, "a/.zarray": array + "}",
			".zattrs":   `{"_nczarr_superblock":{},"_nczarr_group":{"dimensions":{"t":{"size":4,"unlimited":1}},"arrays":["a"],"groups":[]}}`,
			"a/.zattrs": `{"_ARRAY_DIMENSIONS":["t"],"_nczarr_array":{"dimension_references":["/t"]}}`,
		},
		"old": {
			".zgroup":   `{"zarr_format":2,"_NCZARR_SUPERBLOCK":{},"_NCZARR_GROUP":{"dims":{"t":4},"vars":["a"],"groups":[]}}`,
			"a/.zarray": array + `,"_NCZARR_ARRAY":{"dimrefs":["/t"]}}`, "a/.zattrs": `{"_ARRAY_DIMENSIONS":["t"]}`,
		},
	}
	for _, s := range stores {
		var entries []string
		for key, text := range s {
			entries = append(entries, fmt.Sprintf("%q:%s", key, text))
		}
		slices.Sort(entries)
		s[".zmetadata"] = `{"metadata":{` + strings.Join(entries, ",") + `}}`
	}
	return stores
}

// netCDFNode is what netCDF-C reads of a node, in both spellings.
type netCDFNode struct {
	Shape []float64
	Group struct {
		Dimensions, Dims     map[string]any
		Arrays, Vars, Groups []string
	} `json:"_nczarr_group"`
	Array struct {
		References []string `json:"dimension_references"`
		Dimrefs    []string
	} `json:"_nczarr_array"`
}

// asNetCDF returns the arrays that the records lead to, and fails where one leads nowhere.
func (f *fixture) asNetCDF(group string) (lines []string) {
	f.t.Helper()
	content := f.content("")
	read := func(dir, document string) (n netCDFNode) {
		key := strings.TrimPrefix(path.Join(dir, document), "/")
		must(f.t, json.Unmarshal([]byte(content[key]), &n))
		_ = json.Unmarshal([]byte(content[path.Join(path.Dir(key), ".zattrs")]), &n) // There may be none.
		return n
	}
	g := read(group, ".zgroup").Group
	for _, name := range slices.Concat(g.Arrays, g.Vars) {
		a := read(path.Join(group, name), ".zarray")
		for i, reference := range slices.Concat(a.Array.References, a.Array.Dimrefs) {
			home := read(path.Dir(reference), ".zgroup").Group
			size := home.Dimensions[path.Base(reference)]
			if unlimited, ok := size.(map[string]any); ok {
				size = unlimited["size"]
			} else if size == nil {
				size = home.Dims[path.Base(reference)]
			}
			if size == nil {
				f.t.Errorf("%s refers to %s, which is not defined", name, reference)
			}
			lines = append(lines, fmt.Sprintf("%s:%s=%v/%v", path.Join(group, name), reference, a.Shape[i], size))
		}
	}
	for _, name := range g.Groups {
		lines = append(lines, f.asNetCDF(path.Join(group, name))...)
	}
	slices.Sort(lines)
	return lines
}

func (f *fixture) wantRecords(want ...string) {
	f.t.Helper()
	if got := f.asNetCDF(""); !slices.Equal(got, want) {
		f.t.Errorf("netCDF-C finds %q, want %q", got, want)
	}
	var copied struct{ Metadata map[string]any }
	own, content := map[string]any{}, f.content("")
	must(f.t, json.Unmarshal([]byte(content[".zmetadata"]), &copied))
	for key, text := range content {
		if slices.Contains(nodeDocuments, path.Base(key)) {
			var document any
			must(f.t, json.Unmarshal([]byte(text), &document))
			own[key] = document
		}
	}
	if !reflect.DeepEqual(copied.Metadata, own) {
		f.t.Errorf("the copy says %v, and the nodes %v", copied.Metadata, own)
	}
}

func (f *fixture) rename(path string, names ...string) error {
	_, err := f.Edit(f.t.Context(), path, func(*Node) (metadata.Edit, error) { return metadata.Rename(names), nil })
	return err
}

func TestNCZarrRecordsFollowEveryChange(t *testing.T) {
	for name, content := range netCDFStores() {
		t.Run(name, func(t *testing.T) {
			everywhere(t, content, func(t *testing.T, f *fixture) {
				f.create("g/b")
				f.wantRecords("a:/t=4/4", "g/b:/g/b_dim_0=4/4")
				must(t, f.rename("g/b", "t"))
				must(t, f.setLength("a", f.node("a").Array, 6))
				must(t, f.rename("g/b", "t"))
				f.wantRecords("a:/t=6/6", "g/b:/t=4/6")
				must(t, f.rename("g/b", "u"))
				if err := f.rename("g/b", "t"); err == nil || !strings.Contains(err.Error(), `"t" has the length 4`) {
					t.Errorf("got %v", err)
				}
				must(t, f.Delete(t.Context(), "a"))
				must(t, f.rename("g/b", "t"))
				f.wantRecords("g/b:/t=4/4")
			})
		})
	}
}

func TestAChangeThatStopsAnywhereLeavesRecordsThatLeadSomewhere(t *testing.T) {
	for n, stopped := 1, true; stopped; n++ {
		f := inMemory(t, netCDFStores()["new"])
		failed := f.failRequest(n)
		_ = f.rename("a", "day")
		stopped = failed()
		f.asNetCDF("")
		must(t, f.rename("a", "day"))
		f.wantRecords("a:/day=4/4")

		failed = f.failRequest(n)
		_ = f.Delete(t.Context(), "a")
		stopped = failed() || stopped
		f.asNetCDF("")
	}
}

func TestConcurrentChangesAllLand(t *testing.T) {
	everywhere(t, netCDFStores()["new"], func(t *testing.T, f *fixture) {
		var writers sync.WaitGroup
		for i := range 4 {
			own, name := f.another(), fmt.Sprint("w", i)
			draft := own.draft(name, "data")
			writers.Go(func() {
				_, err := own.Publish(t.Context(), draft)
				for _, path := range []string{"", "a"} {
					if err == nil {
						_, err = own.Edit(t.Context(), path, func(n *Node) (metadata.Edit, error) {
							return metadata.Assign(n.Attributes, metadata.Attributes{{Name: name, Value: true}}), nil
						})
					}
				}
				if err != nil {
					t.Error(err)
				}
			})
		}
		writers.Wait()
		f.wantRecords("a:/t=4/4", "w0:/w0_dim_0=4/4", "w1:/w1_dim_0=4/4", "w2:/w2_dim_0=4/4", "w3:/w3_dim_0=4/4")
		for _, key := range []string{".zattrs", "a/.zattrs"} {
			if text := f.content("")[key]; strings.Count(text, "true") != 4 {
				t.Errorf("%s is %s", key, text)
			}
		}
	})
}
