package writeback

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/memstore"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

// line has four chunks of 10 bytes, the last with 5 of padding.
var line = spec{shape: []int64{35}, chunks: []int64{10}, dtype: "uint8", fill: "7", codecs: withZstd}

func withAndWithoutShards(t *testing.T, test func(t *testing.T, s spec)) {
	t.Helper()
	sharded := line
	sharded.shards = []int64{20}
	t.Run("chunks", func(t *testing.T) { test(t, line) })
	t.Run("shards", func(t *testing.T) { test(t, sharded) })
}

// prefilled returns a rig whose store holds the returned bytes.
func prefilled(t *testing.T, s spec) (*rig, []byte) {
	t.Helper()
	first := newRig(t, s, ample)
	data := noise(seeded(1), first.size)
	first.write(data, 0)
	first.flush()
	return attach(t, first.store.Store, first.meta, ample), data
}

// edit writes to the array and to its model.
func (r *rig) edit(want []byte, off int64, text string) {
	r.t.Helper()
	copy(want[off:], text)
	r.write([]byte(text), off)
}

func TestCompleteChunksAreStoredWithoutFlushOrRead(t *testing.T) {
	withAndWithoutShards(t, func(t *testing.T, s spec) {
		r := newRig(t, s, ample)
		want := noise(seeded(1), r.size)
		r.stream(want, 0, 3)
		r.settle()
		r.wantStored(want)
		r.wantEncodedOnce()
		r.wantCalls(storetest.OpSync, 0)
		r.flush()
		r.flush()
		r.wantCalls(storetest.OpSync, 1)
	})
}

func TestPartialWriteWaitsAndChangesOneChunk(t *testing.T) {
	withAndWithoutShards(t, func(t *testing.T, s spec) {
		r, want := prefilled(t, s)
		r.edit(want, 12, "abc")
		r.settle()
		r.wantCalls(storetest.OpGet, 0)
		if n, _ := r.Unsaved(); n != 3 || r.pool.DirtyBytes() != 3 || !r.Touches(1) || r.Touches(0) {
			t.Errorf("Unsaved = %d, DirtyBytes = %d, Touches = %v, %v", n, r.pool.DirtyBytes(), r.Touches(0), r.Touches(1))
		}
		r.flush()
		r.wantStored(want)
		r.wantCalls(storetest.OpPut, 1)
		if got := r.stats.BytesEncodedCPU.Load(); got != 10 {
			t.Errorf("encoded %d bytes, want one chunk", got)
		}
	})
}

func TestOnlyTheExactFillValueIsRemoved(t *testing.T) {
	for _, c := range []struct {
		name, fill, element string
		stored              bool
	}{
		{"zero", "0", "\x00\x00\x00\x00", false},
		{"negative zero", "0", "\x00\x00\x00\x80", true},
		{"NaN", `"NaN"`, "\x00\x00\xc0\x7f", false},
		{"another NaN", `"NaN"`, "\x01\x00\xc0\x7f", true},
		{"null", "null", "\x00\x00\x00\x00", true},
	} {
		meta := parsed(t, metadata.ParseArrayV2([]byte(`{"zarr_format":2,"shape":[4],"chunks":[4],"dtype":"<f4",
			"order":"C","filters":null,"compressor":null,"fill_value":`+c.fill+`}`), nil))
		r := attach(t, memstore.New(), meta, ample)
		for _, element := range []string{"abcd", c.element} {
			r.write([]byte(strings.Repeat(element, 4)), 0)
			r.flush()
		}
		if stored := r.storedChunk(0) != nil; stored != c.stored {
			t.Errorf("%s: stored = %v", c.name, stored)
		}
	}
}

