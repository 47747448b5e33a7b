package zarr_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/zarrfs/zarrfs/internal/store/s3store/s3test"
	"github.com/zarrfs/zarrfs/zarr"
)

func everyCall(ctx context.Context, s *zarr.Store, g *zarr.Group, a *zarr.Array) []error {
	return []error{
		errOf(s.Array(ctx, "a")), errOf(s.Group(ctx, "")), s.Walk(ctx, "", visitNothing), errOf(g.Children(ctx)),
		errOf(s.CreateGroup(ctx, "g")), errOf(s.CreateArray(ctx, "b", nil, "uint8", zarr.Layout{})),
		a.ReadBox(ctx, []byte{0}, dims{0}, dims{1}), a.WriteBox(ctx, []byte{0}, dims{0}, dims{1}),
	}
}

func TestCallsAfterCancelAndAfterClose(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, zarr.Writable())
	a, data := filled(t, s, "a", dims{4}, zarr.Layout{})
	g, err := s.Group(t.Context(), "")
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for i, err := range append(everyCall(ctx, s, g, a), errOf(zarr.Open(ctx, dir))) {
		if wantKind(t, err, nil); !errors.Is(err, context.Canceled) {
			t.Errorf("call %d, cancelled: %v", i, err)
		}
	}
	must(t, s.Close())
	for i, err := range everyCall(t.Context(), s, g, a) {
		if wantKind(t, err, nil); !errors.Is(err, fs.ErrClosed) {
			t.Errorf("call %d, closed: %v", i, err)
		}
	}
	wantAll(t, array(t, open(t, dir), "a"), data)
}

func TestCancellingEndsAWaitForTheServer(t *testing.T) {
	for _, method := range []string{http.MethodGet, http.MethodPut} {
		var stalling, retried atomic.Bool
		var asked sync.Map
		ctx, cancel := context.WithCancel(t.Context())
		server, resume := s3test.New(s3test.Amazon), make(chan struct{})
		endpoint := zarr.WithEndpoint(s3test.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if stalling.Load() && r.Method == method && strings.Contains(r.URL.Path, "/c/") {
				if _, again := asked.LoadOrStore(r.URL.Path, nil); again {
					retried.Store(true) // The call has outlasted a request's time limit.
				}
				cancel()
				<-resume
			}
			server.ServeHTTP(w, r)
		})))
		_, data := filled(t, open(t, "s3://bucket", endpoint, zarr.Writable()), "a", dims{64}, zarr.Layout{Chunks: dims{16}})
		s := open(t, "s3://bucket", endpoint, zarr.Writable())
		a, p := array(t, s, "a"), bytes.Repeat([]byte{77}, 64)
		stalling.Store(true)
		call := a.ReadBox
		if method == http.MethodPut {
			call, data = a.WriteBox, bytes.Clone(p)
		}
		if err := call(ctx, p, dims{0}, dims{64}); !errors.Is(err, context.Canceled) || retried.Load() {
			t.Errorf("%s: %v", method, err)
		}
		clear(p) // The buffer is the caller's again.
		close(resume)
		wantAll(t, a, data)
		must(t, s.Close())
		wantAll(t, array(t, open(t, "s3://bucket", endpoint), "a"), data)
		if !bytes.Equal(p, make([]byte, 64)) {
			t.Error("the buffer was written after the call")
		}
	}
}

// Each writer owns a column, so all share every chunk.
func TestCloseUnderWritersLosesNoWriteThatSucceeded(t *testing.T) {
	const writers, rows = 4, 8
	for round := range 8 {
		ctx, dir := t.Context(), t.TempDir()
		s := open(t, dir, zarr.Writable())
		a, err := s.CreateArray(ctx, "a", dims{rows, writers}, "uint8", zarr.Layout{Chunks: dims{3, writers}})
		must(t, err)
		var running sync.WaitGroup
		var calls atomic.Int64
		var last [writers]byte
		for w := range int64(writers) {
			running.Go(func() {
				for err := error(nil); !errors.Is(err, fs.ErrClosed); {
					p, got := bytes.Repeat([]byte{last[w] + 1}, rows), make([]byte, rows)
					if err = a.WriteBox(ctx, p, dims{0, w}, dims{rows, 1}); err == nil {
						last[w]++
						err = errors.Join(a.ReadBox(ctx, got, dims{0, w}, dims{rows, 1}), errOf(s.Array(ctx, "a")))
					}
					if err == nil && !bytes.Equal(got, p) || err != nil && !errors.Is(err, fs.ErrClosed) {
						t.Errorf("wrote %v, read %v: %v", p, got, err)
					}
					if calls.Add(1) > int64(3*round) {
						if err := s.Close(); err != nil {
							t.Error(err)
						}
					}
				}
			})
		}
		running.Wait()
		wantAll(t, array(t, open(t, dir), "a"), bytes.Repeat(last[:], rows))
	}
}

func TestOneOfManyCreatorsWins(t *testing.T) {
	s := open(t, t.TempDir(), zarr.Writable())
	var running sync.WaitGroup
	var winners atomic.Int64
	for i := range 6 {
		running.Go(func() {
			if _, err := s.CreateArray(t.Context(), fmt.Sprint("g/own", i), dims{4}, "uint8", zarr.Layout{}); err != nil {
				t.Error(err)
			}
			if _, err := s.CreateArray(t.Context(), "g/a", dims{4}, "uint8", zarr.Layout{}); err != nil {
				wantKind(t, err, zarr.ErrExists)
			} else {
				winners.Add(1)
			}
		})
	}
	if running.Wait(); winners.Load() != 1 {
		t.Errorf("%d made the array", winners.Load())
	}
}
