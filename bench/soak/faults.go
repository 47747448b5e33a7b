package main

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"
)

// One request in failEvery fails, which the mount must hide by retrying.
const failEvery = 30

// tally counts what happened. A run in which a kind of work or fault never
// happened has shown nothing about it.
type tally struct {
	read, written                             atomic.Int64 // bytes
	requestsFailed, readsRefused, syncsFailed atomic.Int64
	workersKilled                             atomic.Int64
}

func (t *tally) check() error {
	fmt.Printf("checked %d MiB, wrote %d MiB; %d requests failed, %d reads and %d fsyncs met damage, %d GPU workers killed\n",
		t.read.Load()>>20, t.written.Load()>>20, t.requestsFailed.Load(), t.readsRefused.Load(), t.syncsFailed.Load(),
		t.workersKilled.Load())
	if min(t.read.Load(), t.written.Load(), t.requestsFailed.Load(), t.readsRefused.Load(), t.syncsFailed.Load()) == 0 {
		return errors.New("some kind of work or fault never happened: run for longer")
	}
	return nil
}

// serveFlaky serves the store on loopback.
func (s *soak) serveFlaky() *httptest.Server {
	files := http.FileServer(http.Dir(s.store()))
	var requests atomic.Int64
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n := requests.Add(1)
		if n%failEvery != 0 {
			files.ServeHTTP(w, r)
			return
		}
		s.tally.requestsFailed.Add(1)
		switch n / failEvery % 3 {
		case 0:
			w.WriteHeader(http.StatusServiceUnavailable)
		case 1:
			w.WriteHeader(http.StatusTooManyRequests)
		default:
			files.ServeHTTP(cutWriter{w}, r)
		}
	}))
}

// cutWriter drops the connection part of the way through a body.
type cutWriter struct{ http.ResponseWriter }

func (w cutWriter) Write(p []byte) (int, error) {
	_, _ = w.ResponseWriter.Write(p[:len(p)/2])
	_ = http.NewResponseController(w.ResponseWriter).Flush()
	panic(http.ErrAbortHandler)
}

// withDamage runs f while a chunk of a flat array is truncated or has a flipped bit.
func (s *soak) withDamage(rng *rand.Rand, a *array, chunk int, f func() error) error {
	path := filepath.Join(s.store(), a.name, "c", strconv.Itoa(chunk))
	sound, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	damaged := bytes.Clone(sound[:len(sound)/2])
	if rng.IntN(2) == 0 {
		damaged = bytes.Clone(sound)
		damaged[len(damaged)-1] ^= 1 << rng.IntN(8) // in the checksum, so that it always matters
	}
	if err := replace(path, damaged); err != nil {
		return err
	}
	return errors.Join(f(), replace(path, sound))
}

func replace(path string, data []byte) error {
	if err := os.WriteFile(path+".soak", data, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".soak", path)
}

// killWorker ends a mount's GPU worker, if it has one.
func (m *mount) killWorker() error {
	now, err := m.status()
	if err == nil && now.GPU.WorkerPID > 0 && syscall.Kill(now.GPU.WorkerPID, syscall.SIGKILL) == nil {
		m.soak.tally.workersKilled.Add(1)
	}
	return err
}
