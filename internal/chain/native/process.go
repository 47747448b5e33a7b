package native

import (
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/chain/native/clib"
	"github.com/zarrfs/zarrfs/internal/reexec"
)

// A process has a socket, for one request and its reply at a time, and a file of shared
// memory: the stream at its start, then a gap, then the decoded chunk.
type (
	request struct {
		Job                     clib.Job
		Shared, Stored, Decoded int // sizes
	}
	reply struct {
		Library, Missing, Refusal string
	}
)

// decodedAt leaves the gap, and aligns the chunk for any vector instruction.
func (r *request) decodedAt() int { return (r.Stored + clib.ZFPSlack + 63) &^ 63 }

var (
	errDied = errors.New("it ended without a reply")
	errHung = errors.New("hung")
)

// environment is added to a decoder's.
var environment = []string{
	workerVariable + "=1",
	"GOMAXPROCS=2", // one decodes, and one waits for this process to end
	// Blosc2 would otherwise take its threads from here, and run Python to find a plugin that a chunk names.
	"BLOSC_NTHREADS=1", "PATH=/nonexistent",
	// By default glibc gives a library's large buffers back after each chunk, and they fault in again.
	"MALLOC_MMAP_THRESHOLD_=33554432", "MALLOC_TRIM_THRESHOLD_=134217728",
}

// isProgram is false inside a plugin or a shared library, whose host would not become a decoder.
var isProgram = sync.OnceValue(func() bool {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, s := range info.Settings {
			if s.Key == "-buildmode" {
				return s.Value == "exe" || s.Value == "pie"
			}
		}
	}
	return true
})

// process is a decoder, seen from outside. It has one user at a time.
type process struct {
	child    *reexec.Child
	socket   *os.File
	requests *gob.Encoder
	replies  *gob.Decoder
	memory   region
	patience time.Duration // what is left for the reply that is awaited
	expiry   *time.Timer
}

func start() (*process, error) {
	if !isProgram() {
		return nil, errors.New("this code is not part of a Go program")
	}
	memory, err := newRegion()
	if err != nil {
		return nil, err
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, errors.Join(err, memory.file.Close())
	}
	_ = unix.SetNonblock(ends[0], true) // for deadlines; it fails only for a bad descriptor
	theirs := os.NewFile(uintptr(ends[1]), "decoder")
	defer theirs.Close()
	p := &process{socket: os.NewFile(uintptr(ends[0]), "decoder"), memory: memory}
	p.requests, p.replies = gob.NewEncoder(p), gob.NewDecoder(p)
	if p.child, err = reexec.Start(role, []*os.File{theirs, memory.file}, environment...); err != nil {
		return nil, errors.Join(err, p.socket.Close(), memory.file.Close())
	}
	return p, nil
}

// stop returns how the process ended.
func (p *process) stop() error {
	p.child.Kill()
	err := p.child.Wait()
	p.memory.unmap()
	_, _ = p.socket.Close(), p.memory.file.Close()
	return err
}

func (p *process) run(job clib.Job, dst []byte, parts [][]byte, patience time.Duration) (library string, err error) {
	r := request{Job: job, Decoded: len(dst)}
	for _, part := range parts {
		r.Stored += len(part)
	}
	if err := p.memory.grow(r.decodedAt() + r.Decoded); err != nil {
		return "", unavailableError{fmt.Errorf("sharing memory with a decoder: %w", err)}
	}
	stream := p.memory.bytes[:0]
	for _, part := range parts {
		stream = append(stream, part...)
	}
	r.Shared, p.patience = len(p.memory.bytes), patience
	var answer reply
	if err = p.requests.Encode(&r); err == nil {
		err = p.replies.Decode(&answer)
	}
	switch {
	case errors.Is(err, errHung):
		return "", fmt.Errorf("the %s decoder did not finish in %v", job.Format, patience)
	case err != nil:
		return "", errDied
	case answer.Missing != "":
		return "", missingError(answer.Missing)
	case answer.Refusal != "":
		return "", errors.New(answer.Refusal)
	}
	copy(dst, p.memory.bytes[r.decodedAt():])
	return answer.Library, nil
}

func (p *process) Read(into []byte) (int, error) { return p.patiently(p.socket.Read, into) }

func (p *process) Write(data []byte) (written int, err error) {
	for written < len(data) && err == nil {
		var n int
		n, err = p.patiently(p.socket.Write, data[written:])
		written += n
	}
	return written, err
}

// patiently spends patience in steps, so that a job that was suspended for an hour has lost only one.
func (p *process) patiently(move func([]byte) (int, error), data []byte) (int, error) {
	for p.patience > 0 {
		step := min(p.patience, time.Second)
		if err := p.socket.SetDeadline(time.Now().Add(step)); err != nil {
			return 0, err
		}
		n, err := move(data)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return n, err
		}
		if p.patience -= step; n > 0 {
			return n, nil
		}
	}
	return 0, errHung
}
