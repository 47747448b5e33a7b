package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/daemon"
	"github.com/zarrfs/zarrfs/internal/mount"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/locate"
	"github.com/zarrfs/zarrfs/internal/vfs"
	"github.com/zarrfs/zarrfs/internal/writeback"
)

// stack is every layer of one mount. It owns them all; those that mount did not
// reach are nil.
type stack struct {
	options *mountOptions
	reads   arrayio.Config
	writes  writeback.Config

	metrics *daemon.Metrics
	catalog *catalog.Catalog
	engine  *arrayio.Engine
	pool    *writeback.Pool // nil without --rw
	arrays  *arrays.Store
	*vfs.FS
	server interface{ Wait() }
}

var _ daemon.Mounted = (*stack)(nil)

// mount builds the layers from the bottom. Close follows, even if it fails.
func (s *stack) mount(ctx context.Context, log *slog.Logger) (err error) {
	o := s.options
	if err := unix.Access(o.Scratch+"/.", unix.W_OK); err != nil {
		err = fmt.Errorf("cannot use the scratch directory %s (%w); choose one with --scratch", o.Scratch, err)
		if o.Writable {
			return err
		}
		log.Warn(err.Error())
		o.Scratch = ""
	}
	if o.metrics != "" {
		if s.metrics, err = daemon.ListenMetrics(o.metrics); err != nil {
			return err
		}
	}
	b, err := newBudgets(o.cache, o.dirty, o.Writable)
	if err != nil {
		return err
	}
	if s.catalog, err = o.open(ctx, o.location, log); err != nil {
		return err
	}
	s.catalog.Admit = b.admit
	s.reads = o.engineConfig(b, log)
	if s.engine, err = arrayio.NewEngine(s.reads); err != nil {
		return err
	}
	if o.Writable {
		s.writes = writeback.Config{DirtyBytes: b.dirty, AddressBytes: b.dirtyAddresses, Scratch: o.Scratch, Log: log, Stats: s.reads.Stats}
		s.pool = writeback.NewPool(s.writes)
	}
	s.arrays = arrays.New(arrays.Config{
		Catalog: s.catalog, Engine: s.engine, Writes: s.pool, Scratch: o.Scratch,
		AllowLossy: o.allowLossy, SingleWriter: o.SingleWriter, Log: log, Stats: s.reads.Stats,
	})
	s.FS = vfs.New(s.arrays, vfs.Config{
		Views: o.views, Shared: o.allowOther, Writable: true, AllowDelete: o.allowDelete, Template: o.template,
	})
	if err := s.Prepare(ctx); err != nil {
		return withCode(exitStore, err)
	}
	if !o.Writable && s.looksEmpty(ctx) {
		log.Warn("found nothing at the top of the store, so the mount looks empty; is the location right?")
	}
	s.server, err = mount.Mount(s.FS, o.dir, mount.Options{Source: locate.Redact(o.location), IO: o.io})
	if err != nil {
		return withCode(exitMount, fmt.Errorf("cannot mount: %w", daemon.ExplainMountFailure(err)))
	}
	if s.metrics != nil {
		s.metrics.Start(s.Status)
	}
	return nil
}

// looksEmpty is true of a mistyped URL, which cannot be refused: arrays below it
// might still open by name.
func (s *stack) looksEmpty(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second) // a long listing is not empty
	defer cancel()
	if root, err := s.catalog.Lookup(ctx, ""); err != nil || root.Format != 0 || root.IsArray {
		return false
	}
	entries, err := s.catalog.Store().List(ctx, "")
	return errors.Is(err, store.ErrNoListing) || err == nil && len(entries) == 0
}

func (s *stack) Wait() { s.server.Wait() }

func (s *stack) Status() daemon.Status {
	o := s.options
	status := daemon.Status{
		Store: locate.Redact(o.location), MountPoint: o.dir, Writable: o.Writable,
		Version: buildName(), PID: os.Getpid(), Log: o.logFile,
		Counters:    daemon.Snapshot(s.reads.Stats),
		CacheBytes:  s.engine.CacheBytes(),
		CacheBudget: s.reads.CacheBytes,
		DirtyBudget: s.writes.DirtyBytes,
		Goroutines:  int64(runtime.NumGoroutine()),
		GPU:         s.engine.GPUStatus(),
		Errors:      s.reads.Stats.Errors(),
		// In JSON these are lists, never null.
		Unsaved:  append([]string{}, s.Unsaved()...),
		Warnings: append([]string{}, s.Warnings()...),
	}
	if s.pool != nil {
		status.DirtyBytes = s.pool.DirtyBytes()
	}
	if s.metrics != nil {
		status.Metrics = s.metrics.URL()
	}
	return status
}

func (s *stack) Close(_ context.Context, idle bool) (err error) {
	if s.metrics != nil {
		s.metrics.Close()
	}
	if s.FS != nil {
		err = s.FS.Close()
		s.arrays.Close()
	}
	// A request in progress may be using their memory, which goes with the process.
	if s.pool != nil && idle {
		s.pool.Close()
	}
	if s.engine != nil && idle {
		err = errors.Join(err, s.engine.Close())
	}
	if s.catalog != nil {
		err = errors.Join(err, s.catalog.Store().Close())
	}
	return err
}
