// Package storetest holds the contract that every store must meet, and a store
// that fails on demand.
package storetest

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/zarrfs/zarrfs/internal/store"
)

// Factory makes a place that holds objects, by other means than the store under
// test where it can. It returns a function that opens the place; each call
// stands for another process.
type Factory func(t *testing.T, objects map[string][]byte) (open func() store.Store)

// awkwardKey needs escaping wherever anything does.
const awkwardKey = "odd/é 温度 🌡+%41&?#;=\"'<a>"

func sampleObjects() map[string][]byte {
	return map[string][]byte{
		"zarr.json": []byte("{}"),
		"a/big":     Noise(70_000),
		"a/c/0":     []byte("0123456789"),
		"a/empty":   {},
		"a.b":       []byte("sorts between a and a/"),
		"ab/0":      []byte("shares a's first letter"),
		awkwardKey:  []byte("awkward"),
	}
}

// Noise returns n incompressible bytes, the same on every call.
func Noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // never fails
	return data
}

// Run checks a kind of store against the contract of store.Store.
func Run(t *testing.T, factory Factory) {
	t.Helper()
	s := factory(t, sampleObjects())()
	t.Run("whole objects", func(t *testing.T) { wholeObjects(t, s) })
	t.Run("ranges", func(t *testing.T) { ranges(t, s) })
	t.Run("refused requests", func(t *testing.T) { refusedRequests(t, s) })
	t.Run("buffers", func(t *testing.T) { buffers(t, s) })
	t.Run("listings", func(t *testing.T) { listings(t, s) })
	t.Run("bad keys", func(t *testing.T) { badKeys(t, s) })
	if !s.Traits().Writable {
		t.Run("read-only", func(t *testing.T) { readOnly(t, s) })
		return
	}
	for name, check := range map[string]func(*testing.T, func() store.Store){
		"conditions":         conditions,
		"versions differ":    versionsDiffer,
		"delete prefix":      deletePrefix,
		"last change":        lastChange,
		"model":              model,
		"no update is lost":  noUpdateIsLost,
		"no object is mixed": noObjectIsMixed,
	} {
		t.Run(name, func(t *testing.T) { check(t, factory(t, sampleObjects())) })
	}
}

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WantError checks that err is, or wraps, want.
func WantError(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got error %v, want %v", err, want)
	}
}

// WantObject checks the whole content of a key.
func WantObject(t testing.TB, s store.Store, key string, want []byte) store.Info {
	t.Helper()
	got, info, err := s.Get(t.Context(), key, store.Request{})
	Must(t, err)
	if !bytes.Equal(got, want) || info.Size != int64(len(want)) {
		t.Fatalf("%q holds %.40q (%d bytes, size %d), want %.40q (%d)", key, got, len(got), info.Size, want, len(want))
	}
	return info
}

// WantMissing checks that a key holds nothing.
func WantMissing(t testing.TB, s store.Store, key string) {
	t.Helper()
	_, _, err := s.Get(t.Context(), key, store.Request{})
	WantError(t, err, store.ErrNotFound)
}

// WantFailure checks that a request fails, and not in the way that a reader
// turns into fill values.
func WantFailure(t testing.TB, s store.Store, key string, r store.Request) error {
	t.Helper()
	data, _, err := s.Get(t.Context(), key, r)
	if err == nil || errors.Is(err, store.ErrNotFound) {
		t.Fatalf("get %q gave %.40q and error %v, want a failure", key, data, err)
	}
	return err
}

// WantListing checks a listing. Directories are written with a final slash.
func WantListing(t testing.TB, s store.Store, prefix string, want ...string) {
	t.Helper()
	entries, err := s.List(t.Context(), prefix)
	Must(t, err)
	var got []string
	for _, e := range entries {
		if e.IsDir {
			e.Name += "/"
		}
		got = append(got, e.Name)
	}
	if !slices.Equal(got, want) {
		t.Errorf("%q lists %q, want %q", prefix, got, want)
	}
}

// Put stores text, or ends the test.
func Put(t testing.TB, s store.Store, key string, ifVersion store.Version, text string) store.Version {
	t.Helper()
	version, err := s.Put(t.Context(), key, ifVersion, []byte(text))
	Must(t, err)
	return version
}

func wholeObjects(t *testing.T, s store.Store) {
	for key, want := range sampleObjects() {
		got := WantObject(t, s, key, want)
		stat, err := s.Stat(t.Context(), key)
		Must(t, err)
		if stat.Size != got.Size || stat.Version != got.Version || stat.Version == store.Absent {
			t.Errorf("%q: Stat says %+v, Get %+v", key, stat, got)
		}
	}
	for _, key := range []string{"none", "a/none", "no/such/directory", "a/c/0/below"} {
		WantMissing(t, s, key)
		_, err := s.Stat(t.Context(), key)
		WantError(t, err, store.ErrNotFound)
		for _, r := range []store.Request{{Length: 1}, {Length: 1, FromEnd: true}, {If: store.Absent}} {
			_, _, err = s.Get(t.Context(), key, r)
			WantError(t, err, store.ErrNotFound)
		}
	}
}

