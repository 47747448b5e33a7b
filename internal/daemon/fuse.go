package daemon

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"

	"golang.org/x/sys/unix"
)

const (
	fuseDevice = "/dev/fuse"
	fuseConfig = "/etc/fuse.conf"
)

var allowsOthers = regexp.MustCompile(`(?m)^\s*user_allow_other\s*$`)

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
	helper, err := findFusermount()
	if err != nil {
		return "", err
	}
	return "can mount through " + helper, nil
}

// ExplainMountFailure returns the likely cause of a failed mount, which the
// kernel and fusermount3 report only as a number, or else err.
func ExplainMountFailure(err error, dir string, allowOther bool) error {
	if _, missing := CheckFUSE(); missing != nil {
		return missing
	}
	if mayMount() {
		return err
	}
	if unix.Access(dir, unix.W_OK) != nil {
		return fmt.Errorf("you need permission to write to the mount point %s", dir)
	}
	if config, _ := os.ReadFile(fuseConfig); allowOther && !allowsOthers.Match(config) {
		return fmt.Errorf("--allow-other needs the line user_allow_other in %s", fuseConfig)
	}
	return err
}

func mayMount() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[0].Effective&(1<<unix.CAP_SYS_ADMIN) != 0
}

// findFusermount looks where go-fuse does.
func findFusermount() (string, error) {
	for _, name := range []string{"fusermount3", "/bin/fusermount3", "fusermount", "/bin/fusermount"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("fusermount3 is missing: install the package fuse3 (`sudo apt install fuse3` or `sudo dnf install fuse3`)")
}
