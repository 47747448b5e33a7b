package catalog

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

const (
	copiedV3 = `{"zarr_format":3, "node_type":"group","attributes":{"n":NaN},"consolidated_metadata":{"metadata":{}}}`
	copiedV2 = `{"metadata": {".zgroup": {"zarr_format": 2}}, "zarr_consolidated_format": 1}`
)

func (f *fixture) wantCopy(key string, want ...string) {
	f.t.Helper()
	copied, err := metadata.ParseConsolidated(metadata.Document{Name: baseName(key), Text: []byte(f.content("")[key])})
	must(f.t, err)
	slices.Sort(want)
	if got := slices.Sorted(slices.Values(copied.Paths())); !slices.Equal(got, want) {
		f.t.Errorf("%s describes %q, want %q", key, got, want)
	}
}

func (f *fixture) wantRefusal(path string, want error) {
	f.t.Helper()
	before := f.content("")
	_, err := f.Draft(f.t.Context(), path, small)
	if wantError(f.t, err, want); !maps.Equal(f.content(""), before) {
		f.t.Errorf("refusing %q changed the store", path)
	}
}

func TestADraftIsSeenOncePublished(t *testing.T) {
	everywhere(t, nil, func(t *testing.T, f *fixture) {
		d := f.draft("g/a", "data")
		f.another().wantTree("~")
		n, err := f.Publish(t.Context(), d)
		if must(t, err); n != d.Node || f.node("g/a") != n {
			t.Error("the published node is not the draft's")
		}
		must(t, f.Discard(t.Context(), d))
		f.wantTree("/ g/ g/a")
		f.wantKeys("zarr.json", "g/zarr.json", "g/a/zarr.json", "g/a/c/0")
	})
}

func TestNewNodesFollowTheStoresFormat(t *testing.T) {
	for _, content := range []objects{{".zgroup": groupV2}, {"old/.zarray": arrayV2}} {
		f := inMemory(t, content)
		f.create("a")
		g, err := f.CreateGroup(t.Context(), "g/h", 0)
		if must(t, err); g.Format != 2 || f.node("a").Format != 2 || f.node("g").Format != 2 {
			t.Errorf("%v became %v", content, f.content(""))
		}
		_, err = f.CreateGroup(t.Context(), "g", 0)
		wantError(t, err, ErrExists)
	}
}

func TestNothingIsWrittenAboveTheStore(t *testing.T) {
	for name, top := range map[string]objects{
		"in a plain directory": {"notes.txt": "mine"},
		"in another store":     {"zarr.json": copiedV3, "home/zarr.json": groupV3},
	} {
		t.Run(name, func(t *testing.T) {
			top["home/project/a.zarr/zarr.json"] = copiedV3
			everywhere(t, top, func(t *testing.T, f *fixture) {
				f.create("home/project/a.zarr/g/n")
				f.create("home/project/a.zarr/gone")
				_, err := f.CreateGroup(t.Context(), "home/project/a.zarr/h", 0)
				must(t, errors.Join(err, f.Delete(t.Context(), "home/project/a.zarr/gone")))
				f.wantCopy("home/project/a.zarr/zarr.json", "g", "g/n", "h")
				for key, text := range f.content("") {
					if !strings.HasPrefix(key, "home/project/a.zarr/") && top[key] != text {
						t.Errorf("%s was written", key)
					}
				}
			})
		})
	}
}

func TestANewStoreAmongOthers(t *testing.T) {
	everywhere(t, objects{"project/a.zarr/zarr.json": groupV3}, func(t *testing.T, f *fixture) {
		f.create("project/array")
		f.create("project/b.zarr/g/n")
		_, err := f.CreateGroup(t.Context(), "c.zarr", 0)
		must(t, err)
		f.wantTree("~ c.zarr/ project~ project/a.zarr/ project/array project/b.zarr/ project/b.zarr/g/ project/b.zarr/g/n")
	})
	f := inMemory(t, objects{".DS_Store": "", "lost+found/x": ""})
	f.create("a")
	f.wantTree("/ a")
}

