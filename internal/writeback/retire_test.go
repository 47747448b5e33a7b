package writeback

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

// lostBytes is a Sink, by offset.
type lostBytes map[int64]byte

func (l lostBytes) WriteAt(p []byte, off int64) {
	for i, b := range p {
		l[off+int64(i)] = b
	}
}

func (l lostBytes) WriteZeros(off, n int64) { l.WriteAt(make([]byte, n), off) }

func (r *rig) reshape(meta *metadata.Array, kept []int64) lostBytes {
	r.t.Helper()
	r.settle()
	r.current.Store(meta)
	next, lost := r.pool.Open(r.base.Reshaped(meta), r.check), lostBytes{}
	must(r.t, r.MoveTo(next, kept, lost))
	r.Array = next
	return lost
}

// unsavedEdits makes random edits that the store refuses, and returns them by offset.
func unsavedEdits(r *rig, seed int) lostBytes {
	rng, edits := seeded(seed), lostBytes{}
	r.current.Store(nil)
	for range 8 {
		off, n := randomSpan(rng, r.size)
		if p := noise(rng, n); rng.IntN(3) > 0 {
			r.write(p, off)
			edits.WriteAt(p, off)
		} else {
			must(r.t, r.WriteZeros(off, n, nil))
			edits.WriteZeros(off, n)
		}
	}
	return edits
}

func TestUnsavedBytesKeepTheirCoordinatesUnderANewShape(t *testing.T) {
	for seed := range 150 {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			rng := seeded(seed)
			s := randomSpec(rng)
			r := newRig(t, s, randomBudget(rng))
			edits, old := unsavedEdits(r, seed), r.meta
			s.shape = slices.Clone(s.shape)
			kept := slices.Clone(s.shape)
			for i, n := range s.shape {
				if rng.IntN(2) == 0 {
					s.shape[i] = rng.Int64N(2*n + 1)
					kept[i] = min(n, s.shape[i]) / (1 + rng.Int64N(4)/3)
				}
			}
			meta := s.parse(t)
			lost, want := r.reshape(meta, kept), filled(meta)

			var from []int64
			keptBox := grid.Box{Origin: make([]int64, len(kept)), Shape: kept}
			eachElement(old, keptBox, func(_, inFile int64) { from = append(from, inFile) })
			eachElement(meta, keptBox, func(inBox, inFile int64) {
				for i := range r.item {
					off := from[inBox/r.item] + i
					if b, ok := edits[off]; ok {
						want[inFile+i] = b
						delete(edits, off)
					}
				}
			})
			wantLost(t, lost, edits)
			r.wantRead(want, 0)
			r.flush()
			r.wantStored(want)
		})
	}
}

func wantLost(t *testing.T, got, want lostBytes) {
	t.Helper()
	for off, b := range want {
		if have, ok := got[off]; !ok || have != b {
			t.Fatalf("byte %d was given up as %d (%v), want %d", off, have, ok, b)
		}
	}
	if len(got) != len(want) {
		t.Fatalf("%d bytes were given up, want %d", len(got), len(want))
	}
}

func TestAbandonGivesUpEveryUnsavedByte(t *testing.T) {
	for seed := range 30 {
		rng := seeded(seed)
		r := newRig(t, randomSpec(rng), randomBudget(rng))
		edits, lost := unsavedEdits(r, seed), lostBytes{}
		must(t, r.Abandon(lost))
		wantLost(t, lost, edits)
		r.wantCalls(storetest.OpPut, 0)
	}
}

func TestAGapSparesWhatOthersStoredSinceItsMark(t *testing.T) {
	for _, size := range []int64{40, 10*localExamined + 40} {
		r, want := prefilled(t, spec{shape: []int64{size}, chunks: []int64{10}, dtype: "uint8", fill: "7"})
		other := attach(t, r.store.Store, r.meta, ample)
		since, err := r.Baseline(t.Context(), 0)
		must(t, err)
		r.edit(want, 0, "ours, over one chunk"[:15])
		r.flush()
		if r.ChangedSince(t.Context(), since, 15) {
			t.Error("our own commit counts as another writer's")
		}
		other.edit(want, 22, "theirs")
		other.flush()
		if !r.ChangedSince(t.Context(), since, 15) || r.ChangedSince(t.Context(), since, 30) {
			t.Error("the other writer's commit is missed, or seen where it is not")
		}
		must(t, r.WriteZeros(15, 25, since))
		clear(want[15:20])
		clear(want[30:40])
		r.failOn(storetest.OpPut)
		wantError(t, r.Flush(t.Context()), errInjected)
		r.failOn()
		r.flush()
		r.wantStored(want)
	}
}

func TestWriteChangesLeavesEqualBytesAlone(t *testing.T) {
	r, want := prefilled(t, line)
	old := bytes.Repeat([]byte{'.'}, 30)
	must(t, r.WriteChanges([]byte("ab......cde..................f"), old, 2))
	copy(want[2:], "ab")
	copy(want[10:], "cde")
	want[31] = 'f'
	if n, _ := r.Unsaved(); n != 6 || r.Touches(2) {
		t.Errorf("%d bytes are unsaved; the unchanged chunk is among them: %v", n, r.Touches(2))
	}
	r.flush()
	r.wantStored(want)
}