func ranges(t *testing.T, s store.Store) {
	object := sampleObjects()["a/big"]
	whole := WantObject(t, s, "a/big", object)
	size := whole.Size
	requests := []store.Request{
		{Length: 1}, {Length: size}, {Offset: size - 1, Length: 1},
		{Length: 1, FromEnd: true}, {Length: size, FromEnd: true},
	}
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 20 {
		offset := random.Int64N(size)
		requests = append(requests, store.Request{Offset: offset, Length: 1 + random.Int64N(size-offset), FromEnd: i%3 == 0})
	}
	for _, r := range requests {
		r.If, r.Limit = whole.Version, r.Length
		got, info, err := s.Get(t.Context(), "a/big", r)
		Must(t, err)
		if r.FromEnd {
			r.Offset = size - r.Length
		}
		if !bytes.Equal(got, object[r.Offset:][:r.Length]) || info.Size != size || info.Version != whole.Version {
			t.Errorf("%+v: wrong bytes, or %+v is not %+v", r, info, whole)
		}
	}
}

func refusedRequests(t *testing.T, s store.Store) {
	other := WantObject(t, s, "zarr.json", []byte("{}")).Version
	for _, c := range []struct {
		key     string
		request store.Request
		want    error
	}{
		{"a/c/0", store.Request{Length: 11}, store.ErrRange},
		{"a/c/0", store.Request{Offset: 9, Length: 2}, store.ErrRange},
		{"a/c/0", store.Request{Offset: 10, Length: 1}, store.ErrRange},
		{"a/c/0", store.Request{Length: 11, FromEnd: true}, store.ErrRange},
		{"a/c/0", store.Request{Offset: -1, Length: 1}, store.ErrRange},
		{"a/c/0", store.Request{Length: -1}, store.ErrRange},
		{"a/c/0", store.Request{Offset: math.MaxInt64, Length: 2}, store.ErrRange},
		{"a/empty", store.Request{Length: 1}, store.ErrRange},
		{"a/empty", store.Request{Length: 1, FromEnd: true}, store.ErrRange},
		{"a/c/0", store.Request{Limit: 9}, store.ErrTooLarge},
		{"a/c/0", store.Request{Length: 5, Limit: 4}, store.ErrTooLarge},
		{"a/c/0", store.Request{Length: 1 << 60}, store.ErrTooLarge},
		{"a/c/0", store.Request{If: store.Absent}, store.ErrChanged},
		{"a/c/0", store.Request{If: other}, store.ErrChanged},
		{"a/c/0", store.Request{If: other, Length: 2}, store.ErrChanged},
		{"a/c/0", store.Request{If: other, Offset: 50, Length: 2}, store.ErrChanged},
		{"none", store.Request{If: other}, store.ErrChanged},
	} {
		if err := WantFailure(t, s, c.key, c.request); !errors.Is(err, c.want) {
			t.Errorf("%+v: got %v, want %v", c.request, err, c.want)
		}
	}
}

func buffers(t *testing.T, s store.Store) {
	for _, capacity := range []int{9, 10, 11} {
		buffer := make([]byte, 1, capacity)
		got, _, err := s.Get(t.Context(), "a/c/0", store.Request{Buffer: buffer, Limit: 10})
		Must(t, err)
		if used := &got[0] == &buffer[0]; string(got) != "0123456789" || used != (capacity >= 10) {
			t.Errorf("capacity %d: got %q, in the buffer: %v", capacity, got, used)
		}
		clear(got) // the caller owns it, so the next round must not notice
	}
}

func listings(t *testing.T, s store.Store) {
	if _, err := s.List(t.Context(), ""); errors.Is(err, store.ErrNoListing) && !s.Traits().Writable {
		return
	}
	WantListing(t, s, "", "a/", "a.b", "ab/", "odd/", "zarr.json")
	WantListing(t, s, "a", "big", "c/", "empty")
	WantListing(t, s, "odd", awkwardKey[len("odd/"):])
	WantListing(t, s, "none")
	WantListing(t, s, "a/big")
}

func badKeys(t *testing.T, s store.Store) {
	ctx := t.Context()
	for _, key := range []string{"", ".", "..", "../x", "a/../zarr.json", "/zarr.json", "a/", "a//big", "a/./big", "a\x00"} {
		WantError(t, WantFailure(t, s, key, store.Request{}), store.ErrBadKey)
		_, err := s.Stat(ctx, key)
		WantError(t, err, store.ErrBadKey)
		if _, err = s.List(ctx, key); key != "" {
			WantError(t, err, store.ErrBadKey)
		}
		if s.Traits().Writable {
			_, err = s.Put(ctx, key, store.Any)
			WantError(t, err, store.ErrBadKey)
			WantError(t, s.Delete(ctx, key, store.Any), store.ErrBadKey)
			WantError(t, s.DeletePrefix(ctx, key), store.ErrBadKey)
		}
	}
}

func readOnly(t *testing.T, s store.Store) {
	_, err := s.Put(t.Context(), "zarr.json", store.Any)
	WantError(t, err, store.ErrReadOnly)
	WantError(t, s.Delete(t.Context(), "zarr.json", store.Any), store.ErrReadOnly)
	WantError(t, s.DeletePrefix(t.Context(), "a"), store.ErrReadOnly)
	Must(t, s.Sync(t.Context()))
	wholeObjects(t, s)
}