func TestDamagedObjectFailsUntilWhollyReplaced(t *testing.T) {
	withAndWithoutShards(t, func(t *testing.T, s spec) {
		for _, damage := range []string{"", "x", strings.Repeat("x", 100)} {
			r, want := prefilled(t, s)
			storetest.Put(t, r.store, "a/c/0", store.Any, damage)
			r.edit(want, 1, "a")
			r.edit(want, 31, "b")
			for range 2 {
				err := r.Flush(t.Context())
				if !errors.Is(err, errDamaged) || !strings.Contains(err.Error(), `"c/0"`) {
					t.Fatalf("Flush() = %v", err)
				}
			}
			if n, err := r.Unsaved(); n != 1 || err == nil {
				t.Errorf("Unsaved() = %d, %v; want only the byte in the damaged object", n, err)
			}
			storetest.WantObject(t, r.store, "a/c/0", []byte(damage))
			r.write(want[:20], 0)
			r.flush()
			r.wantStored(want)
		}
	})
}

func TestWritesDuringCommitStayUnsaved(t *testing.T) {
	withAndWithoutShards(t, func(t *testing.T, s spec) {
		for _, first := range []string{"abcde", "abcdefghijklmnopqrst"} {
			r, want := prefilled(t, s)
			arrived, release := r.holdNext(storetest.OpPut)
			r.edit(want, 0, first)
			wait := r.flushAside()
			arrived()
			r.edit(want, 3, "XYZ")
			r.edit(want, 13, "XYZ")
			must(t, r.WriteZeros(4, 4, nil))
			clear(want[4:8])
			r.wantRead(want, 0)
			release()
			wait()
			r.wantRead(want, 0)
			r.flush()
			r.wantStored(want)
		}
	})
}

func TestSavedBytesAreNotCommittedAgain(t *testing.T) {
	r, want := prefilled(t, line)
	other := attach(t, r.store.Store, r.meta, ample)
	arrived, release := r.holdNext(storetest.OpPut)
	r.edit(want, 0, "old")
	wait := r.flushAside()
	arrived()
	r.edit(want, 5, "late")
	release()
	wait()
	other.edit(want, 0, "new")
	other.flush()
	r.flush()
	r.wantStored(want)
}

// afterGet runs a function between the store's answer to a Get and its return.
type afterGet struct {
	store.Store
	once func()
}

func (s *afterGet) Get(ctx context.Context, key string, r store.Request) ([]byte, store.Info, error) {
	data, info, err := s.Store.Get(ctx, key, r)
	if f := s.once; f != nil {
		s.once = nil
		f()
	}
	return data, info, err
}

func TestReadKeepsBytesThatAreCommittedDuringIt(t *testing.T) {
	s := &afterGet{Store: memstore.New()}
	r := attach(t, s, line.parse(t), ample)
	want := filled(r.meta)[:10]
	r.edit(want, 2, "abc")
	s.once = func() {
		if err := r.Flush(t.Context()); err != nil {
			t.Error(err)
		}
	}
	r.wantRead(want, 0)
	r.wantCalls(storetest.OpPut, 1)
}

func TestCommitReachesOpenReader(t *testing.T) {
	withAndWithoutShards(t, func(t *testing.T, s spec) {
		r, want := prefilled(t, s)
		reader := r.base.NewReader()
		defer reader.Close()
		for _, text := range []string{"one", "two", "six"} {
			r.edit(want, 9, text)
			r.flush()
			got := make([]byte, r.size)
			must(t, r.ReadAt(t.Context(), reader, got, 0))
			wantBytes(t, "read", got, want)
		}
	})
}

func TestLosingARaceMergesAgain(t *testing.T) {
	withAndWithoutShards(t, func(t *testing.T, s spec) {
		for op, text := range map[string]string{storetest.OpPut: "b", storetest.OpDelete: "\x07"} {
			r := newRig(t, s, ample)
			other := attach(t, r.store.Store, r.meta, ample)
			want := filled(r.meta)
			r.edit(want, 0, "a")
			r.flush()
			r.edit(want, 0, text)
			arrived, release := r.holdNext(op)
			wait := r.flushAside()
			arrived()
			other.edit(want, 1, "c")
			other.flush()
			release()
			wait()
			r.wantStored(want)
		}
	})
}

