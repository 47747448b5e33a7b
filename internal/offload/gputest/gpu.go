// Package gputest is a fake CUDA driver and nvCOMP for tests. The real worker
// runs on top of it, so batching, layout, checks and restarts are all exercised.
//
// It is stricter than the real thing where that hides mistakes: memory starts as
// garbage, work is deferred until a queue is waited for, and an invalid address or
// a misaligned or damaged stream is a fault that lasts for the life of the worker.
package gputest

import (
	"encoding/binary"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/offload"
	"github.com/zarrfs/zarrfs/internal/offload/cuda"
	"github.com/zarrfs/zarrfs/internal/offload/kernels"
	"github.com/zarrfs/zarrfs/internal/offload/wire"
	"github.com/zarrfs/zarrfs/internal/offload/worker"
)

// Fault is a misbehaviour of one nvCOMP call.
type Fault int

// The faults. Each but None has been seen of nvCOMP, or is allowed by its headers.
const (
	None        Fault = iota
	Crash             // CUDA is unusable until the worker ends
	Hang              // the batch never ends
	WrongByte         // success, with one wrong byte
	ShortOutput       // success, with a short length
	Overrun           // success, with a write past the end of the last stream
	Refusal           // a status other than success, with the right bytes
)

// deadline is one that a busy machine cannot make the fake miss.
const deadline = time.Hour

// UUIDs are those of the fake's two GPUs.
var UUIDs = [][16]byte{{1}, {2}}

// GPU is a machine with fake GPUs, on which any number of workers can run.
type GPU struct {
	// Fault, if set before use, chooses what each nvCOMP call does. It is not
	// asked about a worker's self-test.
	Fault func(b cuda.Batch) Fault
	// Screen, if set before use, stands for the screens. By default a library decides.
	Screen func(format chain.Format, src []byte, op kernels.Screen) bool
	// Limits, if set before use, replaces the fake nvCOMP's. A stream beyond them is a fault.
	Limits *wire.Limits
	// Exclusive, if set before use, stands for exclusive-process mode.
	Exclusive bool
	// Contexts counts those that workers have made.
	Contexts atomic.Int64
	// Full makes allocations for batches fail.
	Full atomic.Bool
	// Imports counts the exported buffers that workers have open.
	Imports atomic.Int64

	mu      sync.Mutex
	exports []export
}

type export struct {
	mem     []byte
	ordinal int
}

// Config returns a configuration whose workers run inside this process.
func (g *GPU) Config() offload.Config {
	return offload.Config{Launch: g.launch, Deadline: deadline}
}

// Export makes mem stand for another program's allocation on a GPU, and returns
// the whole of it.
func (g *GPU) Export(mem []byte, ordinal int) offload.Foreign {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.exports = append(g.exports, export{mem, ordinal})
	f := offload.Foreign{Device: UUIDs[ordinal], Length: int64(len(mem))}
	binary.LittleEndian.PutUint64(f.Handle[:], uint64(len(g.exports)))
	return f
}

func (g *GPU) exported(handle [64]byte, ordinal int) ([]byte, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	i := binary.LittleEndian.Uint64(handle[:]) - 1
	if i >= uint64(len(g.exports)) || g.exports[i].ordinal != ordinal {
		return nil, false
	}
	return g.exports[i].mem, true
}

func (g *GPU) loader(killed <-chan struct{}) cuda.Loader {
	return func() (cuda.Driver, cuda.Compressor, []wire.Finding) {
		d := &driver{gpu: g, killed: killed, next: 1 << 40}
		return d, &compressor{d}, []wire.Finding{{Subject: "fake driver", OK: true}}
	}
}

// process is a worker on goroutines.
type process struct {
	kill   func()
	exited chan struct{}
	err    error
}

func (p *process) PID() int { return 0 }
func (p *process) Kill()    { p.kill() }

func (p *process) Wait() error {
	<-p.exited
	return p.err
}

func (g *GPU) launch(inherited []*os.File) (offload.Process, error) {
	var files []*os.File
	for _, f := range inherited {
		fd, err := unix.FcntlInt(f.Fd(), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return nil, err
		}
		files = append(files, os.NewFile(uintptr(fd), f.Name()))
	}
	killed := make(chan struct{})
	p := &process{exited: make(chan struct{}), kill: sync.OnceFunc(func() { close(killed) })}
	go func() {
		defer close(p.exited)
		p.err = worker.Serve(files, g.loader(killed), func() {})
		for _, f := range files {
			p.err = errors.Join(p.err, f.Close())
		}
	}()
	return p, nil
}

const childVariable = "ZARRFS_FAKE_GPU_WORKER"

// ChildConfig returns a configuration whose workers are real processes with a
// fake GPU. The test's TestMain must call RunIfWorker.
func ChildConfig() offload.Config {
	return offload.Config{Launch: offload.Reexec(childVariable), Deadline: deadline}
}

// RunIfWorker never returns in a worker, real or fake.
func RunIfWorker() {
	offload.RunIfWorker()
	offload.RunIfStartedBy(childVariable, new(GPU).loader(nil))
}

var realFindings = sync.OnceValue(offload.Diagnose)

// RequireReal skips the test if there is no usable GPU, or fails it if
// ZARRFS_REQUIRE_GPU is 1. The test's TestMain must call RunIfWorker.
func RequireReal(t *testing.T) {
	t.Helper()
	for _, f := range realFindings() {
		switch {
		case f.OK:
		case os.Getenv("ZARRFS_REQUIRE_GPU") == "1":
			t.Fatalf("needs a real GPU: %s: %s", f.Subject, f.Detail)
		default:
			t.Skipf("needs a real GPU: %s: %s", f.Subject, f.Detail)
		}
	}
}
