package catalog

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

func TestHierarchy(t *testing.T) {
	everywhere(t, objects{
		".zgroup": groupV2, ".DS_Store": "", "notes/a/b.txt": "", "orphan/.zattrs": "{}",
		"both/zarr.json": arrayV3, "both/.zarray": arrayV2, "both/c/0": "ab",
		"bad/.zarray": "{", "empty/zarr.json": "", "torn/zarr.json": "{", "torn/x/zarr.json": arrayV3,
		"g/.zgroup": groupV2, "g/.zattrs": "oops", "g/温 度/.zarray": arrayV2,
		"plain/0/1/.zarray": arrayV2,
	}, func(t *testing.T, f *fixture) {
		f.wantTree("/ bad! both empty! g/! g/温 度 plain~ plain/0~ plain/0/1 torn/! torn/x")
		if n := f.node("both"); n.Format != 3 || n.Modified.IsZero() {
			t.Errorf("got %+v", n)
		}
		for _, path := range []string{"notes", "orphan", "nothing", ".DS_Store", "both/c", "../x", "g/", "/g"} {
			f.wantError(path, store.ErrNotFound)
		}
	})
}

func TestRoots(t *testing.T) {
	inMemory(t, nil).wantTree("~")
	if n := inMemory(t, objects{"zarr.json": arrayV3}).node(""); n.Name() != "array" || n.Array == nil {
		t.Errorf("got %+v", n)
	}
}

func TestANodeLastsAsLongAsItsMetadata(t *testing.T) {
	everywhere(t, objects{"a/.zarray": arrayV2}, func(t *testing.T, f *fixture) {
		var nodes [8]*Node
		var group sync.WaitGroup
		for i := range nodes {
			group.Go(func() { nodes[i], _ = f.Refresh(t.Context(), "a") })
		}
		group.Wait()
		first := f.put(objects{"a/.zarray": arrayV2, "a/3.3": "data"}).node("a")
		for _, n := range nodes {
			if n != first {
				t.Error("unchanged metadata gave another node")
			}
		}
		f.put(objects{"a/.zattrs": `{"units":"K"}`})
		before := f.requests()
		if n, _ := f.Lookup(t.Context(), "a"); n != first || f.requests() != before {
			t.Error("a recent answer was not reused")
		}
		f.wait(remoteLifetime)
		if n, _ := f.Lookup(t.Context(), "a"); len(n.Attributes) != 1 {
			t.Errorf("got attributes %v", n.Attributes)
		}
	})
}

func TestALargeGroupIsNotListedOrRead(t *testing.T) {
	content := objects{"zarr.json": groupV3 + strings.Repeat(" ", largeDocument)}
	for i := range 300 {
		content[fmt.Sprint(i, "/zarr.json")] = arrayV3
	}
	f := onServer(t, server{}, content)
	f.node("")
	f.node("17")
	if f.faults.Calls(storetest.OpList) > 0 || f.requests() > 2*len(nodeDocuments) {
		t.Errorf("two lookups took %d requests", f.requests())
	}
	gets := f.faults.Calls(storetest.OpGet)
	if f.node(""); f.faults.Calls(storetest.OpGet) != gets {
		t.Error("a large unchanged document was read again")
	}
	before := f.requests()
	children, err := f.Children(t.Context(), "")
	if len(children) != 300 || err != nil || f.requests()-before > 301 {
		t.Errorf("got %d children in %d requests, %v", len(children), f.requests()-before, err)
	}
}

func TestAListingAnswersForItsFiles(t *testing.T) {
	f := onServer(t, server{}, objects{"zarr.json": groupV3, "a.b/zarr.json": arrayV3, "a.b.json/zarr.json": groupV3})
	_, err := f.Children(t.Context(), "")
	must(t, err)
	f.put(objects{"new.one/zarr.json": arrayV3, "a.b.later/zarr.json": groupV3})
	finds := func(path string) bool {
		n, _ := f.Lookup(t.Context(), path)
		return n != nil
	}
	before := f.requests()
	if !f.RulesOutGroup("a.b.ome.tif") || f.RulesOutGroup("a.b.json") || !finds("a.b.json") || !finds("a.b") || f.requests() != before {
		t.Errorf("wrong answers, or %d requests", f.requests()-before)
	}
	if !finds("new.one") {
		t.Error("the listing hid a new array")
	}
	if !finds("a.b.later") || f.RulesOutGroup("a.b.later") {
		t.Error("the listing hid a group that has been seen since")
	}
	if f.wait(maxAbsence); f.RulesOutGroup("a.b.ome.tif") {
		t.Error("the listing did not expire")
	}
}

