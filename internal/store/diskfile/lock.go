package diskfile

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// LockSuffix turns a file's name into that of its lock file.
	LockSuffix = ".__lock"
	// LockTimeout bounds the wait for a writer that is alive but stuck.
	LockTimeout = 2 * time.Minute

	firstPause = 100 * time.Microsecond
	lastPause  = 20 * time.Millisecond
)

// errBusy means that another writer got there first.
var errBusy = errors.New("locked by another writer")

// Lock is the exclusive right to replace or remove one file. It is not safe for
// concurrent use.
type Lock struct {
	target  string
	file    *os.File
	renamed bool
}

// Acquire locks the file at path, which need not exist. The caller must Release
// the lock.
//
// The protocol is the one that TensorStore's file driver follows, so the two can
// write one array together. Its rule: only a process that holds a byte-range
// lock on the file now named path+LockSuffix may remove or rename that file.
//
//  1. Create the lock file. If it exists, open it instead.
//  2. Lock all of it. The kernel drops the locks of a process that dies.
//  3. Check that the name still leads to this file. If not, its holder has
//     finished: start again.
//  4. If we did not create it, it may be what a dead writer left, with any
//     content and owner. Remove it and start again.
//  5. The caller compares the target's version with the one it expects.
//  6. Replace writes the new content into the lock file, syncs it, and renames
//     it over the target.
//  7. Release removes the lock file, unless it was renamed, and closes it.
//  8. The caller syncs the directory.
func Acquire(ctx context.Context, path string) (*Lock, error) {
	deadline := time.Now().Add(LockTimeout)
	// Polling, because a blocking fcntl can be neither cancelled nor timed out.
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		file, err := createLock(path + LockSuffix)
		if errors.Is(err, fs.ErrExist) {
			err = clearLock(path + LockSuffix)
		}
		switch {
		case file != nil:
			return &Lock{target: path, file: file}, nil
		case err != nil && !errors.Is(err, errBusy):
			return nil, fmt.Errorf("lock file: %w", Cause(err))
		case time.Now().After(deadline):
			return nil, fmt.Errorf("%w for over %v", errBusy, LockTimeout)
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(pause):
		}
	}
}

func createLock(name string) (*os.File, error) {
	file, err := sys.open(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return nil, err
	}
	if err := claim(file, unix.F_WRLCK); err != nil {
		if errors.Is(err, unix.ENOLCK) || errors.Is(err, errors.ErrUnsupported) {
			_ = os.Remove(name) // nobody can hold a lock here
			err = fmt.Errorf("the file system must support locks: %w", err)
		}
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

// clearLock removes a lock file that nobody holds.
func clearLock(name string) error {
	const flags = unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_NOCTTY
	kind := int16(unix.F_WRLCK)
	file, err := sys.open(name, os.O_WRONLY|flags, 0)
	if errors.Is(err, fs.ErrPermission) {
		// It is another user's, or took the mode of a read-only target.
		kind = unix.F_RDLCK
		file, err = sys.open(name, os.O_RDONLY|flags, 0)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if err := claim(file, kind); err != nil {
		return err
	}
	return os.Remove(name)
}

// claim performs steps 2 and 3.
func claim(file *os.File, kind int16) error {
	err := sys.lock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: kind})
	if err == nil && kind == unix.F_RDLCK {
		// A read lock keeps writers out, but not others who came to clear up.
		err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	}
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) || errors.Is(err, unix.EINTR) {
		return errBusy
	}
	if err != nil {
		return err
	}
	return checkNamed(file)
}

// checkNamed returns errBusy unless a file's name still leads to it. It opens
// the name, where a stat would do, so that NFS asks the server.
func checkNamed(file *os.File) error {
	var held, named unix.Stat_t
	fd, err := uninterrupted(func() (int, error) {
		return unix.Open(file.Name(), unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	})
	if err == nil {
		err = errors.Join(unix.Fstat(int(file.Fd()), &held), unix.Fstat(fd, &named), unix.Close(fd))
	}
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESTALE) || held.Ino != named.Ino {
		return errBusy
	}
	return err
}

// Release gives the lock up. A lock file that cannot be removed is cleared by
// the next writer, so there is no error to report.
func (l *Lock) Release() {
	if !l.renamed && checkNamed(l.file) == nil {
		_ = os.Remove(l.file.Name())
	}
	_ = l.file.Close()
}
