package mount

import (
	"context"
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/zarrfs/zarrfs/internal/mount/mock"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

func signalled() <-chan struct{} {
	interrupt := make(chan struct{})
	close(interrupt)
	return interrupt
}

// after returns a look at a caller that finds it alive three times, and then as told.
func after(then func() bool) func(uint32) bool {
	var looks atomic.Int32
	return func(uint32) bool { return looks.Add(1) > 3 && then() }
}

func TestOnlyAKillEndsARead(t *testing.T) {
	for _, killed := range []bool{false, true} {
		d := newDisk(t)
		data := d.addArray("a", "|u1", []int64{10}, []int64{10})
		r := d.mount()
		f := r.open("a.raw", os.O_RDWR)
		f.Interrupt = signalled()
		stalled, revive := context.WithCancel(t.Context())
		r.faults.SetHook(func(string, string) error { <-stalled.Done(); return nil })
		felt := storetest.Expect(t, "a signal during the read")
		r.server.isDying = after(func() bool {
			felt()
			if !killed {
				revive()
			}
			return killed
		})
		got := make([]byte, 10)
		_, err := f.ReadAt(got, 0)
		if revive(); killed {
			wantError(t, err, syscall.EINTR)
		} else {
			must(t, err)
			wantBytes(t, "a read that a signal does not stop", got, data)
		}

		f.write([]byte("abc"), 0)
		must(t, f.Sync())
		f.close()
		d.want("a", append([]byte("abc"), data[3:]...))
		wantLines(t, r.store.Stats.Errors())
	}
}

func TestAKilledWriterDoesNotWaitForItsCommit(t *testing.T) {
	defer func(grace time.Duration) { killGrace = grace }(killGrace)
	killGrace = 0
	for _, commit := range []func(*mock.File) error{(*mock.File).Flush, (*mock.File).Sync} {
		d := newDisk(t)
		data := d.addArray("a", "|u1", []int64{10}, []int64{10})
		r := d.mount()
		r.server.isDying = after(func() bool { return true })
		f := r.open("a.raw", os.O_RDWR)
		f.write([]byte("abc"), 0)
		stalled, revive := context.WithCancel(t.Context())
		r.faults.SetHook(func(string, string) error { <-stalled.Done(); return nil })
		f.Interrupt = signalled()
		wantError(t, commit(f.File), syscall.EINTR)
		d.want("a", data)
		revive()
		f.Release()
		d.want("a", append([]byte("abc"), data[3:]...))
	}
}

func TestWorkThatNeverWaitsSeesAKill(t *testing.T) {
	f := newDisk(t).mount(readOnly).server
	f.isDying = after(func() bool { return true })
	runs := 0
	errno := f.serve(signalled(), &fuse.InHeader{}, "lookup", "a", func(ctx context.Context) error {
		for runs++; ; {
			if err := ctx.Err(); err != nil {
				return err
			}
		}
	})
	if errno != fuse.EINTR || runs != 1 {
		t.Fatalf("got %v after %d runs", errno, runs)
	}
}

func TestWhichSignalsAreFatal(t *testing.T) {
	kill, term := signalSet(syscall.SIGKILL), signalSet(syscall.SIGTERM)
	for name, c := range map[string]struct {
		own, shared, blocked, ignored, caught uint64
		tracer                                int
		inner                                 string
		fatal                                 bool
	}{
		"none":                {},
		"kill":                {own: kill, fatal: true},
		"term":                {shared: term, fatal: true},
		"core":                {shared: signalSet(syscall.SIGQUIT), fatal: true},
		"real time":           {own: signalSet(64), fatal: true},
		"stop and child":      {shared: signalSet(syscall.SIGSTOP, syscall.SIGTSTP, syscall.SIGCHLD)},
		"blocked":             {shared: term, blocked: term},
		"ignored":             {shared: term, ignored: term},
		"caught":              {shared: term, caught: term},
		"traced":              {shared: term, tracer: 9},
		"traced and killed":   {own: kill, tracer: 9, fatal: true},
		"in a container":      {shared: term, inner: "\t11", fatal: true},
		"first in containers": {shared: term, inner: "\t1"},
	} {
		status := fmt.Sprintf("Name:\tcat\nTracerPid:\t%d\nNStgid:\t71%s\nSigPnd:\t%016x\nShdPnd:\t%016x\nSigBlk:\t%016x\nSigIgn:\t%016x\nSigCgt:\t%016x\n",
			c.tracer, c.inner, c.own, c.shared, c.blocked, c.ignored, c.caught)
		if hasFatalSignal(status) != c.fatal {
			t.Errorf("%s: want %v", name, c.fatal)
		}
	}
	if isDying(0) || isDying(uint32(os.Getpid())) {
		t.Error("an unseen or a live caller is taken for dying")
	}
}