func TestACopyThatSpansAPlainDirectoryStaysTrue(t *testing.T) {
	f := inMemory(t, objects{".zgroup": groupV2, ".zmetadata": `{"metadata": {"plain/g/.zgroup": {}}}`, "plain/g/.zgroup": groupV2})
	f.create("plain/g/a")
	f.wantCopy(".zmetadata", "plain/g", "plain/g/a")
	f.wantTree("/ plain~ plain/g/ plain/g/a")
}

func TestACopyBeyondOurLimitsIsNotLeftStale(t *testing.T) {
	deep := strings.Repeat("[", 2*metadata.MaxNesting) + strings.Repeat("]", 2*metadata.MaxNesting)
	f := inMemory(t, objects{".zgroup": groupV2, ".zmetadata": `{"metadata": {".zattrs": {"a": ` + deep + `}}}`, "a/.zarray": arrayV2})
	f.wantRefusal("b", metadata.ErrLimit)
	wantError(t, f.Delete(t.Context(), "a"), metadata.ErrLimit)
	f.wantKeys(".zgroup", ".zmetadata", "a/.zarray")
}

func TestWhatIsStoredIsNeverReplaced(t *testing.T) {
	everywhere(t, objects{
		"zarr.json": groupV3, "a/zarr.json": "broken", "g/.zgroup": groupV2, "plain/x/.zarray": arrayV2,
		"lost/c/0": "the only copy", "flat/0.0": "the only copy", "litter/.DS_Store": "", "litter/notes/x": "",
	}, func(_ *testing.T, f *fixture) {
		for _, path := range []string{"", "a", "a/inside", "g", "plain", "lost", "flat"} {
			f.wantRefusal(path, ErrExists)
		}
		for _, path := range []string{"zarr.json", "g/.zattrs", claimName, "../out", "\xff"} {
			f.wantRefusal(path, store.ErrBadKey)
		}
		f.create("litter")
	})
}

func TestDiscard(t *testing.T) {
	everywhere(t, objects{"README": "mine"}, func(t *testing.T, f *fixture) {
		for _, path := range []string{"a", ""} {
			must(t, f.Discard(t.Context(), f.draft(path, "data")))
			if entries, _ := f.backing.List(t.Context(), ""); len(entries) != 1 || entries[0].Name != "README" {
				t.Errorf("discarding %q left %v", path, entries)
			}
		}
	})
}

func TestOneDraftAtATime(t *testing.T) {
	everywhere(t, nil, func(t *testing.T, f *fixture) {
		d := f.draft("a", "first")
		for _, rival := range []*fixture{f, f.another()} {
			rival.wantRefusal("a", ErrExists)
			_, err := rival.CreateGroup(t.Context(), "a", 0)
			wantError(t, err, ErrExists)
		}
		_, err := f.Publish(t.Context(), d)
		must(t, err)
	})
}

func TestAnExpiredClaimPassesOn(t *testing.T) {
	everywhere(t, nil, func(t *testing.T, f *fixture) {
		stalled := f.draft("a", "stale")
		f.put(objects{"a/c/1": "stale"})
		heir := f.another()
		heir.wait(claimLease + time.Second)
		d := heir.draft("a", "fresh")

		_, err := f.Publish(t.Context(), stalled)
		wantError(t, err, ErrExists)
		must(t, f.Discard(t.Context(), stalled))
		_, err = heir.Publish(t.Context(), d)
		must(t, err)
		if f.wantKeys("zarr.json", "a/zarr.json", "a/c/0"); f.content("")["a/c/0"] != "fresh" {
			t.Error("the stalled writer's chunk survived")
		}
	})
}

func TestAClaimIsRenewed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := inMemory(t, nil)
		f.now = time.Now
		f.draft("a", "slow")
		time.Sleep(5*claimLease + time.Second)
		f.another().wantRefusal("a", ErrExists)
	})
}

func TestADeadWritersClaimPassesOnAtOnce(t *testing.T) {
	child := exec.Command(os.Args[0], "-test.run=^$")
	must(t, child.Run())
	leave := func(space string) objects {
		return objects{"a/c/1": "stale", "a/" + claimName: fmt.Sprintf(`{"process":{"pid":%d,"space":%q},"renewed":%q}`,
			child.Process.Pid, space, time.Now().Format(time.RFC3339))}
	}
	inMemory(t, leave("another machine")).wantRefusal("a", ErrExists)
	f := inMemory(t, leave(thisProcess().Space))
	f.create("a")
	f.wantKeys("zarr.json", "a/zarr.json", "a/c/0")
}

