package reference

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

func follower(t *testing.T, o Options) *Follower {
	f, err := NewFollower(o)
	storetest.Must(t, err)
	t.Cleanup(f.Close)
	return f
}

// wantOutcomes maps each location to its first two bytes, or to a part of its error.
func wantOutcomes(t *testing.T, f *Follower, outcomes map[string]string) {
	t.Helper()
	for location, want := range outcomes {
		data, _, err := f.Get(t.Context(), Target{Location: location, Range: Range{Length: 2}}, store.Request{})
		if text := fmt.Sprint(err); string(data) != want && (len(want) == 2 || !strings.Contains(text, want)) || strings.Contains(text, "SECRET") {
			t.Errorf("%s: got %q, %v; want %q", location, data, err, want)
		}
		if errors.Is(err, store.ErrNotFound) || errors.Is(err, fs.ErrPermission) {
			t.Errorf("%s: %v could pass for absence", location, err)
		}
	}
}

const flag = "--allow-references"

func TestLocalFiles(t *testing.T) {
	dir := storetest.Directory(t, map[string][]byte{
		"home/a": []byte("in"), "home/d/short": {1}, "home2/a": []byte("h2"), "out/a": []byte("ou"), "out/d/b": nil, "one": []byte("on"),
	})
	for link, target := range map[string]string{"home/near": dir + "/home/a", "home/far": "../out/a", "home/dir": "../out/d", "alias": "home"} {
		storetest.Must(t, os.Symlink(target, dir+"/"+link))
	}
	storetest.Must(t, syscall.Mkfifo(dir+"/home/fifo", 0o600))
	o := Options{Store: dir + "/alias/refs.json", IsFile: true}
	wantOutcomes(t, follower(t, o), map[string]string{
		"a": "in", "d/../a": "in", "near": "in", dir + "/alias/a": "in", "file://" + dir + "/home/a": "in",
		"../out/a": flag, "../out/none": flag, dir + "/home/../out/a": flag, dir + "/home2/a": flag, "far": flag, "dir/b": flag,
		"dir/../a": flag, "dir/none": flag, "s3://bucket/a": flag, "http://me:SECRET@127.0.0.1:1/a?SECRET": flag,
		"none": "no such file", "d/short": "range", "fifo": "not a regular", "d": "not a regular", "": "not a regular",
		"ftp://me:SECRET@host/a": "not supported", "zip://a::s3://b/c": "chained", "s3://me:SECRET@b/a": "BUCKET",
	})
	o.Allowed = []string{dir + "/out/", "file://" + dir + "/one"}
	wantOutcomes(t, follower(t, o), map[string]string{"far": "ou", "dir/../a": "ou", "../one": "on", "../home2/a": flag})
}

func TestALinkMadeAfterTheCheckLeadsNowhere(t *testing.T) {
	dir := storetest.Directory(t, map[string][]byte{"home/a": nil, "secret": []byte("data")})
	f := follower(t, Options{Store: dir + "/home"})
	s, key, err := f.reach(t.Context(), f.home.join("a"))
	storetest.Must(t, errors.Join(err, os.Remove(dir+"/home/a"), os.Symlink("../secret", dir+"/home/a")))
	if data, _, err := s.Get(t.Context(), key, store.Request{}); err == nil {
		t.Errorf("got %q", data)
	}
}

var longAgo = time.Unix(1e9, 0)

// server sends "ok", or the redirect that a name stands for, and records its requests.
type server struct {
	*httptest.Server
	mu   sync.Mutex
	seen []string
}

func serve(t *testing.T, redirects map[string]string) *server {
	s := &server{}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		s.mu.Lock()
		s.seen = append(s.seen, fmt.Sprint(r.URL, " ", password, r.Referer()))
		s.mu.Unlock()
		switch name := path.Base(r.URL.Path); {
		case redirects[name] != "":
			w.Header().Set("Location", redirects[name])
			w.WriteHeader(http.StatusFound)
		case name == "none":
			w.WriteHeader(http.StatusNotFound)
		case name == "denied":
			w.WriteHeader(http.StatusForbidden)
		case name == "bare":
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader("ok"))
		default:
			w.Header().Set("ETag", `"tag"`)
			http.ServeContent(w, r, "", longAgo, strings.NewReader("ok"))
		}
	}))
	t.Cleanup(s.Close)
	return s
}

func (s *server) requests() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Join(s.seen, "\n")
}

func TestWebServers(t *testing.T) {
	other := serve(t, nil)
	own := serve(t, map[string]string{"near": "/home/a", "up": "/private/a", "coded": "/home/%2e%2e/private/a", "far": other.URL + "/b"})
	o := Options{Store: strings.Replace(own.URL, "//", "//me:SECRET@", 1) + "/home/refs.json?SECRET", IsFile: true}
	wantOutcomes(t, follower(t, o), map[string]string{
		"a": "ok", own.URL + "/home/a%20b": "ok", "near": "ok", "none": "not found", "denied": "403",
		"up": flag, "coded": flag, "far": flag, "../private/a": flag, other.URL + "/home/a": flag, "/home/a": flag,
		own.URL + "/home/../private/a": flag, own.URL + "/home/%2E%2E%2Fprivate": flag, own.URL + `/home/..\private`: flag,
	})
	if seen := own.requests(); strings.Contains(seen, "private") || !strings.Contains(seen, "/home/a%20b?SECRET SECRET") || other.requests() != "" {
		t.Errorf("the store's server saw:\n%s\nand the other:\n%s", seen, other.requests())
	}
	o.Allowed = []string{other.URL}
	wantOutcomes(t, follower(t, o), map[string]string{"far": "ok", other.URL + "/c?signed": "ok"})
	if seen := other.requests(); strings.Contains(seen, "SECRET") || !strings.Contains(seen, "/c?signed") {
		t.Errorf("the other server saw:\n%s", seen)
	}
}

func TestRecordedTagsAndTimes(t *testing.T) {
	f := follower(t, Options{Store: serve(t, nil).URL})
	for want, targets := range map[string][]Target{
		"<nil>":         {{Location: "a", ETag: "tag"}, {Location: "a", ETag: `"tag"`}, {Location: "a", NotAfter: longAgo}},
		"has changed":   {{Location: "a", ETag: "old"}, {Location: "a", NotAfter: longAgo.Add(-time.Second)}},
		"does not send": {{Location: "bare", ETag: "tag"}, {Location: "bare", NotAfter: longAgo}},
	} {
		for _, target := range targets {
			target.Length = 1
			_, _, getErr := f.Get(t.Context(), target, store.Request{})
			_, statErr := f.Stat(t.Context(), target)
			if !strings.Contains(fmt.Sprint(getErr), want) || !strings.Contains(fmt.Sprint(statErr), want) {
				t.Errorf("%+v: got %v and %v, want %q", target, getErr, statErr, want)
			}
		}
	}
}

func FuzzLocation(f *testing.F) {
	for _, seed := range []string{"a/../b", "https://host/home/%2e/a?b", "s3://host/home/a%20b", "file:///home/a"} {
		f.Add(seed, true)
	}
	home := place{origin{scheme: "https", host: "host"}, "/home"}
	f.Fuzz(func(t *testing.T, location string, escaped bool) {
		p, err := home.resolve(location, escaped)
		if err == nil && home.holds(p) && !strings.HasPrefix(p.host+path.Clean(p.path)+"/", "host/home/") {
			t.Errorf("%q leads to %s", location, p)
		}
	})
}
