package gsstore

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/remote"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

func options(t *testing.T, endpoint string) Options {
	u, err := url.Parse(endpoint)
	storetest.Must(t, err)
	return Options{Bucket: "b", Endpoint: u, Anonymous: true, Writable: true, Policy: storetest.QuickPolicy()}
}

func serve(t *testing.T, handler http.Handler) Options {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return options(t, server.URL)
}

func mustOpen(t *testing.T, o Options) *Store {
	t.Helper()
	s, err := Open(t.Context(), o)
	storetest.Must(t, err)
	t.Cleanup(func() { storetest.Must(t, s.Close()) })
	return s
}

func TestContract(t *testing.T) {
	for name, c := range map[string]struct {
		root               string
		unreliable, frozen bool
	}{
		"writable":  {},
		"flaky":     {root: "my data+/x.zarr", unreliable: true},
		"read-only": {frozen: true, unreliable: true},
	} {
		t.Run(name, func(t *testing.T) {
			var spoiled func()
			if c.unreliable {
				spoiled = storetest.Expect(t, "a failed request")
			}
			storetest.Run(t, func(t *testing.T, objects map[string][]byte) func() store.Store {
				objects["a/"] = nil // as the web console marks a folder
				var handler http.Handler = newFake(c.root, objects)
				if c.unreliable {
					handler = storetest.Unreliable(handler, spoiled)
				}
				o := serve(t, handler)
				o.Root, o.Writable = c.root, !c.frozen
				return func() store.Store { return mustOpen(t, o) }
			})
		})
	}
}

func TestEmulator(t *testing.T) {
	endpoint := os.Getenv("ZARRFS_TEST_GCS_ENDPOINT")
	if endpoint == "" && os.Getenv("CI") == "true" {
		t.Fatal("CI must set ZARRFS_TEST_GCS_ENDPOINT")
	} else if endpoint == "" {
		t.Skip("ZARRFS_TEST_GCS_ENDPOINT names no fake-gcs-server")
	}
	post := func(t *testing.T, path, kind string, body []byte) {
		reply, err := http.Post(endpoint+path, kind, bytes.NewReader(body))
		storetest.Must(t, err)
		if storetest.Must(t, reply.Body.Close()); reply.StatusCode != http.StatusOK {
			t.Fatal(path, reply.Status)
		}
	}
	storetest.Run(t, func(t *testing.T, objects map[string][]byte) func() store.Store {
		o := options(t, endpoint)
		o.Bucket, o.Root = "go-"+strings.ToLower(rand.Text()), "a root"
		_, err := Open(t.Context(), o)
		storetest.WantError(t, err, store.ErrNotFound)
		post(t, "/storage/v1/b", "application/json", fmt.Appendf(nil, `{"name": %q}`, o.Bucket))
		for key, data := range objects {
			post(t, "/upload/storage/v1/b/"+o.Bucket+"/o?uploadType=media&name="+url.QueryEscape(o.Root+"/"+key), "application/octet-stream", data)
		}
		return func() store.Store { return mustOpen(t, o) }
	})
}

func TestConditionsAreTried(t *testing.T) {
	for _, ignored := range []string{"", http.MethodDelete, http.MethodPost} {
		f := newFake("", nil)
		f.ignores = []string{ignored}
		s, err := Open(t.Context(), serve(t, f))
		if len(f.objects) > 0 {
			t.Errorf("ignoring %q: the trial left %v", ignored, f.objects)
		}
		if ignored == http.MethodPost {
			storetest.WantError(t, err, errUnconditional)
			continue
		}
		storetest.Must(t, err)
		err = s.Delete(t.Context(), "k", storetest.Put(t, s, "k", store.Absent, "one"))
		if errors.Is(err, store.ErrUnsafeDelete) != (ignored == http.MethodDelete) {
			t.Errorf("ignoring %q: %v", ignored, err)
		}
	}
}

