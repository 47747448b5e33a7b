package s3store

import (
	"crypto/rand"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"golang.org/x/sync/errgroup"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/remote"
	"github.com/zarrfs/zarrfs/internal/store/s3store/s3test"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

func serve(t *testing.T, handler http.Handler) Options {
	return Options{Bucket: s3test.Bucket, Endpoint: s3test.Serve(t, handler), Writable: true, Policy: storetest.QuickPolicy()}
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
		kind               s3test.Kind
		unreliable, frozen bool
	}{
		"like Amazon":            {},
		"like Amazon, but flaky": {root: "a b+/c.zarr", unreliable: true},
		"like MinIO":             {root: "x", kind: s3test.MinIO},
		"like Ceph":              {kind: s3test.Ceph},
		"read-only":              {frozen: true},
	} {
		t.Run(name, func(t *testing.T) {
			var spoiled func()
			if c.unreliable {
				spoiled = storetest.Expect(t, "a failed request")
			}
			storetest.Run(t, func(t *testing.T, objects map[string][]byte) func() store.Store {
				f := s3test.New(c.kind)
				f.Put(store.Join(c.root, "a/"), nil) // as the web console marks a folder
				for key, data := range objects {
					f.Put(store.Join(c.root, key), data)
				}
				var handler http.Handler = f
				if c.unreliable {
					handler = storetest.Unreliable(f, spoiled)
				}
				o := serve(t, handler)
				o.Root, o.Writable = c.root, !c.frozen
				return func() store.Store {
					s := mustOpen(t, o)
					s.server.amazon = c.kind == s3test.Amazon
					return s
				}
			})
		})
	}
}

func TestRealServer(t *testing.T) {
	endpoint := os.Getenv("ZARRFS_TEST_S3_ENDPOINT")
	if endpoint == "" && os.Getenv("CI") == "true" {
		t.Fatal("CI must set ZARRFS_TEST_S3_ENDPOINT")
	} else if endpoint == "" {
		t.Skip("ZARRFS_TEST_S3_ENDPOINT names no MinIO server")
	}
	s3test.Isolate(t, os.Getenv("AWS_ACCESS_KEY_ID"), os.Getenv("AWS_SECRET_ACCESS_KEY"))
	o := Options{Bucket: "go-" + strings.ToLower(rand.Text()), Endpoint: endpoint, Writable: true, Policy: storetest.QuickPolicy()}
	admin, err := newStore(t.Context(), o)
	storetest.Must(t, err)
	if err := storetest.WantFailure(t, admin, "k", store.Request{}); !hasCode(err, "NoSuchBucket") {
		t.Errorf("before the bucket exists: %v", err)
	}
	_, err = admin.client.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: &o.Bucket})
	storetest.Must(t, err)

	storetest.Run(t, func(t *testing.T, objects map[string][]byte) func() store.Store {
		o := o
		o.Root = "root " + rand.Text()
		for key, data := range objects {
			storetest.Put(t, admin, store.Join(o.Root, key), store.Absent, string(data))
		}
		return func() store.Store { return mustOpen(t, o) }
	})
	t.Run("another ETag for the same bytes", func(t *testing.T) {
		s := mustOpen(t, o)
		first := storetest.Put(t, s, "again", store.Absent, "one")
		s.noteUnanswered("again", first)
		second := storetest.Put(t, s, "again", first, "two")
		_, err := s.upload(t.Context(), "again", wrongETag, remote.Lend([][]byte{[]byte("one")}))
		storetest.WantError(t, err, store.ErrChanged)
		third := storetest.Put(t, s, "again", second, "one")
		if info := storetest.WantObject(t, s, "again", []byte("one")); third == first || info.Version != third {
			t.Errorf("Put gave %q and then %q, Get %q", first, third, info.Version)
		}
		storetest.Put(t, s, "again", third, "three")
	})
	t.Run("paged listing", func(t *testing.T) {
		var group errgroup.Group
		group.SetLimit(8)
		names := make([]string, 1010)
		for i := range names {
			names[i] = fmt.Sprintf("%04d", i)
			group.Go(func() error { _, err := admin.Put(t.Context(), "many/"+names[i], store.Any); return err })
		}
		storetest.Must(t, group.Wait())
		storetest.WantListing(t, admin, "many", names...)
		storetest.Must(t, admin.DeletePrefix(t.Context(), "many"))
		storetest.WantListing(t, admin, "many")
	})
}

func TestWriteWhoseReplyWasLost(t *testing.T) {
	f := s3test.New(s3test.Amazon)
	var meanwhile atomic.Pointer[func()]
	s := mustOpen(t, serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if do := meanwhile.Swap(nil); do != nil {
			f.ServeHTTP(httptest.NewRecorder(), r)
			(*do)()
			panic(http.ErrAbortHandler)
		}
		f.ServeHTTP(w, r)
	})))
	s.server.amazon = true

	version := store.Absent
	for _, text := range []string{"created", "replaced"} {
		meanwhile.Store(new(storetest.Expect(t, "a lost reply")))
		version = storetest.Put(t, s, "k", version, text)
		if info := storetest.WantObject(t, s, "k", []byte(text)); info.Version != version {
			t.Errorf("Put gave version %q, Get %q", version, info.Version)
		}
	}
	storetest.WantError(t, s.Delete(t.Context(), "k", version), store.ErrUnsafeDelete)
	storetest.Must(t, s.Delete(t.Context(), "k", store.Any))
	version = storetest.Put(t, s, "other", store.Absent, "answered")
	meanwhile.Store(new(storetest.Expect(t, "a lost reply")))
	storetest.Must(t, s.Delete(t.Context(), "other", version))

	meanwhile.Store(new(func() {
		f.Put("k", []byte("theirs"))
	}))
	_, err := s.Put(t.Context(), "k", store.Absent, []byte("ours"))
	storetest.WantError(t, err, store.ErrChanged)
	storetest.WantObject(t, s, "k", []byte("theirs"))
}

