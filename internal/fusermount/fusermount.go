// Package fusermount runs the helper through which ordinary users mount and
// unmount. go-fuse can do so too, but reports a refusal only as a number, and a
// daemon has no terminal on which the helper could explain itself.
package fusermount

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"
)

// RefusalError is the helper's own reason for failing.
type RefusalError struct{ Said string }

func (e *RefusalError) Error() string { return e.Said }

// Find returns the helper's path.
func Find() (string, error) {
	for _, name := range []string{"fusermount3", "/bin/fusermount3", "fusermount", "/bin/fusermount"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("fusermount3 is missing: install the package fuse3 (`sudo apt install fuse3` or `sudo dnf install fuse3`)")
}

var escaper = strings.NewReplacer(`\`, `\\`, ",", `\,`)

// Mount returns the descriptor of a new mount's device, which the caller owns.
func Mount(dir string, options []string) (int, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, os.NewSyscallError("socketpair", err)
	}
	defer unix.Close(pair[0])
	theirs := os.NewFile(uintptr(pair[1]), "fusermount")
	escaped := make([]string, len(options))
	for i, option := range options {
		escaped[i] = escaper.Replace(option)
	}
	err = run(theirs, "-o", strings.Join(escaped, ","), "--", dir)
	theirs.Close()
	if err != nil {
		return -1, err
	}
	return receive(pair[0])
}

// receive never waits: the helper has ended.
func receive(socket int) (int, error) {
	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := unix.Recvmsg(socket, make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC|unix.MSG_DONTWAIT)
	if err != nil {
		return -1, fmt.Errorf("receiving the device from fusermount3: %w", err)
	}
	if messages, _ := unix.ParseSocketControlMessage(control[:n]); len(messages) == 1 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) == 1 {
			return fds[0], nil
		}
	}
	return -1, errors.New("fusermount3 sent no device")
}

// Unmount removes a mount, through the helper if this user may not. The flags are those of
// umount2. For any of them the helper unmounts lazily, which succeeds even if the mount is busy.
func Unmount(dir string, flags int) error {
	if err := unix.Unmount(dir, flags|unix.UMOUNT_NOFOLLOW); !errors.Is(err, unix.EPERM) {
		return os.NewSyscallError("umount", err)
	}
	if flags != 0 {
		return run(nil, "-uz", dir)
	}
	return run(nil, "-u", dir)
}

// run gives the helper a socket to answer on, unless that is nil.
func run(socket *os.File, args ...string) error {
	helper, err := Find()
	if err != nil {
		return err
	}
	cmd := exec.Command(helper, args...)
	cmd.Env = []string{"LC_ALL=C"}
	if socket != nil {
		cmd.Env, cmd.ExtraFiles = append(cmd.Env, "_FUSE_COMMFD=3"), []*os.File{socket}
	}
	said, err := cmd.CombinedOutput()
	if _, ran := errors.AsType[*exec.ExitError](err); !ran {
		return err
	}
	return &RefusalError{cmp.Or(strings.Join(strings.Fields(string(said)), " "), fmt.Sprint(helper, " gave no reason: ", err))}
}
