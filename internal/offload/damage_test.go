package offload_test

import (
	"bytes"
	"errors"
	"flag"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/zarrfs/zarrfs/internal/mem"
	"github.com/zarrfs/zarrfs/internal/offload"
	"github.com/zarrfs/zarrfs/internal/offload/gputest"
	"github.com/zarrfs/zarrfs/internal/offload/wire"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

var (
	seed   = flag.Uint64("damage.seed", 1, "chooses the damage")
	rounds = flag.Int("damage.rounds", 1, "multiplies the number of damaged chunks")
)

func TestMain(m *testing.M) {
	gputest.RunIfWorker()
	os.Exit(m.Run())
}

func TestTheGPURefusesWhatTheCPURefuses(t *testing.T) {
	gputest.RequireReal(t)
	tryDamage(t, offload.Config{}, 400, 10_000)
}

// The fake nvCOMP ends its worker if a damaged stream gets past the screens.
func TestTheScreensStopWhatTheCPURefuses(t *testing.T) {
	tryDamage(t, (&gputest.GPU{Screen: compileScreens(t)}).Config(), 100, 2_500)
}

// tally counts damaged chunks.
type tally struct {
	all, refusedByCPU atomic.Int64
	offered           atomic.Int64 // to the GPU: the rest have no Plan
	stopped           atomic.Int64 // offered, and refused by both
	wrong             atomic.Int64 // returned by the GPU, but not by the CPU
}

// tryDamage does each kind of damage to each family so many times. At least minStopped
// chunks that the CPU refuses must get as far as the GPU.
func tryDamage(t *testing.T, cfg offload.Config, times int, minStopped int64) {
	t.Helper()
	r := newRig(t, cfg)
	var stopped int64
	for i, f := range families(t) {
		for _, o := range f.objects {
			r.wantDecoded(t, f.name, o)
		}
		for j, d := range damages {
			var n tally
			var next atomic.Int64
			var lanes sync.WaitGroup
			for range wire.Lanes {
				lanes.Go(func() {
					for trial := next.Add(1); trial <= int64(times**rounds); trial = next.Add(1) {
						rng := rand.New(rand.NewPCG(*seed, uint64(i)<<48|uint64(j)<<40|uint64(trial)))
						o := f.objects[rng.IntN(len(f.objects))]
						if err := r.try(t, o, d.apply(rng, bytes.Clone(o.stored)), &n); err != nil {
							t.Errorf("%s, %s, trial %d: %v", f.name, d.name, trial, err)
						}
					}
				})
			}
			lanes.Wait()
			t.Logf("%-22s %-20s %5d damaged, %5d offered to the GPU; the CPU refused %5d, of which %5d were offered; %d wrong",
				f.name, d.name, n.all.Load(), n.offered.Load(), n.refusedByCPU.Load(), n.stopped.Load()+n.wrong.Load(), n.wrong.Load())
			stopped += n.stopped.Load()
		}
	}
	status := r.client.Status()
	if stopped < minStopped || status.Restarts > 0 || status.Batches != r.jobs.Load() {
		t.Errorf("the GPU stopped %d chunks in %d jobs, which should have had a batch each: %+v", stopped, r.jobs.Load(), status)
	}
}

type rig struct {
	client *offload.Client
	memory *mem.Cache[struct{}]
	jobs   atomic.Int64
}

func newRig(t *testing.T, cfg offload.Config) *rig {
	t.Helper()
	offload.OneJobABatch(t)
	arena, err := mem.NewArena(256<<20, true)
	storetest.Must(t, err)
	r := &rig{memory: mem.New[struct{}](arena)}
	r.client, err = offload.Start(cfg, arena, slog.New(slog.DiscardHandler), func() {})
	storetest.Must(t, err)
	t.Cleanup(func() {
		r.client.Close()
		storetest.Must(t, r.memory.Close())
	})
	return r
}

var errNoPlan = errors.New("it has no plan")

func (r *rig) onGPU(t *testing.T, chunk object) ([]byte, error) {
	t.Helper()
	plan, ok := chunk.chain.Plan(chunk.stored, []int64{chunk.size})
	if !ok {
		return nil, errNoPlan
	}
	if err := r.client.Wait(t.Context()); err != nil {
		return nil, err
	}
	buf := r.memory.Alloc(max(chunk.size, int64(len(chunk.stored))))
	defer r.memory.Free(buf)
	done := make(chan error, 1)
	r.jobs.Add(1)
	job := offload.Job{Buffer: buf, Length: int64(copy(buf.Bytes, chunk.stored)), Plan: plan}
	r.client.Decode(job, func(err error) { done <- err })
	err := <-done
	return bytes.Clone(buf.Bytes[:chunk.size]), err
}

func onCPU(chunk object) ([]byte, error) {
	values := make([]byte, chunk.size)
	return values, chunk.chain.Decode(values, chunk.stored, []int64{chunk.size})
}

// wantDecoded keeps a GPU that refuses everything from passing.
func (r *rig) wantDecoded(t *testing.T, name string, o object) {
	t.Helper()
	for _, chunk := range o.chunks(o.stored) {
		want, cpuErr := onCPU(chunk)
		if got, err := r.onGPU(t, chunk); errors.Join(cpuErr, err) != nil || !bytes.Equal(got, want) {
			t.Errorf("%s: a sound chunk of %d bytes, stored in %d, is not decoded: %v", name, chunk.size, len(chunk.stored), errors.Join(cpuErr, err))
		}
	}
}

// try compares the two devices on each chunk that the damage has changed.
func (r *rig) try(t *testing.T, o object, damaged []byte, n *tally) error {
	t.Helper()
	sound := o.chunks(o.stored)
	for _, chunk := range o.chunks(damaged) {
		if slices.ContainsFunc(sound, func(s object) bool { return bytes.Equal(s.stored, chunk.stored) }) {
			continue
		}
		n.all.Add(1)
		want, cpuErr := onCPU(chunk)
		if cpuErr != nil {
			n.refusedByCPU.Add(1)
		}
		got, err := r.onGPU(t, chunk)
		switch {
		case errors.Is(err, errNoPlan):
			continue
		case errors.Is(err, offload.ErrWorkerLost), errors.Is(err, offload.ErrUnavailable):
			return err
		}
		n.offered.Add(1)
		switch {
		case err == nil && (cpuErr != nil || !bytes.Equal(got, want)):
			n.wrong.Add(1)
			return errors.Join(errors.New("the GPU gave values that the CPU did not"), cpuErr)
		case cpuErr != nil:
			n.stopped.Add(1)
		}
	}
	return nil
}
