package mount

import (
	"context"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// killPoll is how often an interrupted request looks at its caller. The kernel
// interrupts a request only once, and a fatal signal may follow a harmless one.
const killPoll = 20 * time.Millisecond

// untilKilled is a request's context, but ends only if the caller is being killed.
// A disk never answers EINTR, and programs take it for the end of the file or
// ignore it. Yet a caller cannot die before its request is answered.
//
// Where the caller cannot be seen, the store's own time limits end the request.
// The kernel's read-ahead has no caller to hold up, and is never interrupted.
//
// A request that neither waits nor is interrupted costs no goroutine.
type untilKilled struct {
	context.Context // ends at any signal
	thread          uint32
	isDying         func(thread uint32) bool

	watch        sync.Once
	killed, over chan struct{}
}

// Done implements context.Context.
func (c *untilKilled) Done() <-chan struct{} {
	c.watch.Do(func() {
		c.killed, c.over = make(chan struct{}), make(chan struct{})
		go c.await(c.Context.Done(), c.thread)
	})
	return c.killed
}

// Err implements context.Context.
func (c *untilKilled) Err() error {
	if c.Context.Err() == nil {
		return nil
	}
	select {
	case <-c.Done():
		return context.Canceled
	default:
		return nil
	}
}

func (c *untilKilled) await(interrupted <-chan struct{}, thread uint32) {
	select {
	case <-interrupted:
	case <-c.over:
		return
	}
	for !c.isDying(thread) {
		select {
		case <-time.After(killPoll):
		case <-c.over:
			return
		}
	}
	close(c.killed)
}

// end follows the request.
func (c *untilKilled) end() {
	if c.watch.Do(func() {}); c.over != nil {
		close(c.over)
	}
}

// killGrace is how long a dying caller still waits for its commit, so that a script which
// kills a writer usually finds the data stored. Tests change it.
var killGrace = 2 * time.Second

// outlastKill runs work that must reach its end, but does not keep a killed caller
// waiting for that. The work must not use the request's memory.
func (s *server) outlastKill(cancel <-chan struct{}, thread uint32, running *sync.WaitGroup, work func() fuse.Status) fuse.Status {
	done := make(chan fuse.Status, 1)
	running.Go(func() { done <- work() })
	caller := &untilKilled{Context: &fuse.Context{Cancel: cancel}, thread: thread, isDying: s.isDying}
	defer caller.end()
	select {
	case status := <-done:
		return status
	case <-caller.Done():
	}
	select {
	case status := <-done:
		return status
	case <-time.After(killGrace):
		return fuse.EINTR
	}
}

func signalSet(signals ...syscall.Signal) (set uint64) {
	for _, s := range signals {
		set |= 1 << (s - 1)
	}
	return set
}

// survivable signals leave a process alive by default.
var survivable = signalSet(syscall.SIGCHLD, syscall.SIGCONT, syscall.SIGURG, syscall.SIGWINCH,
	syscall.SIGSTOP, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU)

// isDying reports whether a thread will certainly end before it runs its program again.
func isDying(thread uint32) bool {
	// In a /proc of another PID namespace, the number would be somebody else's.
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return false
	}
	status, _ := os.ReadFile("/proc/" + strconv.FormatUint(uint64(thread), 10) + "/status")
	return hasFatalSignal(string(status))
}

// hasFatalSignal reads a thread's status file. The kernel turns most fatal signals
// into SIGKILL at once, but not one that dumps core, nor one that finds every
// thread with a signal pending already.
func hasFatalSignal(status string) bool {
	fields := map[string]string{}
	for line := range strings.Lines(status) {
		name, value, _ := strings.Cut(line, ":")
		fields[name] = strings.TrimSpace(value)
	}
	set := func(name string) uint64 {
		bits, _ := strconv.ParseUint(fields[name], 16, 64)
		return bits
	}
	pending := set("SigPnd") | set("ShdPnd")
	// A debugger may withhold any other signal, and a namespace's first process drops them.
	if fields["TracerPid"] != "0" || strings.HasSuffix("\t"+fields["NStgid"], "\t1") {
		return pending&signalSet(syscall.SIGKILL) != 0
	}
	return pending&^(set("SigBlk")|set("SigIgn")|set("SigCgt")|survivable) != 0
}
