package remote

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/zarrfs/zarrfs/internal/store"
)

// webFile is one file on a server that dates it in whole seconds.
type webFile struct {
	etag     string
	skew     time.Duration
	undated  bool // replies have no Date
	text     string
	modified time.Time
	catchUp  func() // runs before each reply
}

func (f *webFile) write(text string) { f.text, f.modified = text, time.Now().Add(f.skew) }

func (f *webFile) send(ctx context.Context, _, byteRange string) (*http.Response, error) {
	if f.catchUp != nil {
		f.catchUp()
	}
	w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil)
	r.Header.Set("Range", byteRange)
	w.Header().Set("ETag", f.etag)
	if !f.undated {
		w.Header().Set("Date", time.Now().Add(f.skew).UTC().Format(http.TimeFormat))
	}
	http.ServeContent(w, r, "", f.modified, strings.NewReader(f.text))
	return w.Result(), nil
}

type getter func(store.Request) (string, store.Version)

func onEachServer(t *testing.T, test func(*testing.T, *webFile, getter)) {
	for name, f := range map[string]*webFile{
		"no ETag":                 {},
		"weak ETag":               {etag: `W/"1"`},
		"ETag from date and size": {etag: `"386d4380-3"`},
		"clock behind":            {skew: -time.Hour},
		"clock ahead":             {skew: time.Hour},
		"no Date":                 {skew: -30 * time.Second, undated: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f.write("one")
				test(t, f, func(r store.Request) (string, store.Version) {
					data, info, err := Reader{Policy: DefaultPolicy(), Send: f.send}.Get(t.Context(), "k", r)
					if err != nil {
						t.Fatal(err)
					}
					return string(data), info.Version
				})
			})
		})
	}
}

func TestWritesInOneSecondHaveDifferentVersions(t *testing.T) {
	onEachServer(t, func(t *testing.T, f *webFile, get getter) {
		_, first := get(store.Request{})
		f.write("two")
		_, second := get(store.Request{})
		f.write("3rd")
		time.Sleep(2 * maxSkew)
		_, third := get(store.Request{})
		if _, again := get(store.Request{}); first == second || first == third || second == third || again != third {
			t.Errorf("got %q, %q, %q and %q", first, second, third, again)
		}
	})
}

func TestPartsReadUnderOneVersionBelongTogether(t *testing.T) {
	onEachServer(t, func(t *testing.T, f *webFile, get getter) {
		start := time.Now()
		f.catchUp = func() {
			if time.Since(start) > time.Second/2 {
				f.text = "two" // written within the first second, so its date is the same
			}
		}
		head, version := get(store.Request{Length: 1})
		time.Sleep(time.Second)
		if tail, _ := get(store.Request{Offset: 1, Length: 2, If: version}); head+tail != "two" {
			t.Errorf("read %q", head+tail)
		}
	})
}

func TestAWeakETagAloneIsNoVersion(t *testing.T) {
	if v := describe(http.Header{"Etag": {`W/"1"`}}, 1).Version; v != store.Any {
		t.Errorf("got %q", v)
	}
}
