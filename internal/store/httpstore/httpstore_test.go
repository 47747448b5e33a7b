package httpstore

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/sync/errgroup"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/remote"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

var longAgo = time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)

func serve(t *testing.T, handler http.Handler) *url.URL {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	u, err := url.Parse(server.URL + "/root")
	storetest.Must(t, err)
	return u
}

func connect(t *testing.T, handler http.HandlerFunc) *Store {
	return New(serve(t, handler), storetest.QuickPolicy())
}

// habit is how one kind of server sends an object.
type habit func(w http.ResponseWriter, r *http.Request, data []byte)

func proper(w http.ResponseWriter, r *http.Request, data []byte) {
	http.ServeContent(w, r, "", longAgo, bytes.NewReader(data))
}

func files(objects map[string][]byte, send habit) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		// Like S3, read a bare plus as a space.
		path, _ := url.QueryUnescape(r.URL.EscapedPath())
		data, ok := objects[strings.TrimPrefix(path, "/root/")]
		if !ok {
			http.Error(w, "<html>not here</html>", http.StatusNotFound)
			return
		}
		w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256(data)))
		w.Header().Set("Content-Type", "application/octet-stream")
		send(w, r, data)
	}
}

func isSuffix(r *http.Request) bool { return strings.HasPrefix(r.Header.Get("Range"), "bytes=-") }

func labelling(encoding string) habit {
	return func(w http.ResponseWriter, r *http.Request, data []byte) {
		w.Header().Set("Content-Encoding", encoding)
		proper(w, r, data)
	}
}

func compressing(label string) habit {
	return func(w http.ResponseWriter, r *http.Request, data []byte) {
		var packed bytes.Buffer
		z, _ := gzip.NewWriterLevel(&packed, gzip.StatelessCompression)
		_, _ = z.Write(data)
		_ = z.Close()
		labelling(label)(w, r, packed.Bytes())
	}
}

var habits = map[string]habit{
	"proper": proper,
	"ignores ranges": func(w http.ResponseWriter, r *http.Request, data []byte) {
		r.Header.Del("Range")
		proper(w, r, data)
	},
	"ignores suffix ranges": func(w http.ResponseWriter, r *http.Request, data []byte) {
		if isSuffix(r) {
			r.Header.Del("Range")
		}
		proper(w, r, data)
	},
	"refuses suffix ranges": func(w http.ResponseWriter, r *http.Request, data []byte) {
		if isSuffix(r) {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		proper(w, r, data)
	},
	"refuses ranges": func(w http.ResponseWriter, r *http.Request, data []byte) {
		if r.Header.Get("Range") != "" {
			w.WriteHeader(http.StatusNotImplemented)
			return
		}
		proper(w, r, data)
	},
	"gives no length": func(w http.ResponseWriter, _ *http.Request, data []byte) {
		_ = http.NewResponseController(w).Flush()
		_, _ = w.Write(data)
	},
	"compresses unasked":          compressing("gzip"),
	"compresses, with two labels": compressing("gzip, aws-chunked"),
	"repeats an upload's framing": labelling("aws-chunked"),
	"names a character set":       labelling("UTF-8"),
	"claims gzip falsely":         labelling("gzip"),
	"weak ETags": func(w http.ResponseWriter, r *http.Request, data []byte) {
		w.Header().Set("ETag", "W/"+w.Header().Get("ETag"))
		proper(w, r, data)
	},
	"dates only": func(w http.ResponseWriter, r *http.Request, data []byte) {
		w.Header().Del("ETag")
		proper(w, r, data)
	},
	"labels everything HTML": func(w http.ResponseWriter, r *http.Request, data []byte) {
		w.Header().Set("Content-Type", "text/html")
		proper(w, r, data)
	},
}

func runContract(t *testing.T, handler func(map[string][]byte) http.Handler) {
	storetest.Run(t, func(t *testing.T, objects map[string][]byte) func() store.Store {
		u := serve(t, handler(objects))
		return func() store.Store { return New(u, storetest.QuickPolicy()) }
	})
}

func TestContract(t *testing.T) {
	for name, send := range habits {
		t.Run(name, func(t *testing.T) {
			runContract(t, func(o map[string][]byte) http.Handler { return files(o, send) })
		})
		t.Run(name+", unreliably", func(t *testing.T) {
			spoiled := storetest.Expect(t, "a failed request")
			runContract(t, func(o map[string][]byte) http.Handler { return storetest.Unreliable(files(o, send), spoiled) })
		})
	}
}

// raw sends a reply that net/http would not.
func raw(t *testing.T, reply string) *Store {
	return connect(t, func(w http.ResponseWriter, _ *http.Request) {
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			_, _ = io.WriteString(conn, "HTTP/1.1 "+strings.ReplaceAll(reply, "|", "\r\n"))
			_ = conn.Close()
		}
	})
}

