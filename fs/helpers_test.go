package fs_test

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/zarrfs/zarrfs/zarr"
)

type dims = []int64

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func errOf[T any](_ T, err error) error { return err }

func open(t *testing.T, location string, options ...zarr.Option) *zarr.Store {
	t.Helper()
	s, err := zarr.Open(t.Context(), location, append(options, zarr.WithScratch(t.TempDir()))...)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

// filled creates an array of noise, and returns that too.
func filled(t *testing.T, s *zarr.Store, path string, shape dims, layout zarr.Layout) (*zarr.Array, []byte) {
	t.Helper()
	a, err := s.CreateArray(t.Context(), path, shape, "uint8", layout)
	must(t, err)
	size := int64(1)
	for _, n := range shape {
		size *= n
	}
	data := make([]byte, size)
	must(t, errOf(rand.NewChaCha8([32]byte{byte(len(path))}).Read(data)))
	must(t, a.WriteBox(t.Context(), data, make(dims, len(shape)), shape))
	return a, data
}

func put(t *testing.T, dir, key, text string) {
	t.Helper()
	path := filepath.Join(dir, key)
	must(t, os.MkdirAll(filepath.Dir(path), 0o777))
	must(t, os.WriteFile(path+".new", []byte(text), 0o666))
	must(t, os.Rename(path+".new", path))
}
