package arrayio

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/zarrfs/zarrfs/internal/arrayio/fetch"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/panics"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

func TestATinyChunkThatIsDeclaredHuge(t *testing.T) {
	const transposed = `{"name":"transpose","configuration":{"order":[1,0]}},`
	for _, compressor := range []string{
		zstdSummed, gzipCodec, zlibCodec, lz4Codec, blosc("lz4", "shuffle", 4, 0), crc32cCodec,
		`{"name":"numcodecs.bz2"}`, `{"name":"numcodecs.lzma"}`, `{"name":"numcodecs.lzma","configuration":{"format":2}}`,
	} {
		l := layout{dtype: "uint8", shape: []int64{8, 8}, chunks: []int64{8, 8}, codecs: transposed + little + "," + compressor}
		f := newFixture(t, l, nil)
		l.shape, l.chunks = []int64{1 << 15, 1 << 15}, []int64{1 << 15, 1 << 15}
		f.meta = l.parse(t)
		r := f.open(t, newEngine(t, Config{}))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := r.ReadAt(t.Context(), make([]byte, 1), 0)
		if runtime.ReadMemStats(&after); err == nil || after.TotalAlloc-before.TotalAlloc > 32<<20 {
			t.Errorf("%s: took %d bytes of the heap, and gave %v", compressor, after.TotalAlloc-before.TotalAlloc, err)
		}
	}
}

func TestADamagedIndexIsReadOnce(t *testing.T) {
	l := square
	l.shards = l.shape
	f := newFixture(t, l, nil)
	f.damage(t, 0, func(shard []byte) []byte { return shard[:len(shard)-1] })
	server := f.makeRemote()
	r := f.open(t, newEngine(t, Config{}))
	for _, off := range []int64{0, 128, 256} {
		if r.ReadAt(t.Context(), make([]byte, 2), off) == nil {
			t.Error("read through a damaged index")
		}
	}
	if n := server.Calls(storetest.OpGet); n != 1 {
		t.Errorf("%d requests for one index", n)
	}
}

func TestAFailureIsForgotten(t *testing.T) {
	defer func(was time.Duration) { fetch.FailureMemory = was }(fetch.FailureMemory)
	fetch.FailureMemory = -1
	l := square
	l.shards = l.shape
	f, e := newFixture(t, l, nil), newEngine(t, Config{})
	server, refused := f.makeRemote(), errors.New("refused")
	r := f.open(t, e)
	server.SetHook(func(string, string) error { return refused })
	storetest.WantError(t, r.ReadAt(t.Context(), make([]byte, 2), 0), refused)
	server.SetHook(nil)
	f.scanAll(t, r)
	e.loads.Wait()
}

func TestClosingEndsQueuedWork(t *testing.T) {
	onDevices(t, func(t *testing.T, cfg Config) {
		f := newFixture(t, tiles, nil)
		f.makeRemote()
		f.scan(t, f.open(t, newEngine(t, cfg)), 0, 2<<20) // the engine's cleanup checks for leaks
	})
}

func TestAPanicInTheStoreFailsOnlyTheRead(t *testing.T) {
	f := newFixture(t, square, nil)
	server := f.makeRemote()
	r := f.open(t, newEngine(t, Config{}))
	f.scanAll(t, r)
	server.SetHook(func(string, string) error { panic("broken") })
	if err := reopen(t, r.array).ReadAt(t.Context(), make([]byte, 2), 0); err == nil || !strings.Contains(err.Error(), "broken") {
		t.Errorf("got %v", err)
	}
	server.SetHook(nil)
	f.scanAll(t, reopen(t, r.array))
}

func TestAPanicInAReadKeepsNothing(t *testing.T) {
	f, e := newFixture(t, square, nil), newEngine(t, Config{})
	r, whole := f.open(t, e), grid.Box{Origin: []int64{0, 0}, Shape: square.shape}
	if panics.Run(func() error { return r.ReadBoxes(t.Context(), nil, whole) }) == nil {
		t.Fatal("filled a buffer that has no room")
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if _, err := e.wanted.Take(ctx, e.wanted.Size()); err != nil {
		t.Error("the read kept its budget")
	}
}

func TestStarvedReadAheadPinsNoChunks(t *testing.T) {
	f, e := newFixture(t, tiles, nil), newEngine(t, Config{CacheBytes: 4 << 20})
	r := f.open(t, e)
	// The one worker takes only urgent tasks, as when readers keep it busy.
	q := e.local
	q.running = q.limit
	done := make(chan struct{})
	go func() { defer close(done); f.scanAll(t, r) }()
	for busy := true; busy; runtime.Gosched() {
		select {
		case <-done:
			busy = false
		default:
			if urgent, _ := q.backlog(); urgent > 0 {
				q.pop()()
			}
		}
	}
	if decoded(e) > f.meta.Size()*11/10 {
		t.Errorf("decoded %d bytes to read %d", decoded(e), f.meta.Size())
	}
	q.running = 1
	q.work()
}
