package consolidated

import (
	"errors"
	"testing"
	"time"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/memstore"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

const arrayV3 = `{"attributes": {"x": NaN}, "node_type": "array"}`

type objects map[string]string

func (o objects) putIn(t *testing.T, s store.Store) *storetest.Faulty {
	for key, text := range o {
		_, err := s.Put(t.Context(), key, store.Any, []byte(text))
		storetest.Must(t, err)
	}
	return &storetest.Faulty{Store: s}
}

func copyV3(entries string) string {
	return `{"node_type":"group","consolidated_metadata":{"metadata":{` + entries + `}}}`
}

// open returns a Store, and a function that lets time pass for it.
func open(t *testing.T, under store.Store, ttl time.Duration) (*Store, func(time.Duration)) {
	s, err := Open(t.Context(), under, ttl)
	storetest.Must(t, err)
	now := time.Now()
	s.now = func() time.Time { return now }
	return s, func(d time.Duration) { now = now.Add(d) }
}

func TestMetadataComesFromTheCopy(t *testing.T) {
	for name, content := range map[string]objects{
		"zarr.json": {"zarr.json": copyV3(`"g": {}, "../up": {}, "": {}, "g/a": ` + arrayV3 + " ")},
		".zarray":   {".zmetadata": `{"metadata":{"../.zarray":{},"g/a/0":{},"g/.zgroup":{},"g/a/.zarray":` + arrayV3 + "\n}}"},
	} {
		content["g/a/"+name], content["g/a/0"], content["g/later/"+name] = "its own", "chunk", "{}"
		under := content.putIn(t, memstore.New())
		s, _ := open(t, under, 0)
		under.SetHook(func(op, key string) error { return errors.New("asked to " + op + " " + key) })
		storetest.WantObject(t, s, "g/a/"+name, []byte(arrayV3))
		storetest.WantListing(t, s, "g/a.npy")
		if entries, err := s.List(t.Context(), "g"); len(entries) != 2 {
			t.Errorf("got %v, %v", entries, err)
		}
		_, err := s.Stat(t.Context(), "g/later/"+name)
		storetest.WantError(t, err, store.ErrNotFound)
		under.SetHook(nil)
		storetest.WantObject(t, s, "g/a/0", []byte("chunk"))
	}
}

func TestAStoreWithNoCopyIsRefused(t *testing.T) {
	for _, content := range []objects{{".zgroup": "{}"}, {"zarr.json": "{}", ".zmetadata": `{"metadata":{}}`}} {
		_, err := Open(t.Context(), content.putIn(t, memstore.New()), 0)
		storetest.WantError(t, err, errNoCopy)
	}
}

func TestARemovedArrayGivesNoFillValues(t *testing.T) {
	under := objects{"zarr.json": copyV3(`"a":` + arrayV3), "a/zarr.json": arrayV3}.putIn(t, memstore.New())
	s, wait := open(t, under, 0)
	for range 3 {
		_, _, err := s.Get(t.Context(), "a/c/0", store.Request{})
		storetest.WantError(t, err, store.ErrNotFound)
	}
	if n := under.Calls(storetest.OpStat); n != 1 {
		t.Errorf("the array was looked for %d times", n)
	}
	storetest.Must(t, under.DeletePrefix(t.Context(), "a"))
	wait(arrayLifetime)
	if _, _, err := s.Get(t.Context(), "a/c/0", store.Request{}); err == nil || errors.Is(err, store.ErrNotFound) {
		t.Errorf("got %v", err)
	}
}

func TestTheCopyIsReadAgainWhenItsTimeIsUp(t *testing.T) {
	for ttl, lifetime := range map[time.Duration]time.Duration{0: copyLifetime, time.Hour: time.Hour} {
		under := objects{"zarr.json": copyV3(`"old":{}`)}.putIn(t, memstore.New())
		s, wait := open(t, under, ttl)
		objects{"zarr.json": copyV3(`"new":{}`)}.putIn(t, under)
		wait(lifetime / 2)
		storetest.WantListing(t, s, "", "old/", "zarr.json")
		wait(lifetime / 2)
		storetest.WantListing(t, s, "", "new/", "zarr.json")
	}
}
