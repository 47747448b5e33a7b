package fs_test

import (
	"errors"
	iofs "io/fs"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/zarrfs/zarrfs/fs"
	"github.com/zarrfs/zarrfs/zarr"
)

func TestSelections(t *testing.T) {
	dir := t.TempDir()
	put(t, dir, ".zgroup", `{"zarr_format": 2}`)
	put(t, dir, "a/.zarray", `{"zarr_format": 2, "shape": [2, 3], "chunks": [2, 3], "dtype": "|u1", "order": "C",
		"fill_value": 0, "compressor": null, "filters": null}`)
	put(t, dir, "a/0.0", "abcdef")
	stores := []*zarr.Store{open(t, dir)}
	for _, refusal := range []int{http.StatusNotFound, http.StatusForbidden, http.StatusBadRequest} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.Contains(r.URL.Path, "@") {
				w.WriteHeader(refusal)
			} else {
				http.FileServer(http.Dir(dir)).ServeHTTP(w, r)
			}
		}))
		t.Cleanup(server.Close)
		stores = append(stores, open(t, server.URL))
	}
	for _, s := range stores {
		files := fs.New(s)
		wantFile(t, files, "a@:,1.raw", []byte("be"))
		if _, err := files.Open("a@2.raw"); !errors.Is(err, iofs.ErrNotExist) || !strings.Contains(err.Error(), "out of range") {
			t.Errorf("an index out of range: got error %v", err)
		}
	}
}
