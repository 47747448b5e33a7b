package catalog

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/local"
	"github.com/zarrfs/zarrfs/internal/store/memstore"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

const (
	groupV2 = `{"zarr_format":2}`
	groupV3 = `{"zarr_format":3,"node_type":"group"}`
	arrayV2 = `{"zarr_format":2,"shape":[40,40],"chunks":[2,2],"dtype":"|u1","order":"C","fill_value":0,"compressor":null}`
	arrayV3 = `{"zarr_format":3,"node_type":"array","shape":[4],"data_type":"uint8","fill_value":0,"codecs":["bytes"],` +
		`"chunk_grid":{"name":"regular","configuration":{"chunk_shape":[2]}},"chunk_key_encoding":"default"}`
)

var (
	must      = storetest.Must
	errBroken = errors.New("the connection broke")
	small     = NewArray{Shape: []int64{4}, Type: dtype.Type{Kind: dtype.Uint, Size: 1}}
)

type objects map[string]string

// server makes a store behave as remote ones do.
type server struct {
	store.Store
	unlisted  bool // it is a web server
	secretive bool // it is a bucket that denies listings, and missing keys
}

func (s server) Traits() store.Traits { return store.Traits{Writable: true, Remote: true} }

func (s server) hide(err error) error {
	if s.secretive && errors.Is(err, store.ErrNotFound) {
		return fs.ErrPermission
	}
	return err
}

func (s server) Get(ctx context.Context, key string, r store.Request) ([]byte, store.Info, error) {
	data, info, err := s.Store.Get(ctx, key, r)
	return data, info, s.hide(err)
}

func (s server) Stat(ctx context.Context, key string) (store.Info, error) {
	info, err := s.Store.Stat(ctx, key)
	return info, s.hide(err)
}

func (s server) List(ctx context.Context, prefix string) ([]store.Entry, error) {
	switch {
	case s.secretive:
		return nil, fs.ErrPermission
	case s.unlisted:
		return nil, store.ErrNoListing
	}
	return s.Store.List(ctx, prefix)
}

// fixture is a Catalog whose store, log and clock the test controls.
type fixture struct {
	*Catalog
	t       *testing.T
	backing store.Store
	faults  *storetest.Faulty
	logged  bytes.Buffer
	elapsed atomic.Int64
}

func open(t *testing.T, backing, front store.Store) *fixture {
	f := &fixture{t: t, backing: backing, faults: &storetest.Faulty{Store: front}}
	f.Catalog = New(f.faults, slog.New(slog.NewTextHandler(&f.logged, nil)))
	start := time.Now()
	f.now = func() time.Time { return start.Add(time.Duration(f.elapsed.Add(1))) }
	return f
}

func inMemory(t *testing.T, content objects) *fixture {
	s := memstore.New()
	return open(t, s, s).put(content)
}

func onServer(t *testing.T, s server, content objects) *fixture {
	s.Store = memstore.New()
	return open(t, s.Store, s).put(content)
}

func onDisk(t *testing.T, content objects) *fixture {
	s, err := local.Open(t.TempDir(), true)
	must(t, err)
	return open(t, s, s).put(content)
}

// everywhere runs a test on each kind of store that has a listing.
func everywhere(t *testing.T, content objects, test func(t *testing.T, f *fixture)) {
	t.Run("disk", func(t *testing.T) { test(t, onDisk(t, content)) })
	t.Run("bucket", func(t *testing.T) { test(t, onServer(t, server{}, content)) })
}

// another returns a second mount of the same store.
func (f *fixture) another() *fixture { return open(f.t, f.backing, f.faults.Store) }

func (f *fixture) wait(d time.Duration) { f.elapsed.Add(int64(d)) }

// put writes behind the catalog's back.
func (f *fixture) put(content objects) *fixture {
	for key, text := range content {
		_, err := f.backing.Put(f.t.Context(), key, store.Any, []byte(text))
		must(f.t, err)
	}
	return f
}

func (f *fixture) content(prefix string) objects {
	entries, err := f.backing.List(f.t.Context(), prefix)
	must(f.t, err)
	all := objects{}
	for _, e := range entries {
		key := store.Join(prefix, e.Name)
		if e.IsDir {
			maps.Copy(all, f.content(key))
			continue
		}
		text, _, err := f.backing.Get(f.t.Context(), key, store.Request{})
		must(f.t, err)
		all[key] = string(text)
	}
	return all
}

func (f *fixture) wantKeys(want ...string) {
	f.t.Helper()
	slices.Sort(want)
	if got := slices.Sorted(maps.Keys(f.content(""))); !slices.Equal(got, want) {
		f.t.Errorf("the store holds %q, want %q", got, want)
	}
}

func (f *fixture) node(path string) *Node {
	f.t.Helper()
	n, err := f.Refresh(f.t.Context(), path)
	must(f.t, err)
	return n
}

func (f *fixture) wantError(path string, want error) {
	f.t.Helper()
	_, err := f.Refresh(f.t.Context(), path)
	wantError(f.t, err, want)
}

func wantError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) || errors.Is(got, store.ErrNotFound) != errors.Is(want, store.ErrNotFound) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// wantTree compares the walk: "/" follows a group's path, "~" a plain
// directory's and "!" that of a node with an error.
func (f *fixture) wantTree(want string) {
	f.t.Helper()
	var got []string
	must(f.t, f.Walk(f.t.Context(), "", func(n *Node) error {
		word := n.Path
		switch {
		case n.IsArray:
		case n.Format == 0:
			word += "~"
		default:
			word += "/"
		}
		if n.Err != nil {
			word += "!"
		}
		got = append(got, word)
		return nil
	}))
	if strings.Join(got, " ") != want {
		f.t.Errorf("got the tree %q, want %q", strings.Join(got, " "), want)
	}
}

// draft starts an array with one chunk that holds text.
func (f *fixture) draft(path, text string) *Draft {
	f.t.Helper()
	d, err := f.Draft(f.t.Context(), path, small)
	must(f.t, err)
	f.t.Cleanup(d.claim.abandon)
	f.put(objects{store.Join(path, d.Node.Array.Key(0)): text})
	return d
}

func (f *fixture) create(path string) {
	f.t.Helper()
	_, err := f.Publish(f.t.Context(), f.draft(path, "data"))
	must(f.t, err)
}

func (f *fixture) requests() int {
	return f.faults.Calls(storetest.OpGet) + f.faults.Calls(storetest.OpStat) + f.faults.Calls(storetest.OpList)
}

// failRequest makes the nth request from now fail, and reports whether it has.
func (f *fixture) failRequest(n int) (failed func() bool) {
	var count atomic.Int64
	f.faults.SetHook(func(string, string) error {
		if count.Add(1) == int64(n) {
			return errBroken
		}
		return nil
	})
	return func() bool {
		f.faults.SetHook(nil)
		if count.Load() == 0 {
			f.t.Error("there was no request to fail")
		}
		return count.Load() >= int64(n)
	}
}