// The empty content is deleted where that is safe, as a chunk of fill values is.
func TestALateOrLostWriteUndoesNothing(t *testing.T) {
	f := newFake("", nil)
	s, ctx := mustOpen(t, serve(t, f)), t.Context()
	luck, random, delivered := mathrand.New(mathrand.NewPCG(3, 4)), mathrand.New(mathrand.NewPCG(1, 2)), 0
	f.setFaults(func() fault { return []fault{late, lostReply, none, none, none, none}[luck.IntN(6)] })
	for step := range 400 {
		key, text := fmt.Sprint(step/10), []string{"", "a", "b"}[random.IntN(3)]
		condition, err := s.Current(ctx, key)
		storetest.Must(t, err)
		if err = store.ErrUnsafeDelete; text == "" {
			if err = s.Delete(ctx, key, condition); errors.Is(err, store.ErrChanged) { // by a lost attempt
				condition, err = store.Absent, s.Delete(ctx, key, store.Absent)
			}
		}
		version := store.Absent
		if errors.Is(err, store.ErrUnsafeDelete) {
			version, err = s.Put(ctx, key, condition, []byte(text))
		}
		storetest.Must(t, err)
		if random.IntN(4) == 0 {
			delivered += f.deliverLate()
		}
		if version == store.Absent {
			storetest.WantMissing(t, s, key)
		} else if info := storetest.WantObject(t, s, key, []byte(text)); info.Version != version {
			t.Fatalf("step %d: Put gave version %q, Get %q", step, version, info.Version)
		}
	}
	if delivered == 0 {
		t.Error("no write was late")
	}
}

func TestALateDeleteSparesTheSuccessor(t *testing.T) {
	for _, ignored := range []string{"", http.MethodDelete} {
		f := newFake("", map[string][]byte{"a/k": []byte("same")})
		f.ignores = []string{ignored}
		s := mustOpen(t, serve(t, f))
		f.failOnce(late)
		storetest.Must(t, s.DeletePrefix(t.Context(), "a"))
		_, err := s.Put(t.Context(), "a/k", store.Absent, []byte("same"))
		if f.deliverLate() != 1 {
			t.Error("the delete was not late")
		}
		if ignored == "" {
			storetest.WantObject(t, s, "a/k", []byte("same"))
		} else {
			storetest.WantError(t, err, remote.ErrUnanswered)
		}
	}
}

func TestARivalIsNotTakenForALostReply(t *testing.T) {
	f := newFake("", nil)
	s := mustOpen(t, serve(t, f))
	f.setFaults(func() fault {
		f.faults = func() fault { f.store(object{Name: "k", data: []byte("theirs")}); return none }
		return lostReply
	})
	_, err := s.Put(t.Context(), "k", store.Absent, []byte("ours"))
	storetest.WantError(t, err, store.ErrChanged)
	storetest.WantObject(t, s, "k", []byte("theirs"))
}

func TestFailuresAreNeitherSuccessNorMissing(t *testing.T) {
	for _, c := range []struct {
		status        int
		body, listing string
	}{
		{401, "SECRET", "cannot be listed"},
		{403, `{"error": {"errors": [{"reason": "forbidden", "message": "SECRET"}]}}`, `"forbidden"`},
		{400, "<Error><Code>UserProjectMissing</Code></Error>", "--requester-pays"},
		{404, "<Error><Code>NoSuchBucket</Code></Error>", "no such bucket"},
		{302, "", "302"},
		{200, "<html><body>Log in</body></html>", "not that of"},
	} {
		var opened atomic.Bool
		healthy := newFake("", nil)
		s, ctx := mustOpen(t, serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !opened.Load() {
				healthy.ServeHTTP(w, r)
				return
			}
			w.WriteHeader(c.status)
			fmt.Fprint(w, c.body)
		}))), t.Context()
		opened.Store(true)
		_, _, getErr := s.Get(ctx, "k", store.Request{})
		_, listErr := s.List(ctx, "")
		_, putErr := s.Put(ctx, "k", store.Absent)
		for i, err := range []error{getErr, listErr, putErr, s.Delete(ctx, "k", "7"), s.Delete(ctx, "k", store.Any), s.DeletePrefix(ctx, "k")} {
			if err == nil || errors.Is(err, store.ErrNotFound) || strings.Contains(err.Error(), "SECRET") {
				t.Errorf("%d, call %d: %v", c.status, i, err)
			}
		}
		if !strings.Contains(fmt.Sprint(listErr), c.listing) {
			t.Errorf("got %v, want %q", listErr, c.listing)
		}
	}
}

func TestAListingThatRepeatsEnds(t *testing.T) {
	o := serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"kind": "storage#objects", "nextPageToken": "same"}`)
	}))
	o.Writable = false
	if _, err := mustOpen(t, o).List(t.Context(), ""); !strings.Contains(fmt.Sprint(err), "repeats") {
		t.Error(err)
	}
}
