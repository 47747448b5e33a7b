// Package arrayio reads arrays through a cache of decoded chunks.
//
// Package prefetch plans each read, and a cursor carries the plan out. A load gets its
// chunk from package fetch, and decodes it where package route says. Package deliver, and
// the write path's encode, share the cache's memory and the GPU.
//
// Only the CPU declares a chunk corrupt. Whatever the GPU refuses, doubts or
// dies on is fetched again and decoded on the CPU.
//
// Locks are taken in this order: Reader, then the Engine's shares or an Array's spills,
// then those of package scratch or of package mem. Only a spill slot's lock is held
// while chunks are read or written.
package arrayio

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/zarrfs/zarrfs/internal/arrayio/deliver"
	"github.com/zarrfs/zarrfs/internal/arrayio/fetch"
	"github.com/zarrfs/zarrfs/internal/cores"
	"github.com/zarrfs/zarrfs/internal/encode"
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
	gpu     *offload.Client
	cfg     Config
	cores   int
	room    room
	cache   *mem.Cache[content]
	fetcher *fetch.Fetcher
	encoder *encode.Encoder
	courier *deliver.Courier
	shares  shares
	users   atomic.Int64 // its maker, and each Hold
	closed  atomic.Bool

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
	cfg.Log, cfg.Stats = cmp.Or(cfg.Log, slog.New(slog.DiscardHandler)), cmp.Or(cfg.Stats, new(stats.Counters))
	cores, room := cores.Count(), divide(cfg.CacheBytes)
	e := &Engine{
		cfg:      cfg,
		cores:    cores,
		room:     room,
		local:    &queue{limit: max(cores, 8)}, // a "local" directory may be on a network
		remote:   &queue{limit: remoteRequests},
		decoders: make(chan struct{}, cores),
		wanted:   mem.NewBudget(room.slabs),
		transit:  mem.NewBudget(room.transit),
	}
	if err := e.makeCache(); err != nil {
		return nil, err
	}
	e.users.Store(1)
	e.ctx, e.cancel = context.WithCancel(context.Background())
	e.fetcher = fetch.New(e.ctx, &e.loads, e.cache, room.transit/4, cfg.Stats)
	e.courier = deliver.New(e.gpu, e.cache, cfg.Stats, cores, room.deliver, room.staging)
	e.encoder = &encode.Encoder{
		Context: e.ctx, GPU: e.gpu, Forced: cfg.Device == GPU, Cores: cores,
		Buffers: e.cache, Transit: e.transit, Stats: cfg.Stats, Log: cfg.Log,
	}
	return e, nil
}

// makeCache shares the cache with a GPU's worker, if one is wanted and can be had.
func (e *Engine) makeCache() error {
	var missing error
	if e.cfg.Device == GPU || e.cfg.Device == Auto {
		if missing = e.startGPU(); missing == nil || e.cfg.Device == GPU {
			return missing
		}
	}
	arena, err := mem.NewArena(e.cfg.CacheBytes, false)
	e.gpu, e.cache = offload.Absent(missing), mem.New[content](arena)
	return err
}

func (e *Engine) startGPU() error {
	arena, err := mem.NewArena(e.cfg.CacheBytes, true)
	if err != nil {
		return err
	}
	e.cache = mem.New[content](arena)
	// The GPU can write anywhere in the pinned arena, so a fault taints all of it.
	if e.gpu, err = offload.Start(e.cfg.GPU, arena, e.cfg.Log, e.cache.Purge); err == nil && e.cfg.Device == GPU {
		if err = e.gpu.Wait(context.Background()); err != nil {
			e.gpu.Close()
		}
	}
	if err != nil {
		_ = e.cache.Close() // unused, and the GPU's error is the one that matters
	}
	return err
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
	e.gpu.Close()
	e.loads.Wait()
	return e.cache.Close()
}

// Config returns what the engine was set up with.
func (e *Engine) Config() Config { return e.cfg }

// GPU is never nil, but may be absent.
func (e *Engine) GPU() *offload.Client { return e.gpu }

// Courier also takes bytes out of other programs' GPU memory.
func (e *Engine) Courier() *deliver.Courier { return e.courier }

// CacheBytes returns how much of the cache is in use.
func (e *Engine) CacheBytes() int64 { return e.cache.Used() }
