// Package wire is the protocol between a mount and its GPU worker. Both ends are
// the same binary, so it needs no version. Chunks never pass through it: jobs
// name ranges of the arena that both have mapped.
//
// The worker inherits the arena, a control socket, and a socket for each lane.
// On the control socket it reads a Setup, answers with one Hello once it has
// found its libraries and another once the GPU works, and then serves Attach
// and Detach. Each lane serves one batch at a time on its own CUDA stream.
package wire

import (
	"encoding/gob"
	"io"
	"slices"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/grid"
)

const (
	// Lanes is how many batches run at once, so that the uploads, kernels and
	// downloads of different batches overlap. A batch takes about 10 ms whatever
	// its size, so the benchmark's deliveries gain a quarter over four lanes, and
	// another 4% over twelve.
	Lanes = 24
	// Files is how many descriptors a worker inherits.
	Files = 2 + Lanes
	// Segment is the unit in which the arena is pinned.
	Segment = 16 << 20
)

// Setup starts a worker.
type Setup struct {
	ArenaSize int64
	Device    int   // CUDA's ordinal
	Memory    int64 // budget for all lanes; zero for the default
	Yield     bool  // leave alone a GPU that admits only one process
}

// Finding is one thing that the GPU path needs.
type Finding struct {
	Subject string // "NVIDIA driver", "nvCOMP", "GPU"
	OK      bool
	Detail  string // what was found, or what is missing and how to get it
}

// Hello reports a step of a worker's start. The worker ends if a Finding is not OK.
type Hello struct {
	Findings   []Finding
	Name       string
	Devices    [][16]byte // UUIDs, by ordinal
	BatchBytes int64      // of device memory that one batch should keep to
	Limits     Limits
}

// Limits has the longest stream, compressed or not, that nvCOMP may be given in each
// format. Zero rules a format out.
type Limits [chain.Deflate + 1]struct{ Decode, Compress int64 }

// Allow reports whether all of a plan's streams are within the limits.
func (l *Limits) Allow(op Op, plan chain.Plan) bool {
	return !slices.ContainsFunc(plan.Streams, func(s chain.Stream) bool {
		longest := l[s.Format].Decode
		if op == Compress {
			longest = l[s.Format].Compress
		}
		return s.Format != chain.Stored && (longest == 0 || max(s.SrcLen, s.DstLen) > longest)
	})
}

// Op is what a Request asks for.
type Op uint8

// The operations.
const (
	// Decode replaces each job's input with its decoded chunk or, if the job
	// has a Target, copies its Places there.
	Decode Op = iota
	// Compress replaces each job's input with its Plan's streams, compressed and
	// packed.
	Compress
	// Download copies each job's Length bytes from At in its Target.
	Download
	// Attach opens a range of another process's allocation as a Target.
	Attach
	// Detach closes it.
	Detach
)

// Job is one chunk. Its input is Length bytes at Offset in the arena, where Room
// bytes are the worker's to write.
type Job struct {
	Offset, Length, Room int64
	Plan                 chain.Plan
	Target               uint64
	Places               []grid.Piece
	At                   int64
}

// Request is a batch, or a change of targets.
type Request struct {
	Op   Op
	Jobs []Job

	Target         uint64
	Handle         [64]byte
	Offset, Length int64
}

// Reply answers a Request. An error applies to all of its jobs.
type Reply struct {
	Err   string
	Fatal bool      // CUDA cannot be trusted in this process any more
	Sizes [][]int64 // of each job's compressed streams; empty where they did not fit

	MemoryBytes, PinnedBytes int64
}

// Conn carries messages in both directions. It is not safe for concurrent use.
type Conn struct {
	*gob.Encoder
	*gob.Decoder
}

// NewConn wraps a socket.
func NewConn(socket io.ReadWriter) Conn {
	return Conn{gob.NewEncoder(socket), gob.NewDecoder(socket)}
}
