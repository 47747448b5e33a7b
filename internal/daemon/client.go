package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

var (
	// ErrDead means that the mount's daemon has ended without unmounting.
	ErrDead = errors.New("the mount is dead: its daemon has ended")
	// ErrUnreachable means that the daemon may be alive but does not answer.
	ErrUnreachable = errors.New("the mount's daemon does not answer")
)

// probeTimeout is how long a live daemon may take to answer the kernel before
// we conclude that it is at least not dead.
const probeTimeout = 2 * time.Second

// Status asks the mount's daemon how it is.
func (m Mount) Status() (Status, error) {
	conn, _, err := m.dial()
	if err != nil {
		return Status{}, err
	}
	defer conn.Close()
	r, err := m.ask(conn, request{}, controlTimeout)
	if err != nil {
		return Status{}, err
	}
	if r.Status == nil {
		return Status{}, ErrUnreachable
	}
	return *r.Status, nil
}

// Unmount waits for write-back and for the daemon to end. It returns what may
// surprise the user, and ErrBusy or an *UnsavedError among other errors. With
// force, the mount goes even if it is busy or data is lost.
func (m Mount) Unmount(force bool) (warnings []string, err error) {
	warnings, err = m.askToUnmount(force)
	if errors.Is(err, ErrDead) || force && errors.Is(err, ErrUnreachable) {
		return []string{err.Error() + "; writes that were not closed or synced may be lost"}, m.remove()
	}
	return warnings, err
}

// remove takes the mount out of the table without its daemon's help, and frees
// whatever waits for that daemon.
func (m Mount) remove() error {
	switch err := m.confirm(); {
	case errors.Is(err, ErrNotMounted):
		return nil // someone else has, and its device number may be another mount's
	case err != nil:
		return err
	}
	m.abort()
	return m.removeEverywhere(readTable, func(dir string) error { return unmount(dir, abruptly) })
}

func (m Mount) askToUnmount(force bool) ([]string, error) {
	conn, pid, err := m.dial()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	// This fails on old kernels and across PID namespaces. The reply, which is the
	// daemon's last act, must then do.
	process, err := unix.PidfdOpen(pid, 0)
	if err == nil {
		defer unix.Close(process)
	}
	var timeout time.Duration
	if force {
		timeout = forcedDrain + controlTimeout
	}
	r, failed := m.ask(conn, request{Unmount: true, Force: force}, timeout)
	if failed != nil {
		return nil, failed
	}
	if err == nil && r.Ended {
		awaitExit(process)
	}
	return r.Warnings, r.err()
}

func awaitExit(pidfd int) {
	for {
		_, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, int(controlTimeout.Milliseconds()))
		if !errors.Is(err, unix.EINTR) {
			return
		}
	}
}

func (m Mount) dial() (conn *net.UnixConn, pid int, err error) {
	if me := os.Geteuid(); me != 0 && me != m.owner {
		return nil, 0, fmt.Errorf("%w: the mount belongs to user %d", os.ErrPermission, m.owner)
	}
	// A mount appears a moment before its socket, and dies a moment after it.
	for deadline := time.Now().Add(probeTimeout); time.Now().Before(deadline); time.Sleep(retryPause) {
		if conn, pid, err = m.connect(); err != nil {
			return nil, 0, err
		}
		// Once the mount is gone, its device number leads to another's daemon.
		if err := m.confirm(); err != nil {
			if conn != nil {
				conn.Close()
			}
			return nil, 0, err
		}
		if conn != nil {
			return conn, pid, nil
		}
		if m.isDead() {
			return nil, 0, ErrDead
		}
	}
	return nil, 0, fmt.Errorf("%w: it has ended, or is in another network namespace", ErrUnreachable)
}

// connect returns no connection if no socket that we trust claims the mount.
func (m Mount) connect() (conn *net.UnixConn, pid int, err error) {
	names, err := socketsOf(m.device)
	for _, name := range names {
		conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: name})
		if err != nil {
			continue
		}
		if pid, ok := trustedPeer(conn, m.owner); ok {
			return conn, pid, nil
		}
		conn.Close()
	}
	return nil, 0, err
}

// ask waits without limit if timeout is zero.
func (m Mount) ask(conn net.Conn, req request, timeout time.Duration) (r reply, err error) {
	if timeout > 0 {
		err = conn.SetDeadline(time.Now().Add(timeout))
	}
	if err == nil {
		err = json.NewEncoder(conn).Encode(req)
	}
	if err == nil {
		err = json.NewDecoder(conn).Decode(&r)
	}
	switch {
	case err == nil:
		return r, nil
	case m.isDead():
		return reply{}, ErrDead
	}
	return reply{}, fmt.Errorf("%w: %w", ErrUnreachable, err)
}

// isDead asks the kernel, with a request that it never caches.
func (m Mount) isDead() bool {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	var err error
	return await(ctx, func() { err = unix.Statfs(m.Dir, new(unix.Statfs_t)) }) &&
		(errors.Is(err, unix.ENOTCONN) || errors.Is(err, unix.ECONNABORTED))
}
