package gsstore

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/remote"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

// issuer is a token service, and a bucket that accepts its latest token.
type issuer struct {
	t          *testing.T
	url, file  string
	options    Options
	publicKeys bool // anyone may read what exists

	mu            sync.Mutex
	login, token  string
	asked, denied int
	payer         string
}

// newIssuer keeps the test from the developer's own account and from any host.
func newIssuer(t *testing.T) *issuer {
	dir := t.TempDir()
	t.Setenv("CLOUDSDK_CONFIG", dir)
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", "")
	t.Setenv("GOOGLE_CLOUD_QUOTA_PROJECT", "")
	t.Setenv("NO_GCE_CHECK", "true")
	i := &issuer{t: t, file: filepath.Join(dir, "application_default_credentials.json")}
	server := httptest.NewServer(http.HandlerFunc(i.issue))
	t.Cleanup(server.Close)
	f := newFake("", map[string][]byte{"k": []byte("one")})
	i.url, i.options = server.URL, serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if i.admit(w, r) {
			f.ServeHTTP(w, r)
		}
	}))
	i.options.Anonymous = false
	return i
}

func (i *issuer) issue(w http.ResponseWriter, r *http.Request) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.asked++
	w.Header().Set("Content-Type", "application/json")
	if r.FormValue("assertion") == "" && r.FormValue("refresh_token") != i.login {
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprint(w, `{"error": "invalid_grant", "error_description": "SECRET"}`)
		return
	}
	i.token = "SECRET" + rand.Text()
	fmt.Fprintf(w, `{"access_token": %q, "expires_in": 3600}`, i.token)
}

func (i *issuer) admit(w http.ResponseWriter, r *http.Request) bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.payer = r.Header.Get("X-Goog-User-Project")
	switch given := r.Header.Get("Authorization"); {
	case given == "Bearer "+i.token, given == "" && i.publicKeys && r.URL.Path == "/b/k":
		return true
	case given == "":
		w.WriteHeader(http.StatusForbidden)
	default:
		w.WriteHeader(http.StatusUnauthorized)
	}
	i.denied++
	return false
}

func (i *issuer) save(fields map[string]string) {
	fields["token_uri"] = i.url
	text, err := json.Marshal(fields)
	storetest.Must(i.t, errors.Join(err, os.WriteFile(i.file, text, 0o600)))
}

// revoke ends the login and its token.
func (i *issuer) revoke() {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.login, i.token = "SECRET"+rand.Text(), "none"
}

func (i *issuer) logIn() {
	i.revoke()
	i.save(map[string]string{"type": "authorized_user", "refresh_token": i.login, "quota_project_id": "mine"})
}

func (i *issuer) wantCounts(asked, denied int) {
	i.t.Helper()
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.asked != asked || i.denied != denied {
		i.t.Errorf("%d requests for a token and %d denials, want %d and %d", i.asked, i.denied, asked, denied)
	}
}

func TestALoginThatEnds(t *testing.T) {
	i := newIssuer(t)
	i.logIn()
	s := mustOpen(t, i.options)
	i.logIn()
	version := storetest.Put(t, s, "k", store.Any, "two")
	i.wantCounts(2, 1)

	i.revoke()
	_, putErr := s.Put(t.Context(), "k", version, []byte("three"))
	for _, err := range []error{putErr, storetest.WantFailure(t, s, "none", store.Request{})} {
		text := fmt.Sprint(err)
		if !errors.Is(err, remote.ErrCredentials) || !strings.Contains(text, "gcloud auth") || strings.Contains(text, "SECRET") {
			t.Error(err)
		}
	}
	i.logIn()
	storetest.Put(t, s, "k", version, "three")
	storetest.WantObject(t, s, "k", []byte("three"))
}

func TestAReaderLooksForCredentialsOnceDenied(t *testing.T) {
	i := newIssuer(t)
	key, err := rsa.GenerateKey(rand.Reader, 1024)
	storetest.Must(t, err)
	i.file += ".key"
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", i.file)
	i.save(map[string]string{
		"type":        "service_account",
		"private_key": string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})),
	})
	i.options.Writable = false
	s := mustOpen(t, i.options)
	i.wantCounts(0, 0)
	storetest.WantObject(t, s, "k", []byte("one"))
	storetest.WantMissing(t, s, "none")
	storetest.WantListing(t, s, "", "k")
	i.wantCounts(1, 1)

	i.options.Anonymous = true
	storetest.WantError(t, storetest.WantFailure(t, mustOpen(t, i.options), "k", store.Request{}), fs.ErrPermission)
	i.wantCounts(1, 2)
}

func TestAPublicBucketNeedsNoGoodLogin(t *testing.T) {
	for asked := range 2 {
		i := newIssuer(t)
		i.publicKeys, i.options.Writable = true, false
		if asked == 1 {
			i.logIn()
			i.revoke()
		}
		s := mustOpen(t, i.options)
		storetest.WantObject(t, s, "k", []byte("one"))
		i.wantCounts(0, 0)
		_, err := s.List(t.Context(), "")
		storetest.WantError(t, err, store.ErrNoListing)
		storetest.WantError(t, storetest.WantFailure(t, s, "none", store.Request{}), fs.ErrPermission)
		storetest.WantObject(t, s, "k", []byte("one"))
		i.wantCounts(asked, 2)
	}
}

func TestRequesterPays(t *testing.T) {
	i := newIssuer(t)
	i.logIn()
	if mustOpen(t, i.options); i.payer != "" {
		t.Errorf("%q is charged unasked", i.payer)
	}
	i.options.RequesterPays, i.options.Writable = true, false
	if storetest.WantObject(t, mustOpen(t, i.options), "k", []byte("one")); i.payer != "mine" {
		t.Errorf("%q is charged", i.payer)
	}
}

func TestOpenExplains(t *testing.T) {
	for want, spoil := range map[string]func(*issuer){
		"--anonymous":     func(*issuer) {},
		"invalid_grant":   func(i *issuer) { i.logIn(); i.revoke() },
		"is not a Google": func(i *issuer) { i.save(map[string]string{"type": "SECRET"}) },
		"no such file":    func(i *issuer) { i.t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", `{"private_key": "SECRET"}`) },
		"GOOGLE_CLOUD_QUOTA_PROJECT": func(i *issuer) {
			i.save(map[string]string{"type": "authorized_user"})
			i.options.RequesterPays = true
		},
	} {
		t.Run(want, func(t *testing.T) {
			i := newIssuer(t)
			spoil(i)
			_, err := Open(t.Context(), i.options)
			if text := fmt.Sprint(err); !strings.Contains(text, want) || strings.Contains(text, "SECRET") {
				t.Error(err)
			}
		})
	}
}

func TestNoTokenTravelsInTheClear(t *testing.T) {
	newIssuer(t).logIn()
	s := &Store{options: Options{Endpoint: &url.URL{Scheme: "http", Host: "objects.test"}}}
	_, err := s.findCredentials(t.Context())
	storetest.WantError(t, err, errCleartext)
}
