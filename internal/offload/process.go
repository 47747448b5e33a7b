package offload

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/zarrfs/zarrfs/internal/offload/cuda"
	"github.com/zarrfs/zarrfs/internal/offload/wire"
	"github.com/zarrfs/zarrfs/internal/offload/worker"
)

const workerVariable = "ZARRFS_GPU_WORKER"

// Process is a running worker.
type Process interface {
	PID() int
	Kill()
	// Wait returns once the worker can no longer touch the arena.
	Wait() error
}

// Launcher starts a worker with copies of the files that package wire lists.
type Launcher func(files []*os.File) (Process, error)

// RunIfWorker never returns if this process was started as a GPU worker. Every
// main that uses a GPU calls it first.
func RunIfWorker() {
	canReexec.Store(true)
	RunIfStartedBy(workerVariable, cuda.Load)
}

// canReexec says that this program, if started again, becomes a worker. Any other
// would run its own main, which might start yet another.
var canReexec atomic.Bool

// RunIfStartedBy serves as a worker, and exits, if Reexec(variable) started
// this process.
func RunIfStartedBy(variable string, load cuda.Loader) {
	if os.Getenv(variable) == "" {
		return
	}
	files := make([]*os.File, wire.Files)
	for i := range files {
		files[i] = os.NewFile(uintptr(3+i), "mount")
	}
	// Lanes may be stuck in the driver, so the end of the mount does not wait for them.
	if err := worker.Serve(files, load, func() { os.Exit(0) }); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Reexec returns the Launcher that starts this binary again, with an environment
// variable set.
func Reexec(variable string) Launcher {
	return func(files []*os.File) (Process, error) {
		// This path holds even after the binary has been upgraded.
		p := &child{cmd: exec.Command("/proc/self/exe", "gpu-worker")} //nolint:noctx // the session kills it
		p.cmd.Args[0] = "zarrfs"
		// By default CUDA has eight queues, and streams that share one wait for each other.
		p.cmd.Env = append(os.Environ(), variable+"=1", fmt.Sprint("CUDA_DEVICE_MAX_CONNECTIONS=", wire.Lanes))
		p.cmd.ExtraFiles, p.cmd.Stderr, p.cmd.WaitDelay = files, &p.stderr, time.Second
		// Ctrl-C is for the mount, which still needs the worker while it saves.
		p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		return p, p.cmd.Start()
	}
}

type child struct {
	cmd    *exec.Cmd
	stderr head
}

func (p *child) PID() int { return p.cmd.Process.Pid }

func (p *child) Kill() { _ = p.cmd.Process.Kill() }

func (p *child) Wait() error {
	err := p.cmd.Wait()
	if line, _, _ := strings.Cut(string(p.stderr), "\n"); err != nil && line != "" {
		return fmt.Errorf("%w: %s", err, line)
	}
	return err
}

// head keeps the start of what is written to it, where a crash names its cause.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	const limit = 512
	*h = append(*h, p[:min(len(p), limit-len(*h))]...)
	return len(p), nil
}