func TestCandidatesAreFetchedTogether(t *testing.T) {
	f := onServer(t, server{}, objects{".zgroup": groupV2})
	var arrived sync.WaitGroup
	arrived.Add(len(nodeDocuments))
	met := storetest.Expect(t, "a meeting of the requests")
	f.faults.SetHook(func(string, string) error {
		arrived.Done()
		arrived.Wait()
		met()
		return nil
	})
	if n := f.node(""); n.Format != 2 {
		t.Errorf("got %+v", n)
	}
}

func TestTheCacheIsBounded(t *testing.T) {
	f := onServer(t, server{}, nil)
	const budget = 20 << 10
	f.cache = newCache(budget)
	for i := range 200 {
		f.put(objects{fmt.Sprint(i, "/zarr.json"): arrayV3}).node(fmt.Sprint(i))
		f.wantError(fmt.Sprint("missing", i), store.ErrNotFound)
	}
	count, used := f.cache.entries.Len(), int64(0)
	for range count {
		k, e, _ := f.cache.entries.Oldest()
		f.cache.entries.Remove(k)
		used += entryCost + int64(len(k.path)) + e.weight
	}
	if used > budget || count > 40 {
		t.Errorf("%d entries use %d bytes", count, used)
	}
}

func TestAFailedRequestIsNeverAbsence(t *testing.T) {
	content := objects{
		".zmetadata":      `{"metadata":{"plain/a/.zarray":{}}}`,
		"plain/a/.zarray": arrayV2, "plain/a/.zattrs": `{"a":1}`, "plain/a/0/0": "data",
	}
	for _, kind := range []server{{}, {unlisted: true}} {
		for n := 1; ; n++ {
			f := onServer(t, kind, content)
			failed := f.failRequest(n)
			var last *Node
			err := f.Walk(t.Context(), "", func(n *Node) error { last = n; return nil })
			if !failed() {
				break
			}
			if err != nil {
				wantError(t, err, errBroken)
			} else if last.Array == nil || len(last.Attributes) != 1 {
				t.Errorf("request %d failed, and the walk ended in %+v", n, last)
			}
			f.wantTree("~ plain~ plain/a")
		}
	}
}

func TestAnUnreadableChildLeavesItsSiblings(t *testing.T) {
	everywhere(t, objects{"a/zarr.json": arrayV3, "b/zarr.json": arrayV3}, func(_ *testing.T, f *fixture) {
		f.faults.SetHook(func(_, key string) error {
			if strings.HasPrefix(key, "a/") {
				return fs.ErrPermission
			}
			return nil
		})
		f.wantTree("~ a! b")
		f.wantError("a", fs.ErrPermission)
	})
}

func TestAClosedDirectoryHindersNoOther(t *testing.T) {
	f := inMemory(t, objects{"lost+found/x": ""})
	f.faults.Inject(t, func(_, key string) error {
		if strings.Contains(key, "lost+found") {
			return fs.ErrPermission
		}
		return nil
	})
	must(t, f.Discard(t.Context(), f.draft("", "data")))
	f.put(objects{"top/lost+found/x": "", "top/z/a/zarr.json": arrayV3}).wantTree("~ lost+found! top~ top/lost+found! top/z~ top/z/a")
}

func TestAnOversizedDocument(t *testing.T) {
	f := onDisk(t, objects{"a/.zarray": arrayV2, "a/.zattrs": "{}"})
	must(t, os.Truncate(filepath.Join(f.backing.String(), "a/.zattrs"), 1<<40))
	wantError(t, f.node("a").Err, metadata.ErrTooLarge)
}

func TestLinks(t *testing.T) {
	f := onDisk(t, objects{"zarr.json": groupV3, "g/zarr.json": groupV3, "g/a/zarr.json": arrayV3})
	link := func(target, name string) {
		name = filepath.Join(f.backing.String(), name)
		must(t, os.MkdirAll(filepath.Dir(name), 0o700))
		must(t, os.Symlink(target, name))
	}
	link(".", "g/self")
	link("..", "g/up")
	link("g/a", "alias")
	link("knot", "knot")
	// These make 2^30 paths and no loop.
	for i := range 30 {
		link(fmt.Sprint("../", i+1), fmt.Sprint("maze/", i, "/left"))
		link(fmt.Sprint("../", i+1), fmt.Sprint("maze/", i, "/right"))
	}
	f.wantTree("/ alias g/ g/a")
	if f.requests() > 6*MaxSearch {
		t.Errorf("it took %d requests", f.requests())
	}
}

