package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"
)

const (
	samplesPerRun = 40
	// overhead is the memory that a daemon may use beyond its budgets, in MiB.
	overhead = 256
)

// gauges are what must stay flat. The last quarter's median may exceed the second
// quarter's by a quarter, and by the noise: requests in flight come and go.
var gauges = [...]struct {
	name  string
	noise int64
}{{"MiB", 48}, {"goroutines", 128}, {"descriptors", 64}}

type sample [len(gauges)]int64

// monitor samples the daemons and kills their GPU workers twice, until the
// workers have finished.
func (s *soak) monitor(ctx context.Context, workers []*worker, finished <-chan struct{}) error {
	fmt.Printf("%8s %6s %6s %11s %12s %12s\n", "time", "mount", gauges[0].name, gauges[1].name, gauges[2].name, "GPU MiB read")
	start := time.Now()
	ticker := time.NewTicker(s.duration / samplesPerRun)
	defer ticker.Stop()
	kills := []time.Duration{s.duration / 3, s.duration * 2 / 3}
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-finished:
			return nil
		case <-ticker.C:
		}
		if err := s.checkHang(workers); err != nil {
			return err
		}
		elapsed := time.Since(start)
		if elapsed > s.duration {
			continue
		}
		err := errors.Join(s.local.sample(elapsed), s.remote.sample(elapsed))
		if err == nil && len(kills) > 0 && elapsed > kills[0] {
			kills, err = kills[1:], errors.Join(s.local.killWorker(), s.remote.killWorker())
		}
		if err != nil {
			return err
		}
	}
}

// checkHang ends hung daemons with SIGQUIT, which puts their stacks in the logs.
func (s *soak) checkHang(workers []*worker) error {
	for _, w := range workers {
		if active := w.active.Load(); active != 0 && time.Since(time.Unix(0, active)) > s.hang {
			return errors.Join(fmt.Errorf("%s has hung for %v", w.name, s.hang),
				syscall.Kill(s.local.pid, syscall.SIGQUIT), syscall.Kill(s.remote.pid, syscall.SIGQUIT))
		}
	}
	return nil
}

func (m *mount) sample(elapsed time.Duration) error {
	now, err := m.status()
	if err != nil {
		return err
	}
	statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", m.pid))
	if err != nil {
		return err
	}
	var virtual, resident int64
	if _, err := fmt.Sscan(string(statm), &virtual, &resident); err != nil {
		return err
	}
	descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", m.pid))
	if err != nil {
		return err
	}
	v := sample{resident * int64(os.Getpagesize()) >> 20, now.Goroutines, int64(len(descriptors))}
	m.samples = append(m.samples, v)
	fmt.Printf("%8v %6s %6d %11d %12d %12d\n", elapsed.Round(100*time.Millisecond), m.name, v[0], v[1], v[2], now.BytesDecodedGPU>>20)
	return nil
}

func (s *soak) checkGrowth() error {
	return errors.Join(s.local.checkGrowth(s.cache+s.dirty+overhead), s.remote.checkGrowth(s.cache+overhead))
}

func (m *mount) checkGrowth(memoryLimit int64) (err error) {
	n := len(m.samples)
	if n < 4 {
		return fmt.Errorf("%s: %d samples are too few: run for longer", m.name, n)
	}
	for i, gauge := range gauges {
		sorted := func(samples []sample) (values []int64) {
			for _, v := range samples {
				values = append(values, v[i])
			}
			slices.Sort(values)
			return values
		}
		early, late, peak := median(sorted(m.samples[n/4:n/2])), median(sorted(m.samples[n*3/4:])), sorted(m.samples)[n-1]
		fmt.Printf("%s: %d %s early, %d late, %d at most\n", m.name, early, gauge.name, late, peak)
		if late > early+early/4+gauge.noise {
			err = errors.Join(err, fmt.Errorf("%s grew from %d to %d %s", m.name, early, late, gauge.name))
		}
		if i == 0 && peak > memoryLimit {
			err = errors.Join(err, fmt.Errorf("%s used %d MiB, and its budgets allow %d", m.name, peak, memoryLimit))
		}
	}
	return err
}

func median(sorted []int64) int64 { return sorted[len(sorted)/2] }