func TestBadRepliesAreNeitherDataNorMissing(t *testing.T) {
	whole, part := store.Request{}, store.Request{Offset: 2, Length: 4}
	for _, c := range []struct {
		request     store.Request
		reply, want string
	}{
		{whole, "403 No||", "403 Forbidden"},
		{part, "401 No||", "401 Unauthorized"},
		{whole, "410 Gone||", "410"},
		{whole, "500 Oops||", "giving up after 9 attempts"},
		{whole, "204 Nothing||", "204"},
		{whole, "202 Later||queued", "202"},
		{whole, "404 No||<Error><Code>NoSuchBucket</Code></Error>", "NoSuchBucket"},
		{whole, "302 Found|Location: /again||", "redirects"},
		{whole, "200 OK|Content-Type: text/html||\n<!DOCTYPE html><p>Log in", "web page"},
		{part, "200 OK|Content-Type: text/html; charset=utf-8||<center>Oops</center>", "web page"},
		{part, "206 OK|Content-Type: text/html|Content-Range: bytes 2-5/10||tml>", "unusable"},
		{whole, "200 OK|Content-Length: 10||short", "cut short"},
		{part, "200 OK|Content-Length: 10||0", "cut short"},
		{whole, "200 OK|Transfer-Encoding: chunked||5|short|", "unexpected EOF"},
		{whole, "200 OK|Content-Length: 9000000000000000000||x", "larger than expected"},
		{store.Request{Limit: 3}, "200 OK||endless", "larger than expected"},
		{whole, "200 OK|Content-Encoding: br||xxxx", "Content-Encoding"},
		{whole, "200 OK|Content-Encoding: aws-chunked|Content-Encoding: zstd||xxxx", "Content-Encoding"},
		{whole, "200 OK|Content-Encoding: gzip||\x1f\x8bthis is not gzip", "Content-Encoding"},
		{whole, "206 OK|Content-Range: bytes 0-3/10||0123", "instead of"},
		{part, "206 OK|Content-Range: bytes 0-3/10||0123", "instead of"},
		{part, "206 OK|Content-Range: bytes 2-4/10||234", "instead of"},
		{part, "206 OK|Content-Range: bytes 2-5/10||23", "cut short"},
		{part, "206 OK|Content-Range: bytes 2-5/10||0123456789", "more than"},
		{part, "206 OK|Content-Range: bytes 2-5/4||2345", "bad Content-Range"},
		{part, "206 OK||2345", "bad Content-Range"},
	} {
		if err := storetest.WantFailure(t, raw(t, c.reply), "k", c.request); !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: got %v, want %q", c.reply, err, c.want)
		}
	}
}

func TestRefusalsAreNotRetried(t *testing.T) {
	var requests atomic.Int32
	s := connect(t, func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		w.WriteHeader(http.StatusForbidden)
	})
	if err := storetest.WantFailure(t, s, "k", store.Request{}); requests.Load() != 1 || !errors.Is(err, fs.ErrPermission) {
		t.Errorf("%d requests for %v", requests.Load(), err)
	}
}

func TestStallsEnd(t *testing.T) {
	policy := storetest.QuickPolicy()
	policy.Stall, policy.Patience = 30*time.Millisecond, 0
	for name, stall := range map[string]http.HandlerFunc{
		"silent": func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"dripping": func(w http.ResponseWriter, r *http.Request) {
			for r.Context().Err() == nil {
				_, _ = w.Write([]byte{0})
				_ = http.NewResponseController(w).Flush()
				time.Sleep(time.Millisecond)
			}
		},
	} {
		err := storetest.WantFailure(t, New(serve(t, stall), policy), "k", store.Request{})
		if !strings.Contains(err.Error(), "after 3 attempts") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestCancellation(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	s := connect(t, func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
	})
	_, _, err := s.Get(ctx, "k", store.Request{})
	storetest.WantError(t, err, context.Canceled)
}

func TestUntrustedCertificateIsNotRetried(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	u, _ := url.Parse(server.URL)
	err := storetest.WantFailure(t, New(u, storetest.QuickPolicy()), "k", store.Request{})
	if text := err.Error(); !strings.Contains(text, "certificate") || strings.Contains(text, "attempts") {
		t.Error(err)
	}
}

func TestCredentialsGoOnlyToTheServer(t *testing.T) {
	elsewhere := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "referer:", r.Referer())
	}))
	u := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch user, password, _ := r.BasicAuth(); {
		case user != "me" || password != "p@ss/SECRET" || r.URL.RawQuery != "sig=SECRET%2B":
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.Path == "/root/good":
			fmt.Fprint(w, "data")
		case r.URL.Path == "/root/moved":
			http.Redirect(w, r, elsewhere.String(), http.StatusFound)
		case r.URL.Path == "/root/loop":
			http.Redirect(w, r, r.URL.String(), http.StatusFound)
		case r.URL.Path == "/root/garbled":
			w.Header().Set("Location", "http://[?"+r.URL.RawQuery)
			w.WriteHeader(http.StatusFound)
		case r.URL.Path == "/root/echo":
			http.Error(w, r.URL.String(), http.StatusForbidden)
		default:
			panic(http.ErrAbortHandler)
		}
	}))
	u.User, u.RawQuery = url.UserPassword("me", "p@ss/SECRET"), "sig=SECRET%2B"
	s := New(u, storetest.QuickPolicy())
	storetest.WantObject(t, s, "good", []byte("data"))
	storetest.WantObject(t, s, "moved", []byte("referer:"))
	for _, key := range []string{"loop", "garbled", "echo", "cut"} {
		if text := fmt.Sprint(s, storetest.WantFailure(t, s, key, store.Request{})); strings.Contains(text, "SECRET") {
			t.Errorf("leaked: %s", text)
		}
	}
}

func TestConnectionsAreKept(t *testing.T) {
	const width = 96
	var connections atomic.Int32
	var arrived sync.WaitGroup
	server := httptest.NewUnstartedServer(files(map[string][]byte{"k": {1, 2}}, func(w http.ResponseWriter, r *http.Request, data []byte) {
		arrived.Done()
		arrived.Wait()
		proper(w, r, data)
	}))
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
	server.Start()
	defer server.Close()
	u, _ := url.Parse(server.URL + "/root/")
	s := New(u, remote.DefaultPolicy())
	for range 3 {
		arrived.Add(width)
		var group errgroup.Group
		for range width {
			group.Go(func() error { _, err := s.Stat(t.Context(), "k"); return err })
		}
		storetest.Must(t, group.Wait())
	}
	if n := connections.Load(); n >= 2*width {
		t.Errorf("%d connections for three rounds of %d requests", n, width)
	}
}
