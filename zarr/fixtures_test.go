package zarr_test

import (
	"archive/zip"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/zarrfs/zarrfs/zarr"
)

type fixture struct{ Store, Array, SHA256, Error string }

func manifest(t *testing.T, dir string) map[string][]fixture {
	var rows []fixture
	must(t, json.Unmarshal([]byte(get(t, dir, "manifest.json")), &rows))
	byStore := map[string][]fixture{}
	for _, row := range rows {
		byStore[row.Store] = append(byStore[row.Store], row)
	}
	if len(byStore) == 0 {
		t.Fatal("the manifest is empty")
	}
	return byStore
}

func checkFixtures(t *testing.T, s *zarr.Store, rows []fixture) {
	for _, row := range rows {
		a := array(t, s, row.Array)
		data, err := readAll(t, a)
		switch {
		case row.Error != "":
			wantKind(t, err, zarr.ErrCorrupt)
		case row.SHA256 == "": // strings
			wantKind(t, err, zarr.ErrUnsupported)
		case err != nil || fmt.Sprintf("%x", sha256.Sum256(data)) != row.SHA256:
			t.Errorf("%s %q has other bytes than its writer stored: %v", row.Store, row.Array, err)
		case strings.Contains(a.Type(), ">") || int64(len(a.FillValue())) != a.ItemSize() || len(a.Chunks()) != len(a.Shape()):
			t.Errorf("%q: type %s, fill %v, chunks %v", row.Array, a.Type(), a.FillValue(), a.Chunks())
		}
		if text := a.Attributes(); !json.Valid(text) || text[0] != '{' {
			t.Errorf("%q has the attributes %s", row.Array, text)
		}
	}
}

func TestEveryKindOfStoreReadsWhatZarrPythonWrote(t *testing.T) {
	for name, rows := range manifest(t, "../testdata") {
		path, dir := filepath.Join("../testdata", name), t.TempDir()
		archive, err := zip.OpenReader(path)
		must(t, err)
		defer archive.Close()
		server, endpoint := bucket(t)
		for _, f := range archive.File {
			data, err := fs.ReadFile(archive, f.Name)
			must(t, err)
			put(t, dir, f.Name, string(data))
			server.Put("top/"+f.Name, data)
		}
		web := httptest.NewServer(http.FileServerFS(os.DirFS(dir)))
		t.Cleanup(web.Close)
		for kind, location := range map[string]string{
			"zip": path, "directory": dir, "file": "file://" + dir, "http": web.URL, "s3": "s3://bucket/top", "gs": "gs://bucket/top",
		} {
			t.Run(name+"/"+kind, func(t *testing.T) {
				s := open(t, location, endpoint, zarr.Anonymous(), zarr.WithTransposedShards("spec"))
				rows := rows
				if strings.Contains(location, "://") { // Decoding is the same, and requests are slow.
					rows = rows[len(rows)-20:]
				}
				checkFixtures(t, s, rows)
				if kind == "http" || kind == "gs" {
					return // These servers have no listing that the stores can use.
				}
				var arrays []string
				must(t, s.Walk(t.Context(), "", func(e zarr.Entry) error {
					if e.IsArray {
						arrays = append(arrays, e.Path)
					}
					return nil
				}))
				for _, row := range rows {
					if !slices.Contains(arrays, row.Array) {
						t.Errorf("Walk misses %q", row.Array)
					}
				}
			})
		}
	}
}

func TestStoresThatHaveTrippedOtherReaders(t *testing.T) {
	for name, rows := range manifest(t, "../testdata/cases") {
		t.Run(name, func(t *testing.T) { checkFixtures(t, open(t, "../testdata/cases/"+name), rows) })
	}
}
