package arrayio

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

func randomLayout(rng *rand.Rand) layout {
	l := layout{dtype: []string{"uint8", "int16", "float32", "float64"}[rng.IntN(4)]}
	rank := rng.IntN(5)
	side := []int64{1, 4000, 200, 40, 14}[rank]
	for range rank {
		chunk := 1 + rng.Int64N(side)
		l.shape, l.chunks = append(l.shape, 1+rng.Int64N(min(side, 5*chunk))), append(l.chunks, chunk)
		l.shards = append(l.shards, chunk*(1+rng.Int64N(3)))
	}
	if rank == 0 || rng.IntN(3) > 0 {
		l.shards = nil
	}
	var codecs []string
	if rank > 1 && rng.IntN(3) == 0 {
		order := strings.ReplaceAll(fmt.Sprint(rng.Perm(rank)), " ", ",")
		codecs = append(codecs, `{"name":"transpose","configuration":{"order":`+order+`}}`)
	}
	inner := []string{"lz4", "zstd", "zlib", "blosclz"}[rng.IntN(4)]
	shuffle := []string{"noshuffle", "shuffle", "bitshuffle"}[rng.IntN(3)]
	framed := blosc(inner, shuffle, 1+rng.IntN(8), rng.IntN(3000))
	codecs = append(codecs, []string{little, big}[rng.IntN(2)],
		[]string{zstdSummed, zstdBare, gzipCodec, zlibCodec, lz4Codec, framed, framed, framed, crc32cCodec}[rng.IntN(9)])
	if rng.IntN(4) == 0 {
		codecs = append(codecs, crc32cCodec)
	}
	l.codecs = strings.Join(codecs, ",")
	return l
}

func TestRandomArraysMatchTheModel(t *testing.T) {
	onDevices(t, func(t *testing.T, cfg Config) {
		cfg.CacheBytes = 4 << 20
		e, rng := newEngine(t, cfg), rand.New(rand.NewPCG(3, 3))
		for round := range 200 {
			l := randomLayout(rng)
			f := newFixture(t, l, func(int64) bool { return rng.IntN(5) == 0 })
			r := f.open(t, e)
			for range 4 {
				from := rng.IntN(len(f.whole))
				f.scan(t, r, from, from+rng.IntN(len(f.whole)-from+1))
				box := f.randomBox(rng)
				want := f.slice(box)
				got := make([]byte, len(want))
				if err := r.ReadBoxes(t.Context(), got, box); err != nil || !bytes.Equal(got, want) {
					t.Errorf("box %v is wrong: %v", box, err)
				}
			}
			if f.scanAll(t, r); t.Failed() {
				t.Fatalf("round %d: %+v", round, l)
			}
			r.Close()
		}
		if status := e.gpu.Status(); cfg.Device == GPU && (status.Fallbacks > 0 || status.Batches == 0) {
			t.Errorf("sound chunks did not all stay on the GPU: %+v", status)
		}
	})
}

var square = layout{dtype: "uint16", shape: []int64{256, 256}, chunks: []int64{64, 64}}

func TestAChunkLargerThanTheCache(t *testing.T) {
	f := newFixture(t, layout{dtype: "uint8", shape: []int64{2, 1 << 20}, chunks: []int64{2, 1 << 20}}, nil)
	e := newEngine(t, Config{CacheBytes: 256 << 10})
	if f.scanAll(t, f.open(t, e)); decoded(e) > 2*f.meta.Size() {
		t.Errorf("decoded %d bytes to read %d", decoded(e), f.meta.Size())
	}
}

func TestANewReaderSeesTheStoreButKeepsWhatIsUnchanged(t *testing.T) {
	sharded := square
	sharded.shards = []int64{128, 128}
	for _, l := range []layout{square, sharded} {
		f, e := newFixture(t, l, func(chunk int64) bool { return chunk == 3 }), newEngine(t, Config{})
		first := f.open(t, e)
		f.scanAll(t, first)
		before := decoded(e)
		if f.scanAll(t, reopen(t, first.array)); decoded(e) != before {
			t.Error("unchanged chunks were decoded again")
		}
		f.rewrite(t, 2, func(chunk int64) bool { return chunk == 5 })
		f.scanAll(t, reopen(t, first.array))

		f.rewrite(t, 3, nil)
		for object := range f.meta.Objects.Len() {
			first.array.Changed(object)
		}
		f.scanAll(t, first)
	}
}

func TestAShardReplacedAfterItsIndexWasRead(t *testing.T) {
	l := square
	l.shards = l.shape
	f := newFixture(t, l, nil)
	r := f.open(t, newEngine(t, Config{}))
	f.scan(t, r, 0, 2)
	f.rewrite(t, 2, func(chunk int64) bool { return chunk < 4 })
	f.scan(t, r, len(f.whole)/2, len(f.whole))
}

// remote counts and intercepts requests, and passes for a remote store.
type remote struct{ *storetest.Faulty }

func (remote) Traits() store.Traits { return store.Traits{Remote: true} }

func (f *fixture) makeRemote() remote {
	r := remote{&storetest.Faulty{Store: f.store}}
	f.store = r
	return r
}

func TestNeighboursInARemoteShardShareARequest(t *testing.T) {
	l := square
	l.shards = l.shape
	f := newFixture(t, l, func(chunk int64) bool { return chunk == 6 })
	server := f.makeRemote()
	if f.scanAll(t, f.open(t, newEngine(t, Config{}))); server.Calls(storetest.OpGet) != 2 {
		t.Errorf("%d requests, want one for the index and one for the chunks", server.Calls(storetest.OpGet))
	}
}

func TestAStoreFailureIsNeverFillValues(t *testing.T) {
	f, refused := newFixture(t, square, nil), errors.New("refused")
	server := f.makeRemote()
	r := f.open(t, newEngine(t, Config{}))
	server.SetHook(func(string, string) error { return refused })
	err := r.ReadAt(t.Context(), make([]byte, 2), 128)
	if storetest.WantError(t, err, refused); !strings.Contains(err.Error(), `"a/c/0/1"`) {
		t.Errorf("%q does not name the chunk", err)
	}
	server.SetHook(nil)
	f.scanAll(t, reopen(t, r.array))
}

func TestCancellingEndsTheWaitButNotTheLoad(t *testing.T) {
	f, e := newFixture(t, square, nil), newEngine(t, Config{})
	ctx, cancel := context.WithCancel(t.Context())
	answer := make(chan struct{})
	f.makeRemote().SetHook(func(string, string) error { cancel(); <-answer; return nil })
	r := f.open(t, e)
	storetest.WantError(t, r.ReadAt(ctx, make([]byte, 2), 0), context.Canceled)
	close(answer)
	if f.scanAll(t, r); decoded(e) != f.meta.Size() {
		t.Errorf("decoded %d bytes of %d", decoded(e), f.meta.Size())
	}
}
