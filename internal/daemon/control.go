package daemon

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// The control socket is named @zarrfs/DEVICE/START. It is abstract, so it needs
// no directory that both sides agree on, and vanishes with its daemon. DEVICE
// comes from the mount table. START tells a daemon from its predecessor, which
// may still be saving when the kernel reuses the number, and keeps other users
// from taking the name first. Each side checks who the other is.
//
// A connection carries one JSON request and one JSON reply.

const (
	maxRequestSize = 4 << 10
	maxConnections = 64
	// controlTimeout bounds each message, but not the wait for write-back.
	controlTimeout = 10 * time.Second
)

type request struct {
	Unmount bool `json:"unmount,omitempty"` // otherwise, status
	Force   bool `json:"force,omitempty"`
}

type reply struct {
	Status       *Status  `json:"status,omitempty"`
	Unsaved      []string `json:"unsaved,omitempty"`
	Warnings     []string `json:"warnings,omitempty"`
	StillMounted bool     `json:"still_mounted,omitempty"`
	Ended        bool     `json:"ended,omitempty"` // the daemon is about to exit
	Busy         bool     `json:"busy,omitempty"`
	Error        string   `json:"error,omitempty"`
}

// UnsavedError lists what an unmount lost, or would lose.
type UnsavedError struct {
	What []string
	// StillMounted means that nothing is lost yet: the unmount was refused.
	StillMounted bool
}

func (e *UnsavedError) Error() string {
	if e.StillMounted {
		return "some data is not saved yet, so the mount stays"
	}
	return "some data was not saved"
}

func (r reply) err() error {
	switch {
	case len(r.Unsaved) > 0 || r.StillMounted:
		return &UnsavedError{What: r.Unsaved, StillMounted: r.StillMounted}
	case r.Busy:
		return ErrBusy
	case r.Error != "":
		return errors.New(r.Error)
	}
	return nil
}

func socketPrefix(device string) string { return "@zarrfs/" + device + "/" }

func listen(device string) (*net.UnixListener, error) {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &now); err != nil {
		return nil, err
	}
	name := fmt.Sprintf("%s%020d", socketPrefix(device), now.Nano())
	return net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: name})
}

// socketsOf returns the names that claim a device, newest first.
func socketsOf(device string) ([]string, error) {
	table, err := os.ReadFile("/proc/net/unix")
	if err != nil {
		return nil, err
	}
	names := slices.DeleteFunc(strings.Fields(string(table)), func(field string) bool {
		return !strings.HasPrefix(field, socketPrefix(device))
	})
	slices.Sort(names)
	slices.Reverse(names)
	return slices.Compact(names), nil
}

// trustedPeer returns the process at the other end, if it is root's or owner's.
func trustedPeer(conn *net.UnixConn, owner int) (pid int, ok bool) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, false
	}
	var peer *unix.Ucred
	failed := raw.Control(func(fd uintptr) {
		peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	})
	if failed != nil || err != nil {
		return 0, false
	}
	return int(peer.Pid), peer.Uid == 0 || int(peer.Uid) == owner
}

// accept answers connections until the listener is closed.
func (d *Daemon) accept() {
	slots := make(chan struct{}, maxConnections)
	for {
		conn, err := d.listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // out of descriptors, which may pass
			d.log.Warn("control socket", "error", err)
			time.Sleep(time.Second)
			continue
		}
		if _, ok := trustedPeer(conn, os.Geteuid()); !ok {
			conn.Close()
			continue
		}
		slots <- struct{}{}
		d.replies.Go(func() {
			defer func() { <-slots }()
			defer conn.Close()
			if err := d.answer(conn); err != nil {
				d.log.Debug("control socket", "error", err)
			}
		})
	}
}

func (d *Daemon) answer(conn net.Conn) error {
	var req request
	if err := conn.SetReadDeadline(time.Now().Add(controlTimeout)); err != nil {
		return err
	}
	if err := json.NewDecoder(io.LimitReader(conn, maxRequestSize)).Decode(&req); err != nil {
		return err
	}
	var r reply
	if req.Unmount {
		r = d.stop(req.Force)
	} else {
		status := d.fs.Status()
		r.Status = &status
	}
	if err := conn.SetWriteDeadline(time.Now().Add(controlTimeout)); err != nil {
		return err
	}
	return json.NewEncoder(conn).Encode(r)
}