func TestFillIsStoredWhereDeletingIsUnsafe(t *testing.T) {
	withAndWithoutShards(t, func(t *testing.T, s spec) {
		r := newRig(t, s, ample)
		r.store.Inject(t, func(op, _ string) error {
			return map[string]error{storetest.OpDelete: store.ErrUnsafeDelete}[op]
		})
		for _, value := range []byte{1, 7} {
			r.write([]byte{value}, 0)
			r.flush()
		}
		r.wantCalls(storetest.OpPut, 2)
		r.wantRead(filled(r.meta), 0)
	})
}

func TestFailureLastsUntilACommitSucceeds(t *testing.T) {
	for _, op := range []string{storetest.OpGet, storetest.OpPut, storetest.OpSync} {
		r, want := prefilled(t, line)
		r.edit(want, 2, "abc")
		r.failOn(op)
		wantError(t, r.Flush(t.Context()), errInjected)
		wantError(t, r.FlushRange(t.Context(), 30, 1), errInjected)
		if n, err := r.Unsaved(); n != 3 || !errors.Is(err, errInjected) {
			t.Errorf("%s: Unsaved() = %d, %v", op, n, err)
		}
		r.failOn()
		must(t, r.FlushRange(t.Context(), 30, 1))
		r.wantStored(want)
		if n, err := r.Unsaved(); n != 0 || err != nil {
			t.Errorf("%s: Unsaved() = %d, %v after success", op, n, err)
		}
	}
}

func TestFlushGivesUpOnADeadStore(t *testing.T) {
	r := newRig(t, spec{shape: []int64{1 << 40}, chunks: []int64{1}}, ample)
	must(t, r.WriteZeros(0, r.size, nil))
	r.failOn(storetest.OpStat, storetest.OpList, storetest.OpDelete)
	wantError(t, r.Flush(t.Context()), errInjected)
}

func TestFlushRangeLeavesOtherObjects(t *testing.T) {
	r := newRig(t, line, ample)
	want := filled(r.meta)
	r.edit(want, 11, "a")
	r.write([]byte("b"), 20)
	must(t, r.FlushRange(t.Context(), 10, 10))
	r.wantStored(want)
	if !r.Touches(2) {
		t.Error("the other write is gone")
	}
}

func TestAnOutdatedArrayCommitsNothing(t *testing.T) {
	r, want := prefilled(t, line)
	r.current.Store(nil)
	r.write(make([]byte, 15), 0)
	wantError(t, r.Flush(t.Context()), ErrOutdated)
	r.wantStored(want)
}

// The other program's data comes between the look at the shape and the put.
func TestAnAppendDuringACommitKeepsItsData(t *testing.T) {
	withAndWithoutShards(t, func(t *testing.T, s spec) {
		s.shape = []int64{25}
		for _, own := range []string{"ab", "abcde"} {
			r, want := prefilled(t, s)
			grown := s
			grown.shape = []int64{40}
			other := attach(t, r.store.Store, grown.parse(t), ample)
			want = append(want, make([]byte, 15)...)
			arrived, release := r.holdNext(storetest.OpPut)
			r.edit(want, 20, own)
			done := make(chan error)
			go func() { done <- r.Flush(t.Context()) }()
			arrived()
			r.current.Store(other.meta)
			other.edit(want, 25, "appended values")
			other.flush()
			release()
			wantError(t, <-done, ErrOutdated)
			r.reshape(other.meta, r.meta.Shape)
			r.flush()
			other.wantStored(want)
		}
	})
}

func TestLeftoverPaddingBecomesTheFillValue(t *testing.T) {
	longer := line
	longer.shape = []int64{40}
	before, want := prefilled(t, longer)
	r := attach(t, before.store.Store, line.parse(t), ample)
	r.edit(want, 31, "a")
	r.flush()
	r.wantStored(want[:35])
}

type remoteStore struct{ store.Store }

