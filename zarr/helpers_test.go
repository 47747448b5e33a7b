package zarr_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/zarrfs/zarrfs/internal/store/s3store/s3test"
	"github.com/zarrfs/zarrfs/zarr"
)

type dims = []int64

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func errOf[T any](_ T, err error) error { return err }

// wantKind checks that an error has one kind and no other, or for nil, that it has none.
func wantKind(t *testing.T, err, want error) {
	t.Helper()
	if err == nil {
		t.Errorf("no error, want %v", want)
		return
	}
	for _, kind := range []error{zarr.ErrNotFound, zarr.ErrExists, zarr.ErrCorrupt, zarr.ErrUnsupported, zarr.ErrReadOnly, zarr.ErrStale, zarr.ErrInvalid} {
		if is := errors.Is(err, kind); is != errors.Is(want, kind) {
			t.Errorf("errors.Is(%q, %v) = %v", err, kind, is)
		}
	}
}

// open returns a store that must have nothing to report when the test ends.
func open(t *testing.T, location string, options ...zarr.Option) *zarr.Store {
	t.Helper()
	s := openUnchecked(t, location, options...)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

func openUnchecked(t *testing.T, location string, options ...zarr.Option) *zarr.Store {
	t.Helper()
	s, err := zarr.Open(t.Context(), location, append(options, zarr.WithScratch(t.TempDir()))...)
	must(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func array(t *testing.T, s *zarr.Store, path string) *zarr.Array {
	t.Helper()
	a, err := s.Array(t.Context(), path)
	must(t, err)
	return a
}

// filled creates an array of noise, and returns that too.
func filled(t *testing.T, s *zarr.Store, path string, shape dims, layout zarr.Layout) (*zarr.Array, []byte) {
	t.Helper()
	a, err := s.CreateArray(t.Context(), path, shape, "uint8", layout)
	must(t, err)
	data := noise(rand.New(rand.NewPCG(1, uint64(len(path)))), volume(shape))
	must(t, a.WriteBox(t.Context(), data, make(dims, len(shape)), shape))
	return a, data
}

func noise(rng *rand.Rand, n int64) []byte {
	p := make([]byte, n)
	for i := range p {
		p[i] = byte(1 + rng.IntN(16))
	}
	return p
}

func volume(shape dims) int64 {
	n := int64(1)
	for _, size := range shape {
		n *= size
	}
	return n
}

func readAll(t *testing.T, a *zarr.Array) ([]byte, error) {
	p := bytes.Repeat([]byte{0xEE}, int(volume(a.Shape())*a.ItemSize()))
	return p, a.ReadBox(t.Context(), p, make(dims, len(a.Shape())), a.Shape())
}

func wantAll(t *testing.T, a *zarr.Array, want []byte) {
	t.Helper()
	got, err := readAll(t, a)
	must(t, err)
	if !bytes.Equal(got, want) {
		t.Fatalf("array %q holds %.40v, want %.40v", a.Path(), got[:min(40, len(got))], want[:min(40, len(want))])
	}
}

// offsets returns where each element of a box lies in an array, both in C order.
func offsets(whole, origin, shape dims) []int64 {
	all := []int64{0}
	for axis := range whole {
		var next []int64
		for _, at := range all {
			for i := range shape[axis] {
				next = append(next, at*whole[axis]+origin[axis]+i)
			}
		}
		all = next
	}
	return all
}

func randomBox(rng *rand.Rand, whole dims) (origin, shape dims) {
	for _, size := range whole {
		start := rng.Int64N(size + 1)
		origin, shape = append(origin, start), append(shape, rng.Int64N(size-start+1))
	}
	return origin, shape
}

func put(t *testing.T, dir, key, text string) {
	t.Helper()
	path := filepath.Join(dir, key)
	must(t, os.MkdirAll(filepath.Dir(path), 0o777))
	must(t, os.WriteFile(path+".new", []byte(text), 0o666))
	must(t, os.Rename(path+".new", path))
}

func get(t *testing.T, dir, key string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(dir, key))
	must(t, err)
	return string(text)
}

func bucket(t *testing.T) (*s3test.Server, zarr.Option) {
	server := s3test.New(s3test.Amazon)
	return server, zarr.WithEndpoint(s3test.Serve(t, server))
}
