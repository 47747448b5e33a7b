// Package arrayio reads arrays through a cache of decoded chunks.
//
// Package prefetch plans each read, and a cursor carries the plan out. A load gets its
// chunk from package fetch, and decodes it where package route says. Packages deliver and
// encode share the cache's memory and the GPU.
//
// Only the CPU declares a chunk corrupt. Whatever the GPU refuses, doubts or
// dies on is fetched again and decoded on the CPU.
//
// Locks are taken in this order: Reader, then the Engine's shares or an Array's spills,
// then those of package scratch or of package mem. Only a spill slot's lock is held
// while chunks are read or written.
package arrayio

import (
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/zarrfs/zarrfs/internal/arrayio/deliver"
	"github.com/zarrfs/zarrfs/internal/arrayio/encode"
	"github.com/zarrfs/zarrfs/internal/arrayio/fetch"
	"github.com/zarrfs/zarrfs/internal/cores"
	"github.com/zarrfs/zarrfs/internal/mem"
	"github.com/zarrfs/zarrfs/internal/offload"
	"github.com/zarrfs/zarrfs/internal/stats"
)

// Device says where chunks are decoded and encoded.
type Device string

// The values of --device.
const (
	Auto Device = "auto"
	GPU  Device = "gpu"
	CPU  Device = "cpu"
)

// remoteRequests is how many fetches from a remote store run at once.
const remoteRequests = 128

// Config sets up an Engine.
type Config struct {
	Device     Device
	CacheBytes int64
	GPU        offload.Config
	Strict     bool   // chunks with no checksum are decoded on the CPU
	Scratch    string // directory for decoded slabs that exceed the cache; "" for none
	Log        *slog.Logger
	Stats      *stats.Counters
}

// Engine is the cache and the decoders that all arrays of one or more stores share.
type Engine struct {
	cfg     Config
	cores   int
	room    room
	cache   *mem.Cache[content]
	fetcher *fetch.Fetcher
	encoder *encode.Encoder
	courier *deliver.Courier
	shares  shares
	encoded encodedList
	users   atomic.Int64 // its maker, and each Hold
	closed  atomic.Bool

	gpu        *offload.Client // nil if there is none
	gpuMissing error

	// ctx is for shared work, which must outlive the request that asked for it.
	ctx    context.Context
	cancel context.CancelFunc
	loads  sync.WaitGroup

	local, remote *queue
	decoders      chan struct{} // one token for each core
	wanted        mem.Budget    // chunks that readers are waiting for
	transit       mem.Budget    // chunks being fetched or decoded
	lent          atomic.Int64  // bytes of the chunks that Loans hold
}

// NewEngine fails if the device is GPU and there is no usable one.
func NewEngine(cfg Config) (*Engine, error) {
	if cfg.Log == nil {
		cfg.Log = slog.New(slog.DiscardHandler)
	}
	if cfg.Stats == nil {
		cfg.Stats = new(stats.Counters)
	}
	cores, room := cores.Count(), divide(cfg.CacheBytes)
	e := &Engine{
		cfg:      cfg,
		cores:    cores,
		room:     room,
		local:    &queue{limit: max(cores, 8), calm: max(cores/2, 1)}, // a "local" directory may be on a network
		remote:   &queue{limit: remoteRequests, calm: remoteRequests},
		decoders: make(chan struct{}, cores),
		wanted:   mem.NewBudget(room.slabs),
		transit:  mem.NewBudget(room.transit),
	}
	if cfg.Device == GPU || cfg.Device == Auto {
		e.gpuMissing = e.startGPU()
	}
	if e.gpuMissing != nil && cfg.Device == GPU {
		return nil, e.gpuMissing
	}
	if e.cache == nil {
		arena, err := mem.NewArena(cfg.CacheBytes, false)
		if err != nil {
			return nil, err
		}
		e.cache = mem.New[content](arena)
	}
	e.users.Store(1)
	e.ctx, e.cancel = context.WithCancel(context.Background())
	e.fetcher = fetch.New(e.ctx, &e.loads, e.cache, room.transit/4, cfg.Stats)
	e.courier = deliver.New(e.gpu, e.cache, cfg.Stats, cores, room.deliver, room.staging)
	e.encoder = &encode.Encoder{Cores: cores, Buffers: e.cache, Transit: e.transit, Stats: cfg.Stats, Log: cfg.Log}
	if cfg.Device == GPU {
		e.encoder.GPU = e.gpu
	}
	return e, nil
}

func (e *Engine) startGPU() error {
	arena, err := mem.NewArena(e.cfg.CacheBytes, true)
	if err != nil {
		return err
	}
	shared := mem.New[content](arena)
	// The GPU can write anywhere in the pinned arena, so a fault taints all of it.
	client, err := offload.Start(e.cfg.GPU, arena, e.cfg.Log, shared.Purge)
	if err == nil && e.cfg.Device == GPU {
		if err = client.Wait(context.Background()); err != nil {
			client.Close()
		}
	}
	if err != nil {
		_ = shared.Close() // unused, and the GPU's error is the one that matters
		return err
	}
	e.gpu, e.cache = client, shared
	return nil
}

// Hold keeps the engine working until Release, even if it is closed meanwhile.
func (e *Engine) Hold() error {
	for n := e.users.Load(); n > 0 && !e.closed.Load(); n = e.users.Load() {
		if e.users.CompareAndSwap(n, n+1) {
			return nil
		}
	}
	return fmt.Errorf("the cache: %w", fs.ErrClosed)
}

// Close is its maker's Release.
func (e *Engine) Close() error {
	if e.closed.Swap(true) {
		return nil
	}
	return e.Release()
}

// Release ends a Hold, of whose calls none may be in progress. The last stops all work.
func (e *Engine) Release() error {
	if e.users.Add(-1) > 0 {
		return nil
	}
	e.cancel()
	if e.gpu != nil {
		e.gpu.Close()
	}
	e.loads.Wait()
	return e.cache.Close()
}

// Config returns what the engine was set up with.
func (e *Engine) Config() Config { return e.cfg }

// MissingGPU returns why no worker could even be started, if one was wanted.
func (e *Engine) MissingGPU() error { return e.gpuMissing }

// AwaitGPU returns once the GPU is ready, or with the reason why it will not be.
func (e *Engine) AwaitGPU(ctx context.Context) error {
	if err := e.needGPU(); err != nil {
		return err
	}
	return e.gpu.Wait(ctx)
}

// CacheBytes returns how much of the cache is in use.
func (e *Engine) CacheBytes() int64 { return e.cache.Used() }

// GPUStatus says whether the GPU is in use, and if not, why.
func (e *Engine) GPUStatus() offload.Status {
	switch {
	case e.gpu != nil:
		return e.gpu.Status()
	case e.gpuMissing != nil:
		return offload.Status{State: offload.Unavailable, Reason: e.gpuMissing.Error()}
	}
	return offload.Status{State: offload.Off}
}

func (e *Engine) gpuReady() bool { return e.gpu != nil && e.gpu.Ready() }
