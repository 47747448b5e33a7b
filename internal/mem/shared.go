package mem

import (
	"cmp"

	"golang.org/x/sys/unix"
)

// sharedMemory returns an empty, nameless file in RAM, and whether its faults take
// huge pages. A memfd's seldom do, and collapsing them afterwards costs three to
// five times as much. So whoever may mount gets a tmpfs that is attached nowhere.
func sharedMemory() (fd int, huge bool, err error) {
	if wantHuge {
		if fd, err = inHugeTmpfs(); err == nil {
			return fd, true, nil
		}
	}
	fd, err = unix.MemfdCreate("zarrfs-cache", unix.MFD_CLOEXEC)
	return fd, false, err
}

func inHugeTmpfs() (int, error) {
	config, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, err
	}
	defer unix.Close(config)
	const unlimited = "0"
	err = cmp.Or(unix.FsconfigSetString(config, "huge", "always"), unix.FsconfigSetString(config, "size", unlimited), unix.FsconfigCreate(config))
	if err != nil {
		return -1, err
	}
	root, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(root) // the file keeps the tmpfs alive
	return unix.Openat(root, ".", unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, 0o600)
}
