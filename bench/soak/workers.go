package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	block       = 1 << 20
	longestRead = 32 * block
)

// worker repeats one kind of step. Each step opens and closes its file.
type worker struct {
	*soak
	name    string
	step    func(*worker) error
	rng     *rand.Rand
	buf     []byte
	active  atomic.Int64 // when it last made progress, in Unix nanoseconds; 0 once it ends
	running context.Context
}

// newWorkers gives half the workers to reading. The writers share arrays, in
// ranges that cut through chunks and pages.
func (s *soak) newWorkers() (workers []*worker) {
	add := func(name string, step func(*worker) error) {
		n := len(workers) + 1
		workers = append(workers, &worker{soak: s, name: fmt.Sprintf("worker %d (%s)", n, name),
			step: step, rng: s.random(n), buf: make([]byte, block)})
	}
	add("reads damage", (*worker).readDamaged)
	add("writes over damage", (*worker).writeDamaged)
	writers := s.workers/2 - 1
	for i := range writers {
		a := s.sinks[i%len(s.sinks)]
		sharers := (writers - i%len(s.sinks) + len(s.sinks) - 1) / len(s.sinks)
		edge := func(n int) int { return min(len(a.want)/sharers*n+n*1001, len(a.want)) }
		lo, hi := edge(i/len(s.sinks)), edge(i/len(s.sinks)+1)
		add("writes "+a.name, func(w *worker) error { return w.edit(a, lo, hi) })
	}
	for len(workers) < s.workers {
		add("reads", (*worker).read)
	}
	return workers
}

func (w *worker) run(ctx context.Context) error {
	defer w.active.Store(0)
	for w.running = ctx; w.proceed(); {
		if err := w.step(w); err != nil {
			return err
		}
	}
	return nil
}

// proceed notes progress, and reports whether there is time for more.
func (w *worker) proceed() bool {
	w.active.Store(time.Now().UnixNano())
	return w.running.Err() == nil
}

// pick returns a range between lo and hi. Short ones are as likely as long ones.
func (w *worker) pick(lo, hi, longest int) (start, end int) {
	start = lo + w.rng.IntN(hi-lo)
	return start, min(start+1+w.rng.IntN(max(longest>>w.rng.IntN(14), 1)), hi)
}

func withFile(path string, flag int, use func(*os.File) error) error {
	f, err := os.OpenFile(path, flag, 0)
	if err != nil {
		return err
	}
	return errors.Join(use(f), f.Close())
}

func (w *worker) verify(f *os.File, a *array, lo, hi int) error {
	for at := lo; at < hi && w.proceed(); at += block {
		got := w.buf[:min(block, hi-at)]
		if _, err := f.ReadAt(got, int64(at)); err != nil {
			return err
		}
		if err := compare(got, a.want[at:at+len(got)], at); err != nil {
			return fmt.Errorf("%s: %w", f.Name(), err)
		}
		w.tally.read.Add(int64(len(got)))
	}
	return nil
}

func (w *worker) verifyMapped(f *os.File, a *array, lo, hi int) error {
	mapped, err := syscall.Mmap(int(f.Fd()), 0, len(a.want), syscall.PROT_READ, syscall.MAP_SHARED)
	if err != nil {
		return err
	}
	// The kernel takes the faults, by copying to a file: a goroutine that waited in
	// one would hold up the collector, and with it the detection of hangs.
	copied, err := os.CreateTemp(w.home, "mapped-")
	if err == nil {
		if _, err = copied.WriteAt(mapped[lo:hi], int64(lo)); err == nil {
			err = w.verify(copied, a, lo, hi)
		}
		err = errors.Join(err, copied.Close(), os.Remove(copied.Name()))
	}
	if err = errors.Join(err, syscall.Munmap(mapped)); err != nil {
		return fmt.Errorf("mapping %s: %w", f.Name(), err)
	}
	return nil
}

func (w *worker) read() error {
	a := w.sources[w.rng.IntN(len(w.sources))]
	m := []*mount{w.local, w.remote}[w.rng.IntN(2)]
	return withFile(m.file(a), os.O_RDONLY, func(f *os.File) error {
		// A fault can hold this process's memory lock, which the loopback server needs.
		if m == w.local && w.rng.IntN(4) == 0 {
			lo, hi := w.pick(0, len(a.want), block)
			return w.verifyMapped(f, a, lo, hi)
		}
		lo, hi := w.pick(0, len(a.want), longestRead)
		return w.verify(f, a, lo, hi)
	})
}

// readDamaged may get right bytes from a cache, or EIO, and nothing else.
func (w *worker) readDamaged() error {
	a := w.damaged
	chunk := w.rng.IntN(len(a.want) / flatChunk)
	return w.withDamage(w.rng, a, chunk, func() error {
		return withFile(w.local.file(a), os.O_RDONLY, func(f *os.File) error {
			err := w.verify(f, a, max(chunk-2, 0)*flatChunk, (chunk+1)*flatChunk)
			if errors.Is(err, syscall.EIO) {
				w.tally.readsRefused.Add(1)
				return nil
			}
			return err
		})
	})
}

func (w *worker) write(f *os.File, a *array, lo, hi int) error {
	for at := lo; at < hi && w.proceed(); at += block {
		data := a.want[at:min(at+block, hi)]
		scribble(w.rng, data)
		if _, err := f.WriteAt(data, int64(at)); err != nil {
			return err
		}
		w.tally.written.Add(int64(len(data)))
	}
	return nil
}

// edit writes, reads and syncs between lo and hi.
func (w *worker) edit(a *array, lo, hi int) error {
	return withFile(w.local.file(a), os.O_RDWR, func(f *os.File) (err error) {
		for n := 1 + w.rng.IntN(16); n > 0 && err == nil && w.proceed(); n-- {
			start, end := w.pick(lo, hi, longestRead)
			switch kind := w.rng.IntN(16); {
			case kind == 0:
				err = f.Sync()
			case kind < 8:
				err = w.verify(f, a, start, end)
			default:
				err = w.write(f, a, start, end)
			}
		}
		return err
	})
}

// writeDamaged changes part of a damaged chunk. That must fail until the chunk
// is sound again, and then lose nothing.
func (w *worker) writeDamaged() error {
	a := w.owned
	chunk := w.rng.IntN(len(a.want) / flatChunk)
	lo, hi := chunk*flatChunk, (chunk+1)*flatChunk
	return withFile(w.local.file(a), os.O_RDWR, func(f *os.File) error {
		err := w.withDamage(w.rng, a, chunk, func() error {
			start, end := w.pick(lo+1, hi, flatChunk)
			if err := w.write(f, a, start, end); err != nil || !w.proceed() {
				return err
			}
			if f.Sync() == nil {
				return fmt.Errorf("fsync merged with the damaged chunk %d", chunk)
			}
			w.tally.syncsFailed.Add(1)
			return nil
		})
		if err != nil {
			return err
		}
		if err := f.Sync(); err != nil {
			return err
		}
		return w.verify(f, a, lo, hi)
	})
}
