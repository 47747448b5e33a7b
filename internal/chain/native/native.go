// Package native decodes chunks with C libraries, each chunk in a process that is doing
// nothing else. So a chunk that crashes or hangs its library fails alone.
//
// A decoder process is this program started again, and takes over in this package's
// init: a program needs no line for it. There are at most as many as cores. One ends when
// it has been idle for a while, when a chunk has failed in it, and when this process does.
// It shares only the memory of the chunk in hand, never the cache.
//
// The pool's mutex is never held while waiting for a process.
package native

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/zarrfs/zarrfs/internal/chain/native/clib"
	"github.com/zarrfs/zarrfs/internal/cores"
)

// ErrUnavailable means that decoding could not be tried: it says nothing of the chunk.
var ErrUnavailable = errors.New("no decoder is available")

type unavailableError struct{ error }

func (unavailableError) Is(target error) bool { return target == ErrUnavailable }

// pool lends processes.
type pool struct {
	turns chan struct{}
	// linger is how long an idle process is kept. Starting one takes a few milliseconds.
	linger time.Duration
	// patience is how long a process may take to decode size bytes.
	patience func(size int) time.Duration

	mu   sync.Mutex
	idle []*process // the last to have been used is last
}

var shared = newPool(cores.Count())

func newPool(size int) *pool {
	// The slowest library, on noise, decodes about 1 MB a second on an idle core.
	patience := func(size int) time.Duration { return time.Duration(15+3*(size>>20)) * time.Second }
	return &pool{turns: make(chan struct{}, size), linger: 10 * time.Second, patience: patience}
}

// Decode fills dst from the stream that the parts make up. It is safe for concurrent use.
func Decode(dst []byte, job clib.Job, parts ...[]byte) error {
	_, err := shared.run(job, dst, parts)
	return err
}

// run returns the path of the job's library. Given nothing to fill, it only loads that.
func (p *pool) run(job clib.Job, dst []byte, parts [][]byte) (string, error) {
	p.turns <- struct{}{}
	defer func() { <-p.turns }()
	for used := p.takeIdle(); ; used = nil {
		proc := used
		if proc == nil {
			var err error
			if proc, err = start(); err != nil {
				return "", unavailableError{fmt.Errorf("starting a decoder: %w", err)}
			}
		}
		path, err := proc.run(job, dst, parts, p.patience(len(dst)))
		if err == nil {
			p.putIdle(proc)
			return path, nil
		}
		ending := proc.stop()
		if !errors.Is(err, errDied) {
			return "", err
		}
		// One that has had other chunks may have died of those, or been killed while idle.
		if used == nil {
			return "", fmt.Errorf("the %s decoder crashed: %w", job.Format, cmp.Or(ending, err))
		}
	}
}

func (p *pool) takeIdle() *process {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return nil
	}
	proc := p.idle[len(p.idle)-1]
	p.idle = p.idle[:len(p.idle)-1]
	proc.expiry.Stop()
	return proc
}

func (p *pool) putIdle(proc *process) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, proc)
	proc.expiry = time.AfterFunc(p.linger, func() {
		p.mu.Lock()
		at := slices.Index(p.idle, proc)
		if at >= 0 {
			p.idle = slices.Delete(p.idle, at, at+1)
		}
		p.mu.Unlock()
		if at >= 0 {
			_ = proc.stop() // it has done nothing wrong
		}
	})
}
