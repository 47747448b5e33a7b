package diskfile

import (
	"errors"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// abandonedAfter this long without a write, a lock file that has no byte-range
	// lock is taken for dead where the kernel cannot tell. It is ten times the age
	// at which TensorStore suspects as much.
	abandonedAfter = 10 * time.Minute
	// backdating makes our own lock files that old by any machine's clock.
	backdating = 24 * time.Hour
	// openingTime covers the moment between a file's creation and its being open.
	openingTime = time.Second
)

// clearLock removes a lock file whose holder is dead, and otherwise returns
// errBusy. The lack of a byte-range lock does not prove it dead: TensorStore's
// "lockfile" mode takes none.
func clearLock(name string) error {
	const flags = unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_NOCTTY
	found, err := sys.open(name, os.O_RDONLY|flags, 0)
	if err != nil {
		return busyIfPassing(err)
	}
	defer func() { _ = found.Close() }()
	if err := checkAbandoned(found); err != nil {
		return busyIfPassing(err)
	}
	// NFS grants a write lock only on a file that is open for writing, which
	// another user's may not be. In front of a bucket, opening one so may store it again.
	file, kind := found, int16(unix.F_RDLCK)
	if !habitsOfFile(found).byName {
		if writable, err := sys.open(name, os.O_WRONLY|flags, 0); err == nil {
			defer func() { _ = writable.Close() }()
			file, kind = writable, unix.F_WRLCK
		} else if !errors.Is(err, fs.ErrPermission) {
			return busyIfPassing(err)
		}
	}
	if err := claim(file, kind); err != nil {
		return busyIfPassing(err)
	}
	if err := checkNamed(found); err != nil { // the two may be different files
		return busyIfPassing(err)
	}
	return os.Remove(name)
}

// busyIfPassing recognises the errors that a live holder's doings can cause.
func busyIfPassing(err error) error {
	for _, passing := range []error{fs.ErrNotExist, fs.ErrPermission, unix.ESTALE, unix.EWOULDBLOCK} {
		if errors.Is(err, passing) {
			return errBusy
		}
	}
	return err
}

// checkAbandoned returns errBusy if a lock file may be held by its mere existence.
func checkAbandoned(file *os.File) error {
	st, err := statusOf(int(file.Fd()))
	if err != nil {
		return err
	}
	idle := time.Since(time.Unix(0, st.mtime))
	if sys.habits(st.device).privateLocks {
		// A backdated file may be held by a lock that we cannot see.
		idle = min(idle, time.Since(time.Unix(0, st.ctime)))
	}
	if idle < openingTime {
		return errBusy
	}
	if open, known := isOpenForWriting(file); open || !known && idle < abandonedAfter {
		return errBusy
	}
	return nil
}

// isOpenForWriting asks for a read lease, which the kernel refuses while any
// process has the file open for writing. Only the file's owner may ask.
func isOpenForWriting(file *os.File) (open, known bool) {
	if !sys.isLocal(int(file.Fd())) {
		return false, false
	}
	_, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	if err == nil {
		_, _ = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_UNLCK) // closing ends it too
	}
	open = errors.Is(err, unix.EAGAIN)
	return open, open || err == nil
}
