// Package gpu runs batches of chunks through nvCOMP in a worker process.
package gpu

import "errors"

var (
	// ErrUnavailable means that no GPU can take the work.
	ErrUnavailable = errors.New("no usable GPU")
	// ErrBadBuffer means that a Foreign buffer cannot be opened or is too small.
	ErrBadBuffer = errors.New("unusable GPU buffer")
)

// Config sets up a Client.
type Config struct {
	// Memory bounds the device memory used for batches. Zero chooses a default.
	Memory int64
}

// Status describes the GPU for `zarrfs status`.
type Status struct {
	State       string `json:"state"` // "off", "starting", "ready" or "unavailable"
	Device      string `json:"device,omitempty"`
	Reason      string `json:"reason,omitempty"` // of the latest fallback to the CPU
	WorkerPID   int    `json:"worker_pid,omitempty"`
	Restarts    int64  `json:"restarts"`
	Fallbacks   int64  `json:"fallback_batches"`
	Batches     int64  `json:"batches"`
	MemoryBytes int64  `json:"memory_bytes"`
	PinnedBytes int64  `json:"pinned_bytes"`
}

// Foreign is a range of a device allocation that another process owns.
type Foreign struct {
	Handle         [64]byte // from cuIpcGetMemHandle
	Device         [16]byte // UUID of the GPU that holds it; zeros for the mount's own
	Offset, Length int64    // within the allocation
}

// Finding is one line of `zarrfs doctor`.
type Finding struct {
	Subject string // "NVIDIA driver", "nvCOMP", "GPU"
	OK      bool
	Detail  string // what was found, or what is missing and how to get it
}

// Diagnose starts a worker and reports what it finds.
func Diagnose() []Finding { return nil }

// RunIfWorker never returns if this process was started as a GPU worker. Every
// main that uses a GPU calls it first.
func RunIfWorker() {}