// answering returns a store, opened against a healthy server that then changed.
func answering(t *testing.T, handler http.HandlerFunc) *Store {
	var opened atomic.Bool
	healthy := s3test.New(s3test.Amazon)
	defer opened.Store(true)
	return mustOpen(t, serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if opened.Load() {
			handler(w, r)
		} else {
			healthy.ServeHTTP(w, r)
		}
	})))
}

func TestFailuresAreNeitherSuccessNorMissing(t *testing.T) {
	for name, handler := range map[string]http.HandlerFunc{
		"denied":    func(w http.ResponseWriter, _ *http.Request) { s3test.Refuse(w, http.StatusForbidden, "AccessDenied") },
		"no bucket": func(w http.ResponseWriter, _ *http.Request) { s3test.Refuse(w, http.StatusNotFound, "NoSuchBucket") },
		"slow down": func(w http.ResponseWriter, _ *http.Request) {
			s3test.Refuse(w, http.StatusServiceUnavailable, "SlowDown")
		},
		"not S3":   http.NotFound,
		"web page": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html><body>Log in</body></html>") },
	} {
		s, ctx := answering(t, handler), t.Context()
		_, _, getErr := s.Get(ctx, "k", store.Request{})
		_, statErr := s.Stat(ctx, "k")
		_, listErr := s.List(ctx, "")
		_, putErr := s.Put(ctx, "k", store.Absent)
		for i, err := range []error{getErr, statErr, listErr, putErr, s.Delete(ctx, "k", store.Any), s.DeletePrefix(ctx, "k")} {
			if err == nil || errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrChanged) || strings.Contains(err.Error(), s3test.AccessKey) {
				t.Errorf("%s, call %d: %v", name, i, err)
			}
		}
	}
}

func TestContentEncodingIsOnlyALabel(t *testing.T) {
	s := answering(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		fmt.Fprint(w, "as stored")
	})
	storetest.WantObject(t, s, "k", []byte("as stored"))
}

func TestOpenExplains(t *testing.T) {
	for want, spoil := range map[string]func(*testing.T, *Options){
		"NoSuchBucket":  func(_ *testing.T, o *Options) { o.Bucket = "typo" },
		"holds nothing": func(_ *testing.T, o *Options) { o.Writable = false },
		"--anonymous":   func(t *testing.T, _ *Options) { s3test.Isolate(t, "", "") },
		"credential_process": func(t *testing.T, _ *Options) {
			s3test.Isolate(t, "", "")
			dir := storetest.Directory(t, map[string][]byte{"config": []byte("[default]\ncredential_process = echo " + s3test.AccessKey)})
			t.Setenv("AWS_CONFIG_FILE", filepath.Join(dir, "config"))
		},
	} {
		t.Run(want, func(t *testing.T) {
			o := serve(t, s3test.New(s3test.Amazon))
			spoil(t, &o)
			_, err := Open(t.Context(), o)
			if text := fmt.Sprint(err); !strings.Contains(text, want) || strings.Contains(text, s3test.AccessKey) {
				t.Error(err)
			}
		})
	}
}

func TestAnonymousBucketThatDeniesListing(t *testing.T) {
	f := s3test.New(s3test.Amazon)
	f.Put("k", []byte("public"))
	o := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" || r.URL.Query().Has("list-type") {
			s3test.Refuse(w, http.StatusForbidden, "AccessDenied")
			return
		}
		f.ServeHTTP(w, r)
	}))
	o.Anonymous, o.Writable = true, false
	s := mustOpen(t, o)
	storetest.WantObject(t, s, "k", []byte("public"))
	_, err := s.List(t.Context(), "")
	storetest.WantError(t, err, store.ErrNoListing)
}

func TestRegionIsDiscovered(t *testing.T) {
	f := s3test.New(s3test.Amazon)
	s := mustOpen(t, serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.Header.Get("Authorization"), "/eu-north-1/s3/") {
			w.Header().Set("X-Amz-Bucket-Region", "eu-north-1")
			s3test.Refuse(w, http.StatusMovedPermanently, "PermanentRedirect")
			return
		}
		f.ServeHTTP(w, r)
	})))
	storetest.Put(t, s, "k", store.Absent, "north")
	storetest.WantObject(t, s, "k", []byte("north"))
}

func TestEndpointAndAuthorityFromTheEnvironment(t *testing.T) {
	server := httptest.NewTLSServer(s3test.New(s3test.Amazon))
	defer server.Close()
	s3test.Isolate(t, s3test.AccessKey, "secret")
	bundle := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	t.Setenv("AWS_CA_BUNDLE", filepath.Join(storetest.Directory(t, map[string][]byte{"ca": bundle}), "ca"))
	t.Setenv("AWS_ENDPOINT_URL", server.URL)
	s, err := newStore(t.Context(), Options{Bucket: s3test.Bucket, Writable: true, Policy: storetest.QuickPolicy()})
	storetest.Must(t, err)
	if s.server.amazon {
		t.Fatal("the endpoint was ignored")
	}
	storetest.Put(t, s, "k", store.Absent, "over TLS")
	storetest.WantObject(t, s, "k", []byte("over TLS"))
}
