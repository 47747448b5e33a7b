// Package worker is the process that talks to CUDA. It serves the protocol of
// package wire.
//
// nvCOMP never sees a stream that has not passed its screen, in package kernels. Nothing
// leaves the worker's own device memory until the whole batch has passed its
// checks, and any anomaly fails the whole batch: a stream that nvCOMP misread may
// have damaged its neighbours.
package worker

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/mem"
	"github.com/zarrfs/zarrfs/internal/offload/cuda"
	"github.com/zarrfs/zarrfs/internal/offload/kernels"
	"github.com/zarrfs/zarrfs/internal/offload/wire"
)

// By default batches take a twelfth of the GPU and no more than this, which
// leaves the rest to a training job.
const maxDefaultMemory = 6 << 30

// fullBatches fit in the budget. There are more lanes, because a burst begins with
// small batches.
const fullBatches = 12

// refusal is a failure that leaves CUDA sound. Any other ends the worker.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

func refuse(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

type worker struct {
	driver     cuda.Driver
	compressor cuda.Compressor
	host       *host
	memory     *memory
	targets    targets
}

// Serve runs until the mount hangs up. It then calls hungUp, and returns once
// the lanes have ended.
func Serve(files []*os.File, load cuda.Loader, hungUp func()) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	control := wire.NewConn(files[1])
	var setup wire.Setup
	if err := control.Decode(&setup); err != nil {
		return err
	}
	driver, compressor, findings := load()
	hello := wire.Hello{Findings: findings}
	if err := control.Encode(hello); err != nil || failed(hello) {
		return linger(control, err)
	}
	arena, err := mem.Map(int(files[0].Fd()), setup.ArenaSize, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	defer mem.Unmap(arena) //nolint:errcheck // the worker is ending

	w := &worker{driver: driver, compressor: compressor, host: newHost(driver, arena)}
	hello = w.open(setup)
	if err := control.Encode(hello); err != nil || failed(hello) {
		return linger(control, err)
	}
	var lanes sync.WaitGroup
	for _, file := range files[2:] {
		lanes.Go(func() { w.serveLane(wire.NewConn(file)) })
	}
	w.serve(control, w.command)
	hungUp()
	lanes.Wait()
	return nil
}

func failed(h wire.Hello) bool {
	return slices.ContainsFunc(h.Findings, func(f wire.Finding) bool { return !f.OK })
}

// linger waits for the mount to hang up. An exit could overtake the message that
// explains it.
func linger(control wire.Conn, err error) error {
	_ = control.Decode(new(wire.Request))
	return err
}

func (w *worker) open(setup wire.Setup) wire.Hello {
	if setup.Yield && w.driver.Exclusive(setup.Device) {
		const detail = "it is in exclusive-process mode, so using it would shut other programs out; to use it anyway, give --device gpu"
		return wire.Hello{Findings: []wire.Finding{{Subject: "GPU", Detail: detail}}}
	}
	device, err := w.driver.Open(setup.Device, kernels.PTX)
	if err == nil {
		err = w.selfTest()
	}
	if err != nil {
		detail := fmt.Sprintf("%v; check that `nvidia-smi` lists a GPU with free memory, that CUDA_VISIBLE_DEVICES "+
			"does not hide it, and that nvCOMP was built for it: a V100 needs the build for CUDA 12", err)
		return wire.Hello{Findings: []wire.Finding{{Subject: "GPU", Detail: detail}}}
	}
	if setup.Memory == 0 {
		setup.Memory = min(device.Memory/12, maxDefaultMemory)
	}
	w.memory = newMemory(w.driver, setup.Memory)
	limits, formats := w.compressor.Limits(), "LZ4 and deflate"
	if limits[chain.Zstd].Decode > 0 {
		formats = "zstd, " + formats
	}
	detail := fmt.Sprintf("%s, %s; decodes %s", device.Name, humanize.IBytes(uint64(device.Memory)), formats)
	return wire.Hello{
		Findings: []wire.Finding{{Subject: "GPU", OK: true, Detail: detail}},
		Name:     device.Name, Devices: device.UUIDs, BatchBytes: setup.Memory / fullBatches, Limits: limits,
	}
}

func (w *worker) serveLane(conn wire.Conn) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	l, err := w.newLane(w.host, w.memory)
	w.serve(conn, func(r wire.Request) ([][]int64, error) {
		if err != nil {
			return nil, err
		}
		return l.serve(r.Op, r.Jobs)
	})
}

func (w *worker) serve(conn wire.Conn, handle func(wire.Request) ([][]int64, error)) {
	for {
		var request wire.Request
		if conn.Decode(&request) != nil {
			return
		}
		sizes, err := handle(request)
		reply := wire.Reply{Sizes: sizes, MemoryBytes: w.memory.allocated.Load(), PinnedBytes: w.host.pinned.Load()}
		if err != nil {
			reply.Err, reply.Fatal = err.Error(), !errors.As(err, new(refusal))
		}
		if conn.Encode(reply) != nil {
			return
		}
	}
}

func (w *worker) command(r wire.Request) ([][]int64, error) {
	if r.Op == wire.Attach {
		return nil, w.targets.attach(w.driver, r)
	}
	return nil, w.targets.detach(w.driver, r.Target)
}
