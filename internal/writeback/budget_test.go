package writeback

import (
	"context"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/zarrfs/zarrfs/internal/scratch"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/memstore"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

const tight = 1 << 20

func TestSequentialWriteOfTenBudgets(t *testing.T) {
	for _, c := range []struct {
		name   string
		spec   spec
		spills bool
	}{
		{"slab fits", spec{shape: []int64{5250, 1000}, chunks: []int64{100, 300}}, false},
		{"slab is the array", spec{shape: []int64{2100, 50, 50}, chunks: []int64{2100, 10, 10}}, true},
		{"chunk is the array", spec{shape: []int64{5250, 1000}, chunks: []int64{5250, 1000}}, true},
		{"row of shards too large", spec{shape: []int64{2625, 2000}, chunks: []int64{50, 200}, shards: []int64{1000, 600}}, true},
		{"row of inner chunks too large", spec{shape: []int64{1050, 5000}, chunks: []int64{500, 100}, shards: []int64{1000, 500}}, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t, c.spec, tight)
			want := noise(seeded(1), r.size)
			const step = 50_000
			var peak int64
			for off := int64(0); off < r.size; off += step {
				r.write(want[off:min(off+step, r.size)], off)
				if n, _ := r.Unsaved(); n == off+step || !c.spills {
					peak = max(peak, r.pool.budget.used.Load()) // commits have their own share
				}
			}
			r.flush()
			r.wantEncodedOnce()
			r.wantStored(want)
			if peak > tight && c.spec.shards == nil {
				t.Errorf("held %d bytes under a budget of %d", peak, tight)
			}
			spilled, advice := r.stats.BytesSpilled.Load(), strings.Count(r.log.String(), "--dirty exceeded")
			if (spilled > 0) != c.spills || spilled > r.size*5/2 || advice != int(min(spilled, 1)) {
				t.Errorf("spilled %d of %d bytes, and logged %q", spilled, r.size, r.log.String())
			}
		})
	}
}

func TestAdvisedBudgetAvoidsSpilling(t *testing.T) {
	s := spec{shape: []int64{1, 2000, 3000}, chunks: []int64{1, 700, 100}}
	l := newLayout(s.parse(t))
	r := newRig(t, s, l.advisedBudget())
	for off := int64(0); off < r.size; off += 1 << 20 {
		r.write(make([]byte, min(1<<20, r.size-off)), off)
		r.settle() // A whole chunk may spill until its commit has begun.
	}
	r.flush()
	if spilled := r.stats.BytesSpilled.Load(); spilled != 0 || l.advisedBudget() > 8<<20 {
		t.Errorf("spilled %d bytes under %d", spilled, l.advisedBudget())
	}
}

func TestWriterGetsTheStoresError(t *testing.T) {
	r := newRig(t, spec{shape: []int64{200, 20000}, chunks: []int64{1, 20000}}, tight)
	want := noise(seeded(1), r.size)
	r.failOn(storetest.OpPut)
	const step = 40_000
	var off int64
	var err error
	for ; off < r.size; off += step {
		if err = r.WriteAt(want[off:off+step], off); err != nil {
			break
		}
	}
	wantError(t, err, errInjected)
	r.wantRead(want[:off], 0)
	r.failOn()
	r.settle()
	r.stream(want[off:], off, step)
	r.flush()
	r.wantStored(want)
}

func TestFullScratchLosesNothing(t *testing.T) {
	r := newRig(t, spec{shape: []int64{2000, 1000}, chunks: []int64{2000, 100}}, tight)
	full, err := os.OpenFile("/dev/full", os.O_RDWR, 0)
	must(t, err)
	r.pool.scratch.file = &scratch.File{OS: full}
	want, data := filled(r.meta), noise(seeded(1), r.size)
	const step = 20_000
	var off int64
	for ; err == nil && off < r.size; off += step {
		err = r.WriteAt(data[off:off+step], off)
	}
	wantError(t, err, syscall.ENOSPC)
	r.flush()
	r.write(data[off-step:off], off-step)
	r.flush()
	copy(want, data[:off])
	r.wantStored(want)
}

func TestBookkeepingIsBounded(t *testing.T) {
	r := newRig(t, spec{shape: []int64{minOverhead / recordSize * 3 / 2, 2}, chunks: []int64{1, 2}}, tight)
	want := filled(r.meta)
	for off := int64(0); off < r.size; off += 4 {
		r.edit(want, off, "a")
		if overhead := r.overhead.Load(); overhead > minOverhead+2*recordSize {
			t.Fatalf("%d bytes of bookkeeping", overhead)
		}
	}
	r.flush()
	r.wantStored(want)
}

func TestIdleBuffersGoBackToTheKernel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newArena(ample)
		defer a.close()
		p, buf, err := a.borrow(1 << 20)
		must(t, err)
		p[0] = 1
		a.put(buf)
		if _, again, _ := a.borrow(1<<20 - 1); again != buf || p[0] != 1 {
			t.Error("the warm buffer was not reused as it was")
		}
		a.put(buf)
		time.Sleep(2 * idleAfter)
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.resident != 0 || p[0] != 0 {
			t.Errorf("%d bytes are resident, and the first is %d", a.resident, p[0])
		}
	})
}

// sink is a store that keeps nothing.
type sink struct{ store.Store }

func (sink) Put(context.Context, string, store.Version, ...[]byte) (store.Version, error) {
	return store.Any, nil
}

// BenchmarkWrite leaves out compression and the store.
func BenchmarkWrite(b *testing.B) {
	for _, c := range []struct {
		name            string
		spec            spec
		budget, writers int64
	}{
		{"seed", spec{shape: []int64{10000, 10000}, chunks: []int64{1000, 1000}}, 1 << 30, 1},
		{"seed/12 writers", spec{shape: []int64{24000, 10000}, chunks: []int64{1000, 1000}}, 1 << 30, 12},
		{"series", spec{shape: []int64{2000, 360, 720}, chunks: []int64{2000, 10, 10}}, 256 << 20, 1},
	} {
		b.Run(c.name, func(b *testing.B) {
			c.spec.dtype = "float32"
			r := attach(b, sink{memstore.New()}, c.spec.parse(b), c.budget)
			p, share := noise(seeded(1), 1<<20), r.size/c.writers
			b.SetBytes(r.size)
			for b.Loop() {
				var group errgroup.Group
				for i := range c.writers {
					group.Go(func() (err error) {
						for at := int64(0); at < share && err == nil; at += int64(len(p)) {
							err = r.WriteAt(p[:min(int64(len(p)), share-at)], i*share+at)
						}
						return err
					})
				}
				must(b, group.Wait())
				r.flush()
			}
		})
	}
}
