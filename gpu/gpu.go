// Package gpu decodes chunks on an NVIDIA GPU, with nvCOMP.
//
// CUDA never runs in your process, where one damaged chunk could break it for good. It
// runs in a worker, which is your program started again. So main begins with one line:
//
//	func main() {
//		gpu.RunIfWorker()
//		...
//		device, err := gpu.Open(ctx, gpu.Config{})
//		store, err := zarr.Open(ctx, "a.zarr", zarr.WithDevice(device))
//	}
//
// The driver and nvCOMP are loaded at run time, so a program builds and runs without
// them: Open then says what is missing. A Device changes speed, never values. Whatever
// the GPU refuses or is slower at is decoded on the CPU, and only the CPU declares a
// chunk corrupt.
package gpu

import (
	"cmp"
	"context"
	"errors"

	"github.com/zarrfs/zarrfs/cache"
	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/budget"
	"github.com/zarrfs/zarrfs/internal/offload"
)

// ErrUnavailable is wrapped by an error that says why no GPU can be used, and what
// would give the machine one.
var ErrUnavailable = offload.ErrUnavailable

// RunIfWorker never returns if this process was started as a Device's worker, and
// otherwise does nothing. Call it first in main, or in TestMain.
func RunIfWorker() { offload.RunIfWorker() }

// Config sets up a Device. The zero value chooses defaults.
type Config struct {
	// Cache sets up the cache that the Device decodes into.
	Cache cache.Config
	// Memory bounds, in bytes, what is used of the GPU's. The default leaves most free.
	Memory int64
	// Optional makes Open neither wait for the GPU nor fail without one. The CPU then
	// decodes until the GPU is ready, or for good, and State says which. A GPU in
	// exclusive-process mode is left to other programs.
	Optional bool
	// Always gives the GPU all that it can take, and not only what it is faster at.
	// It excludes Optional.
	Always bool
	// Strict keeps chunks that carry no checksum on the CPU.
	Strict bool
}

// Device is a GPU and its cache. It is safe for concurrent use, and stores may share it.
type Device arrayio.Engine

// Open returns a Device once it is ready. The caller closes it.
func Open(ctx context.Context, cfg Config) (*Device, error) {
	if cfg.Optional && cfg.Always {
		return nil, errors.New("gpu: Optional and Always exclude each other")
	}
	if cfg.Memory < 0 {
		return nil, errors.New("gpu: Memory is negative")
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	b, err := budget.Plan(budget.Wish{Cache: cfg.Cache.Budget})
	if err != nil {
		return nil, err
	}
	use := arrayio.Auto
	if cfg.Always {
		use = arrayio.GPU
	}
	e, err := arrayio.NewEngine(arrayio.Config{
		Device: use, GPU: offload.Config{Memory: cfg.Memory, Yield: cfg.Optional}, Strict: cfg.Strict,
		CacheBytes: b.Cache, Scratch: cmp.Or(cfg.Cache.Scratch, arrays.DefaultScratch()), Log: cfg.Cache.Log,
	})
	if err != nil || cfg.Optional {
		return (*Device)(e), err
	}
	if err := e.GPU().Wait(ctx); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return (*Device)(e), nil
}

// State describes a Device at one moment.
type State struct {
	// Ready means that the GPU takes work now.
	Ready bool
	// Name is the GPU's, once it has been ready.
	Name string
	// Reason says why the GPU is not used, or why it last left work to the CPU. It is
	// empty while the GPU is first starting.
	Reason string
}

// State never waits.
func (d *Device) State() State {
	s := (*arrayio.Engine)(d).GPU().Status()
	return State{Ready: s.State == offload.Ready, Name: s.Device, Reason: s.Reason}
}

// Cache returns the Device's cache. The two are one: closing either closes both, and a
// store that is given either uses both.
func (d *Device) Cache() *cache.Cache { return (*cache.Cache)(d) }

// Close ends the worker once the stores that use the Device have closed too.
func (d *Device) Close() error { return (*arrayio.Engine)(d).Close() }
