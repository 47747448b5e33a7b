package locate

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

func TestEveryKindOpens(t *testing.T) {
	objects := map[string][]byte{"a b/k": []byte("data")}
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	storetest.Must(t, w.AddFS(os.DirFS(storetest.Directory(t, objects))))
	storetest.Must(t, w.Close())
	objects["no-extension"] = archive.Bytes()
	dir := storetest.Directory(t, objects)
	server := httptest.NewServer(http.StripPrefix("/bucket", http.FileServer(http.Dir(dir))))
	defer server.Close()
	for _, location := range []string{
		dir + "/a b/", dir + "/no-extension", "file://" + dir + "/a%20b", server.URL + "/bucket/a%20b/?token=1", "gs://bucket/a b/",
	} {
		s, err := Open(t.Context(), location, Options{Endpoint: server.URL})
		storetest.Must(t, err)
		storetest.WantObject(t, s, "k", []byte("data"))
		storetest.Must(t, s.Close())
	}
}

func TestErrorsExplainAndKeepSecrets(t *testing.T) {
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	host := server.Listener.Addr().String()
	dir := storetest.Directory(t, map[string][]byte{"zarr.json": []byte("{}")})
	s3 := Options{Anonymous: true, Endpoint: server.URL}
	for _, c := range []struct {
		location string
		options  Options
		want     string
	}{
		{dir + "/typo", Options{}, "no such file"},
		{dir + "/zarr.json", Options{}, "neither a directory nor"},
		{os.DevNull, Options{}, "not a regular file"},
		{"ftp://me:SECRET@" + host, Options{}, "unknown kind"},
		{"file://host/path", Options{}, "file:///path"},
		{"http://me:SECRET@" + host + "/x?SECRET", Options{Writable: true}, "read-only"},
		{"gs://bucket", Options{Writable: true, Anonymous: true, Endpoint: server.URL}, "no such bucket"},
		{"s3://bucket", Options{RequesterPays: true, Anonymous: true, Endpoint: server.URL}, "an account to charge"},
		{"http://me:SECRET/SECRET@" + host, Options{}, "percent-encoded"},
		{"s3://KEY:SECRET/SECRET@bucket/x", s3, "no credentials"},
		{"s3://", s3, "BUCKET"},
		{"s3://bucket/../x", s3, "BUCKET"},
		{"s3://bucket/x", s3, "404"},
		{"s3://bucket", Options{Anonymous: true, Endpoint: host}, "--endpoint"},
		{"s3://bucket", Options{Anonymous: true, Endpoint: "http://me:SECRET@" + host}, "--endpoint"},
	} {
		s, err := Open(t.Context(), c.location, c.options)
		if text := fmt.Sprint(err); s != nil || !strings.Contains(text, c.want) || strings.Contains(text, "SECRET") {
			t.Errorf("%s: got %v, want %q", c.location, err, c.want)
		}
	}
	_, err := Open(t.Context(), dir+"/typo", Options{})
	storetest.WantError(t, err, fs.ErrNotExist)
}

func TestRedact(t *testing.T) {
	for location, want := range map[string]string{
		"/data/me@work/x?.zarr":             "/data/me@work/x?.zarr",
		"s3://bucket/a b/c@d":               "s3://bucket/a b/c@d",
		"https://host:8000/x.zarr":          "https://host:8000/x.zarr",
		"https://host/x@main/y?mail=a@b":    "https://host/x@main/y",
		"https://host:8000/x?mail=a@b&k=pw": "https://host:8000/x",
		"https://host:8000/x@main":          "https://host:8000/x@main",
		"HTTPS://token@host/x#pw":           "https://host/x",
		"https://me:p@w@host:1/x?sig=pw":    "https://host:1/x",
		"https://me:p/w@host/x":             "https://host/x",
		"https://me:p?w@host/x":             "https://",
		"s3://KEY:a/b+c@bucket/x":           "s3://bucket/x",
	} {
		if got := Redact(location); got != want {
			t.Errorf("%s: got %s, want %s", location, got, want)
		}
	}
}

func FuzzRedact(f *testing.F) {
	f.Add("user", "p@ss/word?", "sig=a@b")
	f.Fuzz(func(t *testing.T, user, password, query string) {
		u := url.URL{Scheme: "https", User: url.UserPassword(user, password), Host: "host:8000", Path: "/x", RawQuery: query}
		if got := Redact(u.String()); got != "https://host:8000/x" {
			t.Errorf("%s became %s", &u, got)
		}
	})
}
