package fs_test

import (
	"bytes"
	"errors"
	"io"
	iofs "io/fs"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/zarrfs/zarrfs/cache"
	"github.com/zarrfs/zarrfs/fs"
	"github.com/zarrfs/zarrfs/internal/store/s3store/s3test"
	"github.com/zarrfs/zarrfs/zarr"
)

var scanned, scannedLayout = dims{64, 32 << 10}, zarr.Layout{Chunks: dims{4, 16 << 10}, Codec: "none"}

func TestClosingUnderReaders(t *testing.T) {
	dir := t.TempDir()
	_, data := filled(t, open(t, dir, zarr.Writable()), "a", scanned, scannedLayout)
	for round := range 12 {
		s := open(t, dir)
		files := fs.New(s)
		shared := openFile(t, files, "a.raw")
		var running sync.WaitGroup
		for i, f := range []file{shared, shared, openFile(t, files, "a.raw"), openFile(t, files, "a.raw")} {
			running.Go(func() {
				p := make([]byte, 128<<10)
				for step := 0; ; step++ {
					off := step * len(p) % len(data)
					_, err := f.ReadAt(p, int64(off))
					if err == nil && !bytes.Equal(p, data[off:][:len(p)]) || err != nil && !errors.Is(err, iofs.ErrClosed) {
						t.Errorf("a read at %d: %v", off, err)
					}
					if err == nil && step == round {
						err = []func() error{f.Close, s.Close}[i%2]()
					}
					if err != nil {
						return
					}
				}
			})
		}
		running.Wait()
		must(t, s.Close())
	}
}

// held is what the process has that the garbage collector does not look after.
type held struct{ goroutines, descriptors, mappedGiB int }

func holding(t *testing.T) held {
	descriptors, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	text, err := os.ReadFile("/proc/self/statm")
	must(t, err)
	pages, err := strconv.Atoi(strings.Fields(string(text))[0])
	must(t, err)
	return held{runtime.NumGoroutine(), len(descriptors), pages * os.Getpagesize() >> 30}
}

func TestNothingOutlivesItsStore(t *testing.T) {
	endpoint := zarr.WithEndpoint(s3test.Serve(t, s3test.New(s3test.Amazon)))
	locations := []string{t.TempDir(), "s3://bucket"}
	for _, location := range locations {
		s := open(t, location, endpoint, zarr.Writable())
		filled(t, s, "a", scanned, scannedLayout)
		must(t, s.Close())
	}
	round := func(location string) {
		// The budgets are so large that one mapping which is left shows.
		c, err := cache.New(cache.Config{Budget: 8 << 30})
		must(t, err)
		if _, err := zarr.Open(t.Context(), "s3://typo", endpoint, zarr.WithCache(c)); err == nil {
			t.Fatal("opened a missing bucket")
		}
		s := open(t, location, endpoint, zarr.Writable(), zarr.WithCache(c), zarr.WithDirtyBudget(8<<30))
		a, err := s.Array(t.Context(), "a")
		must(t, err)
		must(t, a.WriteBox(t.Context(), []byte{1}, dims{0, 0}, dims{1, 1}))
		for _, name := range []string{"a.raw", "group.nc"} { // left open, and reading ahead
			f := openFile(t, fs.New(s), name)
			for range 4 {
				must(t, errOf(io.ReadFull(f, make([]byte, 200<<10))))
			}
		}
		must(t, errors.Join(c.Close(), s.Close()))
	}
	round(locations[1])
	before := holding(t)
	for i := range 10 {
		round(locations[i%2])
	}
	// Goroutines and the server's sockets end a moment after they are told to.
	for try := 0; ; try++ {
		after := holding(t)
		if after.goroutines <= before.goroutines && after.descriptors <= before.descriptors && after.mappedGiB < before.mappedGiB+8 {
			return
		}
		if time.Sleep(10 * time.Millisecond); try == 3000 {
			t.Fatalf("before: %+v; after: %+v", before, after)
		}
	}
}
