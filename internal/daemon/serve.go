// Package daemon is a mount's life: it starts in the background, answers
// `zarrfs status` and `zarrfs unmount`, logs, and ends without losing data.
//
// Invariants: nothing here reads a file inside a mount, so every command works
// when the store hangs or the daemon is dead. Unsaved data is committed before
// and after the kernel lets go, and whatever remains is reported. The one lock,
// Daemon.unmounting, is never held while waiting for the store.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"time"
)

// Limits on the end of a mount.
const (
	// closeGrace is how long programs may go on using a detached mount.
	closeGrace = 3 * time.Second
	// forcedDrain is how long a forced unmount waits for the store.
	forcedDrain = 10 * time.Second
	// lastRetries is how often, a second apart, a failed commit is tried again
	// when the mount is gone and nobody can be asked what to do.
	lastRetries = 5
	// signalBurst is how long further signals count as the first.
	signalBurst = time.Second
)

// Mounted is the file system that a Daemon looks after.
type Mounted interface {
	// Wait returns when the kernel has let go and no request is in progress.
	Wait()
	// Drain commits everything that can be committed.
	Drain(ctx context.Context)
	// Retryable reports whether a later Drain might save more.
	Retryable() bool
	// Status never waits for the store.
	Status() Status
	// Unsaved is that part of Status, and can be asked after Close too.
	Unsaved() []string
	// Close ends the file system. Requests may still arrive unless idle is true.
	Close(ctx context.Context, idle bool) error
}

// Daemon serves one mount.
type Daemon struct {
	fs       Mounted
	log      *slog.Logger
	mount    Mount
	listener *net.UnixListener

	released chan struct{} // closed when fs.Wait has returned
	detached chan struct{} // closed when this daemon has left the mount table
	ended    chan struct{} // closed when outcome is set
	outcome  reply
	replies  sync.WaitGroup // control connections

	// patience ends when the user will wait for the store no longer.
	patience context.Context
	giveUp   context.CancelFunc
	forced   atomic.Bool // the user accepts losing what cannot be saved at once

	unmounting sync.Mutex
}

// New opens the control socket of a file system that was just mounted on dir.
// If it fails, it has detached the mount.
func New(dir string, fs Mounted, log *slog.Logger) (*Daemon, error) {
	m, err := Find(dir)
	if errors.Is(err, ErrNotMounted) {
		return nil, err // whatever is there now is not ours to detach
	}
	var listener *net.UnixListener
	if err == nil {
		listener, err = listen(m.device)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("opening the control socket: %w", err), unmount(dir, lazily))
	}
	d := &Daemon{
		fs: fs, log: log, mount: m, listener: listener,
		released: make(chan struct{}), detached: make(chan struct{}), ended: make(chan struct{}),
	}
	d.patience, d.giveUp = context.WithCancel(context.Background())
	return d, nil
}

// Serve returns when the mount has ended: by request, by a signal, or because
// another program unmounted it. The error is an *UnsavedError if data was lost.
func (d *Daemon) Serve(signals <-chan os.Signal) error {
	defer d.giveUp()
	go func() {
		d.fs.Wait()
		close(d.released)
	}()
	d.replies.Go(d.accept)
	go d.obey(signals)

	select {
	case <-d.released:
	case <-d.detached:
	}
	d.outcome = d.finish()
	close(d.ended)
	d.listener.Close()
	d.replies.Wait()
	return d.outcome.err()
}

// obey ends the mount at a signal, even if it is busy. Only a person who presses
// Ctrl-C again stops the wait for the store: programs send signals in bursts.
func (d *Daemon) obey(signals <-chan os.Signal) {
	var first time.Time
	for {
		select {
		case s := <-signals:
			d.log.Info("received a signal", "signal", s.String())
			switch err := d.detach(true); {
			case err != nil:
				d.log.Error("cannot unmount", "error", err)
			case first.IsZero():
				first = time.Now()
			case s == os.Interrupt && time.Since(first) > signalBurst:
				d.giveUp()
			}
		case <-d.ended:
			return
		}
	}
}

// stop carries out `zarrfs unmount`. Unless it is forced, it leaves the mount as
// it is rather than drop data that could be saved, or disturb a program.
func (d *Daemon) stop(force bool) reply {
	if !force {
		d.drain()
		if d.fs.Retryable() {
			return reply{Unsaved: d.fs.Status().Unsaved, StillMounted: true}
		}
	}
	if err := d.detach(force); err != nil {
		return reply{Busy: errors.Is(err, ErrBusy), Error: err.Error()}
	}
	if force {
		d.forced.Store(true)
		time.AfterFunc(forcedDrain, d.giveUp)
	}
	<-d.ended
	return d.outcome
}

// detach removes the file system from the mount table, wherever it is now.
func (d *Daemon) detach(evenIfBusy bool) error {
	d.unmounting.Lock()
	defer d.unmounting.Unlock()
	// The device number may belong to another mount by now.
	if isClosed(d.released) || isClosed(d.detached) {
		return nil
	}
	err := d.mount.removeEverywhere(readTable, func(dir string) error {
		err := unmount(dir, ifIdle)
		if evenIfBusy && errors.Is(err, ErrBusy) {
			d.log.Warn("detaching a busy mount")
			writeMappedPages(dir)
			return unmount(dir, lazily)
		}
		return err
	})
	if err == nil {
		close(d.detached)
	}
	return err
}

// writeMappedPages has the kernel send what programs changed in mapped files.
// Another process asks, because one that is killed while it waits for its own
// file system never ends.
func writeMappedPages(dir string) {
	ctx, cancel := context.WithTimeout(context.Background(), closeGrace)
	defer cancel()
	await(ctx, func() { _ = exec.CommandContext(ctx, "sync", "-f", dir).Run() })
}

// finish saves what it can once the mount is gone, and closes the file system.
func (d *Daemon) finish() reply {
	select {
	case <-d.released:
	case <-time.After(closeGrace):
	case <-d.patience.Done():
	}
	d.drain()
	for range lastRetries {
		if d.forced.Load() || d.patience.Err() != nil || !d.fs.Retryable() {
			break
		}
		time.Sleep(time.Second)
		d.drain()
	}

	status := d.fs.Status()
	err := d.close()
	outcome := reply{Ended: true, Unsaved: d.fs.Unsaved(), Warnings: status.Warnings}
	switch {
	case err == nil:
	case status.Writable: // a zip file is written last of all
		outcome.Unsaved = append(outcome.Unsaved, "closing the store: "+err.Error())
	default:
		d.log.Error("closing the store", "error", err)
		outcome.Error = err.Error()
	}
	for _, line := range outcome.Unsaved {
		d.log.Error("not saved", "what", line)
	}
	d.log.Info("unmounted")
	return outcome
}

func (d *Daemon) drain() {
	await(d.patience, func() { d.fs.Drain(d.patience) })
}

// close gives cleaning up a moment even when patience has run out.
func (d *Daemon) close() error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer context.AfterFunc(d.patience, func() { time.AfterFunc(closeGrace, cancel) })()
	var err error
	if !await(ctx, func() { err = d.fs.Close(ctx, isClosed(d.released)) }) {
		return errors.New("gave up waiting for the store")
	}
	return err
}

// await reports whether work ended before ctx did. Work that did not is left to
// the end of the process.
func await(ctx context.Context, work func()) bool {
	done := make(chan struct{})
	go func() {
		work()
		close(done)
	}()
	select {
	case <-done:
		return true
	case <-ctx.Done():
		return false
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
