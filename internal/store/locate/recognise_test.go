package locate

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/reference"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

func openServed(t *testing.T, handler http.HandlerFunc, path string) store.Store {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	s, err := Open(t.Context(), server.URL+path, Options{})
	storetest.Must(t, err)
	t.Cleanup(func() { storetest.Must(t, s.Close()) })
	return s
}

func TestRecognitionCostsTwoRequestsAndNoRoundTrip(t *testing.T) {
	files := http.FileServer(http.Dir(storetest.Directory(t, map[string][]byte{".zgroup": []byte("{}")})))
	var requests atomic.Int64
	together := make(chan struct{})
	s := openServed(t, func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) == 3 {
			close(together)
		}
		select {
		case <-together:
		case <-time.After(10 * time.Second):
			t.Errorf("the other requests wait for %s", r.URL)
		}
		files.ServeHTTP(w, r)
	}, "")
	storetest.WantMissing(t, s, "zarr.json")
	storetest.WantMissing(t, s, ".zarray")
	storetest.WantObject(t, s, ".zgroup", []byte("{}"))
	if n := requests.Load(); n != 5 {
		t.Errorf("3 calls made %d requests", n)
	}
}

func TestAFailedLookMattersOnlyWithoutZarrMetadata(t *testing.T) {
	files := http.FileServer(http.Dir(storetest.Directory(t, map[string][]byte{"zarr/.zgroup": []byte("{}")})))
	handler := func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/repo") {
			w.WriteHeader(http.StatusGone)
		} else {
			files.ServeHTTP(w, r)
		}
	}
	for path, want := range map[string]string{"/zarr": "<nil>", "/other": "410"} {
		s := openServed(t, handler, path)
		storetest.WantMissing(t, s, "zarr.json")
		storetest.WantMissing(t, s, ".zarray")
		if _, err := s.Stat(t.Context(), ".zgroup"); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
}

func TestNamesAloneMakeNoOtherFormat(t *testing.T) {
	dir := storetest.Directory(t, map[string][]byte{
		"a.json/repo/zarr.json": []byte("{}"), "a.json/attributes.json": []byte("{}"), "repo": []byte("a file of some length"),
	})
	s, err := Open(t.Context(), dir+"/a.json", Options{Writable: true})
	storetest.Must(t, err)
	storetest.Put(t, s, "k", store.Absent, "data")
	storetest.Must(t, s.Close())
	s = openServed(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/a.json/k" {
			http.ServeFile(w, r, dir+r.URL.Path)
		} else {
			http.NotFound(w, r)
		}
	}, "/a.json")
	storetest.WantObject(t, s, "k", []byte("data"))
}

func TestParquetIsNotTakenForConsolidatedMetadata(t *testing.T) {
	dir := storetest.Directory(t, map[string][]byte{".zmetadata": []byte(`{"metadata": {}, "record_size": 10}`)})
	s := openServed(t, http.FileServer(http.Dir(dir)).ServeHTTP, "")
	if err := storetest.WantFailure(t, s, ".zmetadata", store.Request{}); !strings.Contains(err.Error(), "Parquet") {
		t.Error(err)
	}
}

func TestAGoogleObjectKeepsItsETag(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"tag"`)
		w.Header().Set("X-Goog-Generation", "7")
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader("data"))
	}))
	defer server.Close()
	follower, err := newFollower("gs://bucket/repo", false, Options{Endpoint: server.URL, Anonymous: true})
	storetest.Must(t, err)
	defer follower.Close()
	_, err = follower.Stat(t.Context(), reference.Target{Location: "gcs://bucket/repo/a.nc", ETag: "tag"})
	storetest.Must(t, err)
}
