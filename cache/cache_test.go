package cache_test

import (
	"bytes"
	"errors"
	"io/fs"
	"sync"
	"testing"

	"github.com/zarrfs/zarrfs/cache"
	"github.com/zarrfs/zarrfs/internal/store/s3store/s3test"
	"github.com/zarrfs/zarrfs/zarr"
)

var origin, shape = []int64{0, 0}, []int64{128, 128}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newCache(t *testing.T, budget int64) *cache.Cache {
	c, err := cache.New(cache.Config{Budget: budget, Scratch: t.TempDir()})
	must(t, err)
	t.Cleanup(func() { must(t, c.Close()) })
	return c
}

func content(value byte) []byte { return bytes.Repeat([]byte{value}, 128*128) }

// filled makes a store whose array "a" holds one value.
func filled(t *testing.T, location string, value byte, layout zarr.Layout, options ...zarr.Option) (*zarr.Store, *zarr.Array) {
	s, err := zarr.Open(t.Context(), location, append(options, zarr.Writable())...)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	layout.Chunks = []int64{64, 64}
	a, err := s.CreateArray(t.Context(), "a", shape, "uint8", layout)
	must(t, err)
	must(t, a.WriteBox(t.Context(), content(value), origin, shape))
	return s, a
}

func want(t *testing.T, a *zarr.Array, value byte) {
	got := content(0)
	if err := a.ReadBox(t.Context(), got, origin, shape); err != nil || !bytes.Equal(got, content(value)) {
		t.Errorf("read %v, want %d: %v", got[:4], value, err)
	}
}

func TestStoresNeverGetEachOthersBytes(t *testing.T) {
	for _, budget := range []int64{1, 20 << 10, 1 << 20, 64 << 20} {
		c := newCache(t, budget)
		var arrays []*zarr.Array
		for i, layout := range []zarr.Layout{{}, {}, {Shards: shape}, {Shards: shape}} {
			location, options := t.TempDir(), []zarr.Option{zarr.WithCache(c)}
			if budget > 1<<20 { // These even have the same URL.
				location, options = "s3://bucket/same", append(options, zarr.WithEndpoint(s3test.Serve(t, s3test.New(s3test.Amazon))))
			}
			_, a := filled(t, location, byte(i+1), layout, options...)
			arrays = append(arrays, a)
		}
		var readers sync.WaitGroup
		for i, a := range arrays {
			readers.Go(func() { want(t, a, byte(i+1)); want(t, a, byte(i+1)) })
		}
		readers.Wait()
		if used := c.Used(); c.Budget() != budget || used > budget || used == 0 && budget > 1<<20 {
			t.Errorf("%d bytes used of %d, for a budget of %d", used, c.Budget(), budget)
		}
	}
}

func TestAClosedStoresBytesAreNotItsSuccessors(t *testing.T) {
	c := newCache(t, 0)
	for value := range byte(3) {
		s, a := filled(t, t.TempDir(), value+1, zarr.Layout{}, zarr.WithCache(c))
		want(t, a, value+1)
		must(t, s.Close())
	}
}

func TestACacheLastsAsLongAsItsStores(t *testing.T) {
	c := newCache(t, 0)
	first, _ := filled(t, t.TempDir(), 1, zarr.Layout{}, zarr.WithCache(c))
	second, a := filled(t, t.TempDir(), 2, zarr.Layout{}, zarr.WithCache(c))
	must(t, errors.Join(c.Close(), c.Close(), first.Close(), first.Close()))
	want(t, a, 2)
	if _, err := zarr.Open(t.Context(), t.TempDir(), zarr.WithCache(c)); !errors.Is(err, fs.ErrClosed) {
		t.Errorf("a store on a closed cache: %v", err)
	}
	if must(t, second.Close()); c.Used() != 0 {
		t.Errorf("%d bytes are left", c.Used())
	}
}

func TestWrongBudgets(t *testing.T) {
	for _, budget := range []int64{-1, 1 << 62, 1<<63 - 1} {
		if c, err := cache.New(cache.Config{Budget: budget}); err == nil || c != nil {
			t.Errorf("a budget of %d: %v", budget, err)
		}
	}
}