func TestDepthIsLimited(t *testing.T) {
	content := objects{}
	for path := ""; len(path) < 4*MaxDepth; path += "g/" {
		content[path+"zarr.json"] = groupV3
	}
	err := inMemory(t, content).Walk(t.Context(), "", func(*Node) error { return nil })
	if err == nil || !strings.Contains(err.Error(), "nest deeper") {
		t.Errorf("got %v", err)
	}
}

func TestALargeTreeDoesNotHideItsNeighbour(t *testing.T) {
	content := objects{"top/z/deep/er/zarr.json": arrayV3}
	for i := range 2 * MaxSearch {
		content[fmt.Sprint("top/junk/", i, "/file")] = ""
	}
	inMemory(t, content).wantTree("~ top~ top/z~ top/z/deep~ top/z/deep/er")
}

func TestStoresWithNoListing(t *testing.T) {
	hostile := `"../up":{},"/abs":{},"g//x":{},"g/../../up":{},"nul\u0000":{},"":{},`
	for name, content := range map[string]objects{
		"v2": {
			".zgroup": groupV2, "g/.zgroup": groupV2, "g/a/.zarray": arrayV2, "plain/b/.zarray": arrayV2, "extra/.zarray": arrayV2,
			".zmetadata": `{"metadata":{` + strings.ReplaceAll(hostile, `":`, `/.zarray":`) +
				`"g/.zgroup":{},"g/a/.zarray":{"shape":[1]},"gone/.zarray":` + arrayV2 + `,"plain/b/.zarray":{}}}`,
		},
		"v3": {
			"g/a/zarr.json": arrayV3, "plain/b/zarr.json": arrayV3, "extra/zarr.json": arrayV3,
			"g/zarr.json": `{"zarr_format":3,"node_type":"group","consolidated_metadata":{"metadata":{}}}`,
			"zarr.json": `{"zarr_format":3,"node_type":"group","consolidated_metadata":{"metadata":{` + hostile +
				`"g":{},"g/a":{"shape":[1]},"gone":` + arrayV3 + `,"plain/b":{}}}}`,
		},
	} {
		for _, kind := range []server{{unlisted: true}, {secretive: true}} {
			t.Run(fmt.Sprint(name, kind), func(t *testing.T) {
				f := onServer(t, kind, content)
				f.faults.SetHook(func(_, key string) error {
					if store.CheckPrefix(key) != nil {
						t.Errorf("asked for %q", key)
					}
					return nil
				})
				f.wantTree("/ g/ g/a plain~ plain/b")
				if f.node("g/a").Array.Shape[0] == 1 || f.node("extra").Array == nil {
					t.Error("the copy beat a node's own metadata")
				}
				f.wantError("gone", store.ErrNotFound)
				f.wantError("extra.npy", store.ErrNotFound)
			})
		}
	}
}

func TestNothingToListFrom(t *testing.T) {
	f := onServer(t, server{unlisted: true}, objects{".zgroup": groupV2, "a/.zarray": arrayV2})
	_, err := f.Children(t.Context(), "")
	wantError(t, err, store.ErrNoListing)
	if f.node("a").Array == nil {
		t.Error("the array does not open by name")
	}
}

func TestImagesNameTheirOwnChildren(t *testing.T) {
	onServer(t, server{unlisted: true}, objects{
		".zgroup": groupV2, ".zattrs": `{"plate":{"wells":[{"path":"A/1"},{"path":"../x"}]}}`,
		"A/1/.zgroup": groupV2, "A/1/.zattrs": `{"well":{"images":[{"path":"0"}]}}`,
		"A/1/0/zarr.json":    `{"zarr_format":3,"node_type":"group","attributes":{"ome":{"multiscales":[{"datasets":[{"path":"s0"}]}]}}}`,
		"A/1/0/s0/zarr.json": arrayV3,
	}).wantTree("/ A~ A/1/ A/1/0/ A/1/0/s0")
}

func TestExpiredCredentialsAreNotAbsence(t *testing.T) {
	f := onServer(t, server{secretive: true}, objects{".zgroup": groupV2, "a/.zarray": arrayV2})
	f.node("")
	f.node("a")
	f.faults.SetHook(func(string, string) error { return fs.ErrPermission })
	f.wait(time.Hour)
	f.wantError("a", fs.ErrPermission)
	if _, err := f.another().Lookup(t.Context(), "nothing"); !errors.Is(err, fs.ErrPermission) {
		t.Errorf("with nothing readable, a denial gave %v", err)
	}
}