func TestAnotherProgramsArraySurvivesADraft(t *testing.T) {
	f := inMemory(t, objects{"zarr.json": groupV3})
	d := f.draft("a", "ours")
	f.put(objects{"a/.zarray": arrayV2, "a/0.0": "theirs"})
	_, err := f.Publish(t.Context(), d)
	wantError(t, err, ErrExists)
	must(t, f.Discard(t.Context(), d))
	f.wantKeys("zarr.json", "a/.zarray", "a/0.0", "a/c/0")
}

func TestDelete(t *testing.T) {
	everywhere(t, objects{
		".zgroup": groupV2, "g/.zgroup": groupV2, "g/.zattrs": "{}",
		"g/a/.zarray": arrayV2, "g/a/.zattrs": "{}", "g/a/0.0": "", "g/a/zarr.json": arrayV3, "g/a/c/0": "",
		"ab/.zarray": arrayV2, "ab/0/0": "", "ab/notes.txt": "mine",
	}, func(t *testing.T, f *fixture) {
		wantError(t, f.Delete(t.Context(), "g"), ErrNotEmpty)
		for _, path := range []string{"g/a", "g", "ab"} {
			must(t, f.Delete(t.Context(), path))
			_, err := f.Lookup(t.Context(), path)
			wantError(t, err, store.ErrNotFound)
			wantError(t, f.Delete(t.Context(), path), store.ErrNotFound)
		}
		if entries, _ := f.backing.List(t.Context(), ""); len(entries) != 2 {
			t.Errorf("the root holds %v", entries)
		}
		f.wantKeys(".zgroup", "ab/notes.txt")
	})
}

func TestDeleteARootArray(t *testing.T) {
	everywhere(t, objects{"zarr.json": arrayV3, "c/0": "", "c/1": "", ".git/HEAD": ""}, func(t *testing.T, f *fixture) {
		must(t, f.Delete(t.Context(), ""))
		f.wantKeys(".git/HEAD")
		f.wantTree("~")
		f.create("")
		f.wantKeys(".git/HEAD", "zarr.json", "c/0")
	})
}

func TestDeleteOnAFullDisk(t *testing.T) {
	f := inMemory(t, objects{"a/zarr.json": arrayV3, "a/c/0": ""})
	f.faults.Inject(t, func(op, _ string) error {
		if op == storetest.OpPut {
			return syscall.ENOSPC
		}
		return nil
	})
	must(t, f.Delete(t.Context(), "a"))
	f.wantKeys()
}

func TestCopiesStayTrue(t *testing.T) {
	f := inMemory(t, objects{"zarr.json": copiedV3, "g/zarr.json": copiedV3, "other/.zgroup": groupV2})
	f.create("g/h/a")
	f.create("other/a")
	f.wantCopy("zarr.json", "g", "g/h", "g/h/a")
	f.wantCopy("g/zarr.json", "h", "h/a")
	must(t, f.Delete(t.Context(), "g/h/a"))
	must(t, f.Delete(t.Context(), "g/h"))
	if f.wantCopy("zarr.json", "g"); f.content("")["g/zarr.json"] != copiedV3 {
		t.Errorf("the group became %s", f.content("")["g/zarr.json"])
	}

	f = inMemory(t, objects{".zgroup": groupV2, ".zmetadata": copiedV2, "g/.zgroup": groupV2, "g/.zattrs": "{}", "g/.zmetadata": "{"})
	f.create("g/a")
	f.wantCopy(".zmetadata", "", "g", "g", "g/a")
	if f.content("")["g/.zmetadata"] != "{" || !strings.Contains(f.logged.String(), "g/.zmetadata") {
		t.Error("a broken copy was not left alone, with a warning")
	}
}

