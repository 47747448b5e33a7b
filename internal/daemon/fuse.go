package daemon

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/fusermount"
)

const fuseDevice = "/dev/fuse"

// CheckFUSE says how this user can mount, or what is missing and how to get it.
func CheckFUSE() (how string, err error) {
	device, err := os.OpenFile(fuseDevice, os.O_RDWR, 0)
	switch {
	case errors.Is(err, os.ErrNotExist), errors.Is(err, unix.ENODEV):
		return "", fmt.Errorf("%s is missing: run `sudo modprobe fuse`, or start the container with `--device /dev/fuse`", fuseDevice)
	case errors.Is(err, unix.EACCES):
		return "", fmt.Errorf("you may not open %s: run `sudo chmod 666 %[1]s`, which is its usual mode", fuseDevice)
	case err != nil:
		return "", fmt.Errorf("%w: a container needs `--device /dev/fuse`", err)
	}
	device.Close()
	if mayMount() {
		return "can mount directly", nil
	}
	if os.Geteuid() == 0 {
		return "", errors.New("root lacks CAP_SYS_ADMIN here: start the container with `--cap-add SYS_ADMIN`")
	}
	helper, err := fusermount.Find()
	if err != nil {
		return "", err
	}
	return "can mount through " + helper, nil
}

// ExplainMountFailure adds what CheckFUSE finds missing to the error of a mount.
// It replaces the kernel's, which is only a number, but never fusermount3's words.
func ExplainMountFailure(err error) error {
	_, missing := CheckFUSE()
	switch _, refused := errors.AsType[*fusermount.RefusalError](err); {
	case missing == nil:
		return err
	case refused:
		return fmt.Errorf("%w; %w", err, missing)
	}
	return missing
}

func mayMount() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[0].Effective&(1<<unix.CAP_SYS_ADMIN) != 0
}
