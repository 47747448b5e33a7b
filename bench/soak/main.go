// Soak runs many readers and writers over real mounts with small budgets, while
// chunks are damaged, requests fail and the GPU worker is killed. It checks every
// byte, and that the daemons neither hang nor grow.
//
//	go build ./cmd/zarrfs && go run ./bench/soak -duration 20m
//
// It exits with 0 if all of that held, 1 if not, and 2 for bad usage.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

type options struct {
	binary, device, dir string
	duration, hang      time.Duration
	workers             int
	size, cache, dirty  int64 // MiB
	seed                uint64
}

func main() {
	var o options
	flag.StringVar(&o.binary, "binary", "./zarrfs", "the zarrfs to test")
	flag.StringVar(&o.device, "device", "auto", "auto, cpu or gpu")
	flag.StringVar(&o.dir, "dir", "", "where the store, mounts and logs go (default: the temporary directory)")
	flag.DurationVar(&o.duration, "duration", time.Minute, "how long to run")
	flag.DurationVar(&o.hang, "hang", 2*time.Minute, "how long one operation may take")
	flag.IntVar(&o.workers, "workers", 64, "readers and writers together")
	flag.Int64Var(&o.size, "size", 64, "MiB in each array")
	flag.Int64Var(&o.cache, "cache", 64, "MiB of cache in each mount")
	flag.Int64Var(&o.dirty, "dirty", 16, "MiB for unsaved data")
	flag.Uint64Var(&o.seed, "seed", 1, "seed of the data and of each worker's choices")
	flag.Parse()
	if flag.NArg() > 0 || o.workers < 8 || o.size < 1 || o.duration < time.Second {
		fmt.Fprintln(os.Stderr, "soak takes only flags, and needs at least 8 workers, 1 MiB and 1s")
		os.Exit(2)
	}
	if err := run(o); err != nil {
		fmt.Println("FAIL:", err)
		os.Exit(1)
	}
	fmt.Println("PASS")
}

// soak is one run.
type soak struct {
	options
	home           string
	sources, sinks []*array // read, and written
	damaged, owned *array   // read, and written, while their chunks are damaged
	local, remote  *mount
	tally          tally
}

func run(o options) error {
	home, err := os.MkdirTemp(o.dir, "zarrfs-soak-")
	if err != nil {
		return err
	}
	s := &soak{options: o, home: home}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := s.run(ctx); err != nil {
		return fmt.Errorf("%w\nthe store and logs are in %s", err, home)
	}
	return os.RemoveAll(home)
}

func (s *soak) store() string { return filepath.Join(s.home, "store") }

func (s *soak) random(stream int) *rand.Rand { return rand.New(rand.NewPCG(s.seed, uint64(stream))) }

func (s *soak) run(ctx context.Context) (err error) {
	if err := s.createArrays(); err != nil {
		return err
	}
	if s.local, err = s.mount("local", s.store(), "--rw", "--dirty", mebibytes(s.dirty)); err != nil {
		return err
	}
	defer s.local.abandon()
	if err := s.fillArrays(); err != nil {
		return err
	}
	server := s.serveFlaky()
	defer server.Close()
	if s.remote, err = s.mount("http", server.URL); err != nil {
		return err
	}
	defer s.remote.abandon()

	if err := s.stress(ctx); err != nil {
		return err
	}
	return errors.Join(s.local.unmount(), s.remote.unmount(), s.checkStore(), s.checkGrowth(), s.tally.check())
}

// stress returns at the first failure. A hung worker cannot be waited for.
func (s *soak) stress(interrupt context.Context) error {
	ctx, fail := context.WithCancelCause(interrupt)
	defer fail(nil)
	running, stop := context.WithTimeout(ctx, s.duration)
	defer stop()

	workers := s.newWorkers()
	var group sync.WaitGroup
	for _, w := range workers {
		group.Go(func() {
			if err := w.run(running); err != nil {
				fail(fmt.Errorf("%s: %w", w.name, err))
			}
		})
	}
	finished := make(chan struct{})
	go func() {
		group.Wait()
		close(finished)
	}()
	if err := s.monitor(ctx, workers, finished); err != nil {
		return err
	}
	return context.Cause(ctx)
}
