package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Go program cannot fork, so the daemon is the same binary started again. It
// is told apart by secretVariable, and reports on the socket at reportFD.
const (
	secretVariable = "ZARRFS_INTERNAL_DAEMON"
	reportFD       = 3
)

// Report is how a daemon's start went.
type Report struct {
	Warnings []string
	// Error is empty if the mount is ready. ExitCode goes with it.
	Error    string
	ExitCode int
}

// Spawn starts this program in the background and waits for its Report. The
// daemon gets secret, which must not be empty, without `ps` showing it.
func Spawn(args []string, mountPoint, secret string) (Report, error) {
	self, err := os.Executable()
	if err != nil {
		return Report{}, err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return Report{}, os.NewSyscallError("socketpair", err)
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "daemon"), os.NewFile(uintptr(pair[1]), "parent")
	defer ours.Close()

	// The daemon must not keep our caller's pipes and locks open. Before Linux 5.11
	// this fails, and only the standard three are let go.
	_ = unix.CloseRange(reportFD, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC)
	cmd := exec.Command(self, args...)
	cmd.Env = append(os.Environ(), secretVariable+"="+secret)
	cmd.ExtraFiles = []*os.File{theirs}
	// Until an automount is done, the kernel blocks every process group but the
	// automounter's, which is ours. There the daemon leaves it only in Report.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: !isAutomounted(mountPoint)}
	err = cmd.Start()
	theirs.Close()
	if err != nil {
		return Report{}, err
	}

	var report Report
	if err := json.NewDecoder(ours).Decode(&report); err != nil {
		return Report{}, errors.Join(errors.New("the daemon ended while starting; -f shows why"), cmd.Wait())
	}
	if report.Error != "" {
		_ = cmd.Wait() // the report has the exit code
	}
	return report, nil
}

// Parent is the `zarrfs mount` that waits for this daemon to start.
type Parent struct {
	Secret string
	conn   net.Conn
}

// FindParent returns nil unless Spawn started this process. It calls abandoned
// if the parent stops waiting, and at the latest after Report.
func FindParent(abandoned context.CancelFunc) (*Parent, error) {
	secret := os.Getenv(secretVariable)
	if secret == "" {
		return nil, nil
	}
	if err := os.Unsetenv(secretVariable); err != nil {
		return nil, err
	}
	file := os.NewFile(reportFD, "parent")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, fmt.Errorf("%s is for zarrfs's own use: %w", secretVariable, err)
	}
	go func() {
		_, _ = io.Copy(io.Discard, conn)
		abandoned()
	}()
	return &Parent{Secret: secret, conn: conn}, nil
}

// Report lets the parent return. It fails if the parent is gone.
func (p *Parent) Report(r Report) error {
	defer p.conn.Close()
	_, _ = unix.Setsid() // fails if Spawn has done it
	return json.NewEncoder(p.conn).Encode(r)
}
