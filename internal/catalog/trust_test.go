package catalog

import (
	"context"
	"fmt"
	"math"
	"sync"
	"testing"
	"time"

	"github.com/zarrfs/zarrfs/internal/store"
)

// reader is a server that is mounted without --rw.
type reader struct{ server }

func (reader) Traits() store.Traits { return store.Traits{Remote: true} }

func readerOf(t *testing.T, s server, content objects) *fixture {
	f := onServer(t, s, content)
	s.Store = f.backing
	return open(t, f.backing, reader{s})
}

// asked counts the requests that a function makes, by operation and key.
func (f *fixture) asked(do func()) map[string]int {
	var mu sync.Mutex
	counts := map[string]int{}
	f.faults.SetHook(func(op, key string) error {
		mu.Lock()
		defer mu.Unlock()
		counts[op+" "+key]++
		return nil
	})
	defer f.faults.SetHook(nil)
	do()
	return counts
}

func (f *fixture) wantChildren(ctx context.Context, path string, want int) {
	f.t.Helper()
	if children, err := f.Children(ctx, path); len(children) != want {
		f.t.Errorf("%q has %d children, want %d: %v", path, len(children), want, err)
	}
}

func TestAReaderGuessesTheFormatFromTheGroup(t *testing.T) {
	content := objects{
		".zgroup": groupV2, "a/.zarray": arrayV2, "g/.zgroup": groupV2, "odd/zarr.json": arrayV3,
		".zmetadata": `{"metadata":{"a/.zarray":{},"g/.zgroup":{},"odd/.zarray":{}}}`,
	}
	for _, kind := range []server{{}, {unlisted: true}, {secretive: true}} {
		f := readerOf(t, kind, content)
		asked := f.asked(func() {
			f.wantChildren(t.Context(), "", 3)
			f.node("a")
		})
		if asked["Get a/.zarray"] != 2 || asked["Get a/zarr.json"]+asked["Get a/.zgroup"]+asked["Get g/zarr.json"] > 0 {
			t.Errorf("asked for %v", asked)
		}
		// A conversion leaves the old documents behind.
		f.put(objects{"zarr.json": groupV3, "a/zarr.json": arrayV3})
		if f.node("").Format != 3 || f.node("a").Format != 3 {
			t.Error("a conversion went unseen")
		}
	}
}

func TestOneCallAsksOnceHoweverSlowItIs(t *testing.T) {
	content := objects{"a/zarr.json": arrayV3, "zarr.json": `{"zarr_format":3,"node_type":"group","consolidated_metadata":{"metadata":{"a":{}}}}`}
	for _, kind := range []server{{}, {unlisted: true}} {
		f := readerOf(t, kind, content)
		f.wantChildren(t.Context(), "", 1)
		ctx := f.Since(t.Context(), f.now())
		asked := f.asked(func() {
			f.Count(ctx, "")
			for range 2 {
				f.wantChildren(ctx, "", 1)
				f.wait(time.Hour)
			}
		})
		if len(asked) != 3 || asked["Get zarr.json"] != 1 || asked["Get a/zarr.json"] != 1 || asked["List "] != 1 {
			t.Errorf("asked for %v", asked)
		}
	}
}

func TestTheTTLSparesEveryRepeat(t *testing.T) {
	for _, ttl := range []time.Duration{time.Hour, math.MaxInt64} {
		everywhere(t, objects{"zarr.json": groupV3, "a/zarr.json": arrayV3}, func(t *testing.T, f *fixture) {
			f.TTL = ttl
			look := func() {
				ctx := f.Since(t.Context(), f.now())
				f.wantChildren(ctx, "", 1)
				_, err := f.Lookup(ctx, "b")
				wantError(t, err, store.ErrNotFound)
			}
			look()
			f.put(objects{"b/zarr.json": arrayV3}).wait(time.Hour - time.Minute)
			if !f.RulesOutGroup("a.npy") {
				t.Error("the listing has expired")
			}
			if asked := f.asked(look); len(asked) > 0 {
				t.Errorf("asked for %v", asked)
			}
			if f.wait(time.Minute); ttl == time.Hour {
				f.wantChildren(t.Context(), "", 2)
			}
		})
	}
}

func TestTheTTLHidesNothingFromAWriter(t *testing.T) {
	everywhere(t, objects{"zarr.json": groupV3}, func(t *testing.T, f *fixture) {
		f.TTL = math.MaxInt64
		f.wantChildren(t.Context(), "", 0)
		f.create("g/a")
		f.wantChildren(f.Recent(t.Context()), "", 1)
		f.wantChildren(t.Context(), "g", 1)
		_, err := f.CreateGroup(t.Context(), "g/h", 0)
		must(t, err)
		f.wantChildren(t.Context(), "g", 2)
		must(t, f.Delete(t.Context(), "g/a"))
		f.wantChildren(t.Context(), "g", 1)

		f.wantChildren(t.Context(), "g/h", 0)
		_, err = f.Lookup(t.Context(), "g/h/b")
		wantError(t, err, store.ErrNotFound)
		f.put(objects{"g/h/b/zarr.json": arrayV3})
		_, err = f.Draft(t.Context(), "g/h/b", small)
		wantError(t, err, ErrExists)
		wantError(t, f.Delete(t.Context(), "g/h"), ErrNotEmpty)
		f.wantChildren(f.Fresh(t.Context()), "g/h", 1)
	})
}

func TestALongListingOutlastsItsNodes(t *testing.T) {
	content := objects{"zarr.json": groupV3}
	for i := range 1000 {
		content[fmt.Sprint(i, "/zarr.json")] = arrayV3
	}
	f := readerOf(t, server{}, content)
	f.wantChildren(t.Context(), "", 1000)
	f.wait(remoteLifetime + time.Second)
	asked := f.asked(func() {
		f.wantChildren(f.Recent(t.Context()), "", 1000) // for the size of group.nc
		_, err := f.Lookup(f.Recent(t.Context()), "999")
		must(t, err)
	})
	if len(asked) > 2 {
		t.Errorf("asked for %d things", len(asked))
	}
}
