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

	"github.com/zarrfs/zarrfs/fs"
	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/daemon"
	"github.com/zarrfs/zarrfs/internal/mount"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/zarr"
)

// stack is one mount, as its daemon needs it. It is made with the public packages,
// and then looks inside them to report on it and to end it step by step. The parts
// that start did not reach are nil.
type stack struct {
	options *mountOptions
	metrics *daemon.Metrics
	store   *arrays.Store
	mounted *mount.Mounted
}

var _ daemon.Mounted = (*stack)(nil)

// start opens the store and mounts it. Close follows, even if it fails.
func (s *stack) start(ctx context.Context, log *slog.Logger) (err error) {
	o := s.options
	if err := unix.Access(o.Scratch+"/.", unix.W_OK); err != nil {
		err = fmt.Errorf("cannot use the scratch directory %s (%w); choose one with --scratch", o.Scratch, err)
		if o.Writable {
			return err
		}
		log.Warn(err.Error())
	}
	if o.metrics != "" {
		if s.metrics, err = daemon.ListenMetrics(o.metrics); err != nil {
			return err
		}
	}
	opened, err := o.openStore(ctx, o.location, log)
	if err != nil {
		return err
	}
	s.store = (*arrays.Store)(opened)
	if !o.Writable && s.looksEmpty(ctx) {
		log.Warn("found nothing at the top of the store, so the mount looks empty; is the location right?")
	}
	t := o.template
	mounted, err := fs.Mount(ctx, opened, o.dir, fs.MountConfig{
		Views: append([]string{}, o.views...), IO: string(o.io), AllowOther: o.allowOther, AllowDelete: o.allowDelete, AllowGrow: o.allowGrow,
		NewArrays: zarr.Layout{Chunks: t.Chunks, Shards: t.Shards, Codec: t.Codec, Fill: t.Fill, Format: t.Format},
	})
	if _, refused := errors.AsType[mount.RefusedError](err); refused {
		return withCode(exitMount, fmt.Errorf("cannot mount: %w", daemon.ExplainMountFailure(err)))
	}
	if err != nil {
		return withCode(exitStore, err)
	}
	if s.mounted = (*mount.Mounted)(mounted); s.metrics != nil {
		s.metrics.Start(s.Status)
	}
	return nil
}

// looksEmpty is true of a mistyped URL, which cannot be refused: arrays below it
// might still open by name.
func (s *stack) looksEmpty(ctx context.Context) bool {
	c := s.store.Catalog()
	if root, err := c.Lookup(ctx, ""); err != nil || root.Format != 0 || root.IsArray {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second) // a long listing is not empty
	defer cancel()
	entries, err := c.Store().List(ctx, "")
	return errors.Is(err, store.ErrNoListing) || err == nil && len(entries) == 0
}

func (s *stack) Wait()                     { s.mounted.AwaitRelease() }
func (s *stack) Drain(ctx context.Context) { s.mounted.FS().Drain(ctx) }
func (s *stack) Retryable() bool           { return s.mounted.FS().Retryable() }
func (s *stack) Unsaved() []string         { return s.mounted.FS().Unsaved() }

func (s *stack) Status() daemon.Status {
	o, layers := s.options, s.store.Config()
	status := daemon.Status{
		Store: s.store.Location(), MountPoint: o.dir, Writable: o.Writable,
		Version: buildName(), PID: os.Getpid(), Log: o.logFile,
		Snapshot:    layers.Stats.Snapshot(),
		CacheBytes:  layers.Engine.CacheBytes(),
		CacheBudget: layers.Engine.Config().CacheBytes,
		Goroutines:  int64(runtime.NumGoroutine()),
		GPU:         layers.Engine.GPU().Status(),
		Errors:      layers.Stats.Errors(),
		Advice:      layers.Stats.Advice(),
		// In JSON these are lists, never null.
		Unsaved:  append([]string{}, s.Unsaved()...),
		Warnings: append([]string{}, s.mounted.FS().Warnings()...),
	}
	if layers.Writes != nil {
		status.DirtyBytes, status.DirtyBudget = layers.Writes.DirtyBytes(), layers.Writes.Budget()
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
	if s.mounted != nil {
		err = s.mounted.FS().Close()
	}
	if s.store != nil {
		err = errors.Join(err, s.store.Stop(idle))
	}
	return err
}
