package gpu_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/zarrfs/zarrfs/cache"
	"github.com/zarrfs/zarrfs/gpu"
	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/offload/cuda"
	"github.com/zarrfs/zarrfs/internal/offload/gputest"
	"github.com/zarrfs/zarrfs/zarr"
)

const forgetful = "ZARRFS_TEST_FORGET_WORKER"

func TestMain(m *testing.M) {
	if os.Getenv(forgetful) != "" {
		_, err := gpu.Open(context.Background(), gpu.Config{})
		if errors.Is(err, gpu.ErrUnavailable) {
			os.Stdout.WriteString(err.Error())
		}
		return
	}
	gpu.RunIfWorker()
	os.Exit(m.Run())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var small = cache.Config{Budget: 64 << 20}

// roundTrip writes an array and reads it, in two stores that have the options.
func roundTrip(t *testing.T, options ...zarr.Option) {
	t.Helper()
	ctx, dir, origin, shape := t.Context(), t.TempDir(), []int64{0}, []int64{256 << 10}
	data, got := make([]byte, shape[0]), make([]byte, shape[0])
	for i := range data {
		data[i] = byte(i * i >> 12 % 17)
	}
	writer, err := zarr.Open(ctx, dir, append(options, zarr.Writable())...)
	must(t, err)
	a, err := writer.CreateArray(ctx, "a", shape, "uint8", zarr.Layout{Chunks: []int64{64 << 10}})
	must(t, err)
	must(t, errors.Join(a.WriteBox(ctx, data, origin, shape), writer.Close()))
	reader, err := zarr.Open(ctx, dir, options...)
	must(t, err)
	a, err = reader.Array(ctx, "a")
	must(t, err)
	if must(t, errors.Join(a.ReadBox(ctx, got, origin, shape), reader.Close())); !bytes.Equal(got, data) {
		t.Error("read other bytes than were written")
	}
}

func TestOpenNamesTheMissingLineOfMain(t *testing.T) {
	child := exec.CommandContext(t.Context(), os.Args[0])
	child.Env = append(os.Environ(), forgetful+"=1")
	if said, err := child.Output(); err != nil || !bytes.Contains(said, []byte("gpu.RunIfWorker")) {
		t.Errorf("%q, %v", said, err)
	}
}

// withoutGPU also works on a machine that has one.
func withoutGPU(t *testing.T) { t.Setenv("ZARRFS_NVCOMP", t.TempDir()+"/missing.so") }

func namesALibrary(reason string) bool {
	reason = strings.ToLower(reason)
	return strings.Contains(reason, "driver") || strings.Contains(reason, "nvcomp") || strings.Contains(reason, "nogpu")
}

func TestOpenSaysWhyThereIsNoGPU(t *testing.T) {
	withoutGPU(t)
	for _, cfg := range []gpu.Config{{Cache: small}, {Cache: small, Always: true}} {
		if d, err := gpu.Open(t.Context(), cfg); d != nil || !errors.Is(err, gpu.ErrUnavailable) || !namesALibrary(err.Error()) {
			t.Errorf("%+v: %v", cfg, err)
		}
	}
}

func TestAnOptionalDeviceWorksWithoutAGPU(t *testing.T) {
	withoutGPU(t)
	d, err := gpu.Open(t.Context(), gpu.Config{Cache: small, Optional: true})
	must(t, err)
	if s := d.State(); s.Ready || !namesALibrary(s.Reason) || d.Cache().Budget() != small.Budget {
		t.Errorf("%+v, with a budget of %d", s, d.Cache().Budget())
	}
	roundTrip(t, zarr.WithDevice(d))
	must(t, d.Close())
}

func TestWrongConfigsAndCancelledOpens(t *testing.T) {
	for _, cfg := range []gpu.Config{{Optional: true, Always: true}, {Optional: true, Memory: -1}, {Cache: cache.Config{Budget: -1}}} {
		if _, err := gpu.Open(t.Context(), cfg); err == nil || errors.Is(err, gpu.ErrUnavailable) {
			t.Errorf("%+v: %v", cfg, err)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := gpu.Open(ctx, gpu.Config{}); !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
}

// fake stands in for Open, which has no way to name another driver.
func fake(t *testing.T, g *gputest.GPU) *gpu.Device {
	e, err := arrayio.NewEngine(arrayio.Config{Device: arrayio.GPU, CacheBytes: small.Budget, GPU: g.Config()})
	must(t, err)
	d := (*gpu.Device)(e)
	t.Cleanup(func() { must(t, d.Close()) })
	return d
}

func TestADeviceNeverChangesValues(t *testing.T) {
	for _, fault := range []gputest.Fault{gputest.None, gputest.Crash, gputest.ShortOutput, gputest.Refusal} {
		var calls atomic.Int64
		d := fake(t, &gputest.GPU{Fault: func(cuda.Batch) gputest.Fault { calls.Add(1); return fault }})
		if s := d.State(); !s.Ready || s.Name == "" || s.Reason != "" {
			t.Errorf("at first: %+v", s)
		}
		if roundTrip(t, zarr.WithDevice(d)); calls.Load() == 0 {
			t.Errorf("fault %d: the GPU got no work", fault)
		}
		if must(t, d.Close()); d.State().Ready {
			t.Error("a closed device is ready")
		}
	}
}

func TestADeviceExcludesOtherCaches(t *testing.T) {
	d, other := fake(t, new(gputest.GPU)), fake(t, new(gputest.GPU))
	c, err := cache.New(small)
	must(t, err)
	defer c.Close()
	for _, options := range [][]zarr.Option{
		{zarr.WithDevice(d), zarr.WithCache(c)}, {zarr.WithCache(c), zarr.WithDevice(d)}, {zarr.WithDevice(d), zarr.WithDevice(other)},
	} {
		if _, err := zarr.Open(t.Context(), t.TempDir(), options...); !errors.Is(err, zarr.ErrInvalid) {
			t.Error(err)
		}
	}
	roundTrip(t, zarr.WithDevice(d), zarr.WithCache(d.Cache()))
}

func TestARealDevice(t *testing.T) {
	gputest.RequireReal(t)
	d, err := gpu.Open(t.Context(), gpu.Config{Cache: small, Always: true})
	must(t, err)
	if roundTrip(t, zarr.WithDevice(d)); !d.State().Ready {
		t.Errorf("%+v", d.State())
	}
	must(t, d.Close())
}