func (remoteStore) Traits() store.Traits { return store.Traits{Writable: true, Remote: true} }

// Another writer may append the very bytes that are there, which a hash does not show.
func TestARemoteChunkKeepsWhatLiesPastTheEnd(t *testing.T) {
	longer := line
	longer.shape = []int64{40}
	for off, text := range map[int64]string{31: "a", 30: "whole"} {
		before, want := prefilled(t, longer)
		r := attach(t, remoteStore{before.store.Store}, line.parse(t), ample)
		r.edit(want, off, text)
		r.flush()
		before.wantStored(want)
	}
}

func TestZerosUnderWritesAreEncodedOnce(t *testing.T) {
	withAndWithoutShards(t, func(t *testing.T, s spec) {
		r := newRig(t, s, ample)
		must(t, r.WriteZeros(0, r.size, nil))
		want := make([]byte, r.size)
		for _, off := range []int64{22, 3, 0, 7} {
			r.edit(want, off, "abcd")
			r.settle()
		}
		r.flush()
		r.wantStored(want)
		r.wantEncodedOnce()
	})
}

func TestZeroingAHugeArrayCostsNothing(t *testing.T) {
	r := newRig(t, spec{shape: []int64{1 << 22, 1 << 22}, chunks: []int64{100, 100}, fill: "9"}, ample)
	must(t, r.WriteZeros(1, r.size-2, nil))
	if used := r.pool.budget.used.Load(); used != 0 || !r.Touches(12345) {
		t.Errorf("uses %d bytes; Touches = %v", used, r.Touches(12345))
	}
	r.wantRead([]byte{9, 0, 0, 0}, 0)
}

func TestMoreZeroedRangesThanAreListed(t *testing.T) {
	r, want := prefilled(t, spec{shape: []int64{maxZeroed + 100}, chunks: []int64{1000}})
	for off := int64(0); off < r.size; off += 2 {
		must(t, r.WriteZeros(off, 1, nil))
		want[off] = 0
	}
	r.wantRead(want, 0)
	r.flush()
	r.wantStored(want)
}

func TestDiscardForgetsWritesAndFailures(t *testing.T) {
	r, want := prefilled(t, line)
	r.failOn(storetest.OpPut)
	r.write(bytes.Repeat([]byte{1}, 15), 0)
	must(t, r.WriteZeros(20, 5, nil))
	wantError(t, r.Flush(t.Context()), errInjected)
	r.Discard()
	r.failOn()
	if n, err := r.Unsaved(); n != 0 || err != nil {
		t.Errorf("Unsaved() = %d, %v", n, err)
	}
	wantError(t, r.WriteAt([]byte{1}, 1), ErrOutdated)
	wantError(t, r.Flush(t.Context()), ErrOutdated)
	r.wantStored(want)
}

func TestRefusesWritesOutsideTheArrayOrAfterClose(t *testing.T) {
	r := newRig(t, line, ample)
	for i, err := range []error{
		r.WriteAt([]byte{1, 2}, 34),
		r.WriteAt([]byte{1}, -1),
		r.WriteZeros(1, 1<<63-1, nil),
		r.WriteBox([]byte{1, 2}, grid.Box{Origin: []int64{34}, Shape: []int64{2}}),
		r.WriteBox([]byte{1, 2}, grid.Box{Origin: []int64{0}, Shape: []int64{3}}),
	} {
		if err == nil {
			t.Errorf("write %d succeeded", i)
		}
	}
	r.write([]byte{1}, 0)
	r.Discard()
	r.pool.Close()
	wantError(t, r.WriteAt([]byte{1}, 0), errClosed)
}

func TestEmptyArray(t *testing.T) {
	r := newRig(t, spec{shape: []int64{3, 0}, chunks: []int64{2, 2}}, ample)
	r.write(nil, 0)
	must(t, r.WriteZeros(0, 0, nil))
	r.flush()
	r.wantCalls(storetest.OpPut, 0)
}
