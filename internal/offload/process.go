package offload

import (
	"fmt"
	"os"
	"sync/atomic"

	"github.com/zarrfs/zarrfs/internal/offload/cuda"
	"github.com/zarrfs/zarrfs/internal/offload/wire"
	"github.com/zarrfs/zarrfs/internal/offload/worker"
	"github.com/zarrfs/zarrfs/internal/reexec"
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
		files[i] = os.NewFile(uintptr(reexec.FirstFile+i), "mount")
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
		// By default CUDA has eight queues, and streams that share one wait for each other.
		return reexec.Start("gpu-worker", files, variable+"=1", fmt.Sprint("CUDA_DEVICE_MAX_CONNECTIONS=", wire.Lanes))
	}
}