func TestManyMountsCreateAtOnce(t *testing.T) {
	everywhere(t, objects{"zarr.json": copiedV3}, func(t *testing.T, f *fixture) {
		const mounts = 6
		var group sync.WaitGroup
		var won [mounts]bool
		want := []string{"g", "g/same"}
		for i := range mounts {
			m, own := f.another(), fmt.Sprint("g/", i)
			want = append(want, own)
			group.Go(func() {
				for _, path := range []string{"g/same", own} {
					d, err := m.Draft(t.Context(), path, small)
					if err == nil {
						m.put(objects{path + "/c/0": own})
						_, err = m.Publish(t.Context(), d)
						won[i] = won[i] || path != own
					}
					if err != nil && (path == own || d != nil || !errors.Is(err, ErrExists)) {
						t.Error(err)
					}
				}
			})
		}
		group.Wait()
		f.wantCopy("zarr.json", want...)
		winner := slices.Index(won[:], true)
		if slices.Contains(won[winner+1:], true) || f.content("")["g/same/c/0"] != fmt.Sprint("g/", winner) {
			t.Errorf("the winners are %v, and the chunk is %q", won, f.content("")["g/same/c/0"])
		}
	})
}

func TestPublishCanBeRetriedAfterAnyFailure(t *testing.T) {
	for n := 1; ; n++ {
		f := inMemory(t, objects{"zarr.json": copiedV3})
		d := f.draft("g/a", "data")
		failed := f.failRequest(n)
		_, err := f.Publish(t.Context(), d)
		if !failed() {
			break
		}
		if err != nil {
			wantError(t, err, errBroken)
			_, err = f.Publish(t.Context(), d)
			must(t, err)
		}
		f.wantKeys("zarr.json", "g/zarr.json", "g/a/zarr.json", "g/a/c/0")
		f.wantCopy("zarr.json", "g", "g/a")
	}
}

func TestAnArrayThatOutlastsItsDraftIsInTheCopy(t *testing.T) {
	outlasted := 0
	for n := 1; ; n++ {
		f := inMemory(t, objects{"zarr.json": copiedV3})
		d := f.draft("a", "data")
		failed := f.failRequest(n)
		_, err := f.Publish(t.Context(), d)
		if !failed() {
			break
		}
		if err == nil {
			continue
		}
		if must(t, f.Discard(t.Context(), d)); f.content("")["a/zarr.json"] != "" {
			f.wantKeys("zarr.json", "a/zarr.json", "a/c/0")
			f.wantCopy("zarr.json", "a")
			outlasted++
		}
	}
	if outlasted == 0 {
		t.Fatal("no failure came after the metadata was stored")
	}
}

func TestAFailedDeleteLeavesAllOrNothing(t *testing.T) {
	for n := 1; ; n++ {
		f := inMemory(t, objects{".zgroup": groupV2, "a/.zarray": arrayV2, "a/.zattrs": `{"a":1}`, "a/0.0": "old", "a/1.1": "old"})
		failed := f.failRequest(n)
		err := f.Delete(t.Context(), "a")
		if !failed() {
			break
		}
		if left := f.content(""); left["a/.zarray"] != "" {
			if err == nil || len(left) != 5 {
				t.Fatalf("request %d failed with %v, and left %v", n, err, left)
			}
			must(t, f.Delete(t.Context(), "a"))
		}
		f.create("a")
		f.wantKeys(".zgroup", "a/.zarray", "a/0")
	}
}

// Metadata must never be durable without its chunks, coming or going.
func TestSyncSeparatesMetadataFromChunks(t *testing.T) {
	f := inMemory(t, objects{"zarr.json": groupV3})
	d := f.draft("a", "data")
	var steps []string
	f.faults.SetHook(func(op, key string) error {
		if op == storetest.OpSync || op != storetest.OpGet && (key == "a/zarr.json" || key == "a/c") {
			steps = append(steps, op)
		}
		return nil
	})
	_, err := f.Publish(t.Context(), d)
	must(t, err)
	must(t, f.Delete(t.Context(), "a"))
	if got := strings.Join(steps, " "); got != "Sync Put Sync Delete Sync DeletePrefix Sync" {
		t.Errorf("got %s", got)
	}
}
