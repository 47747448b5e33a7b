// Package addrspace says how much memory the process may still map under
// `ulimit -v` and `ulimit -d`, which batch systems set. They count addresses,
// used or not, and Go's runtime dies when it is refused some. So whatever we map
// ourselves must leave it enough.
package addrspace

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/cores"
)

const (
	// heapReserve is the 256 MiB that the heap is steered to stay within, and the
	// 64 MiB by which it grows at a time, twice over for alignment.
	heapReserve = 384 << 20
	// threadStack is glibc's own choice where `ulimit -s` is unlimited.
	threadStack = 2 << 20
	// Each blocked system call holds a thread. These figures are guesses, well above
	// the 33 threads that twelve writers came to on two cores.
	baseThreads    = 128
	threadsPerCore = 3

	// arenaVariable stops glibc from reserving 64 MiB for each thread's malloc.
	arenaVariable = "MALLOC_ARENA_MAX"
)

// Unlimited is the Room of a process that has no limit.
const Unlimited = math.MaxInt64

// limits has each limit's field in /proc/self/status.
var limits = []struct {
	resource      int
	option, field string
}{{unix.RLIMIT_AS, "-v", "VmSize:"}, {unix.RLIMIT_DATA, "-d", "VmData:"}}

func current(resource int) unix.Rlimit {
	var limit unix.Rlimit
	_ = unix.Getrlimit(resource, &limit) // fails only for an unknown resource
	return limit
}

// Room returns what may be mapped beside the runtime's future needs, which may
// be less than nothing, and the limit that says so. Call it before starting work.
func Room() (room int64, cause string) {
	room = Unlimited
	reserve := int64(heapReserve + (baseThreads+threadsPerCore*cores.Count())*threadStack)
	for _, l := range limits {
		limit := current(l.resource).Cur
		if limit >= Unlimited {
			continue
		}
		if left := int64(limit) - mapped(l.field) - reserve; left < room {
			room, cause = left, fmt.Sprintf("ulimit %s %d", l.option, limit>>10)
		}
	}
	return room, cause
}

// Data returns what `ulimit -d` counts now.
func Data() int64 { return mapped("VmData:") }

func mapped(field string) int64 {
	status, _ := os.ReadFile("/proc/self/status")
	_, after, _ := strings.Cut(string(status), field)
	var kib int64
	_, _ = fmt.Sscan(after, &kib)
	return kib << 10
}

// ShrinkThreads makes threads as cheap as Room takes them to be, if there is a
// limit. glibc reads its settings only at the start, so the program starts again.
func ShrinkThreads() error {
	stack := current(unix.RLIMIT_STACK)
	if room, _ := Room(); room == Unlimited || stack.Cur <= threadStack && os.Getenv(arenaVariable) == "1" {
		return nil
	}
	stack.Cur = min(stack.Cur, threadStack)
	self, err := os.Executable()
	if err = errors.Join(err, unix.Setrlimit(unix.RLIMIT_STACK, &stack), os.Setenv(arenaVariable, "1")); err == nil {
		err = syscall.Exec(self, os.Args, os.Environ())
	}
	return fmt.Errorf("restarting to fit under ulimit: %w", err)
}
