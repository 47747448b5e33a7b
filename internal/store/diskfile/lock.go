package diskfile

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// LockSuffix turns a file's name into that of its lock file.
	LockSuffix = ".__lock"
	// tempSuffix names the file that receives the new content. Whoever knows to
	// pass over lock files passes over it too, and it is no key's lock.
	tempSuffix = LockSuffix + LockSuffix
	// LockTimeout bounds the wait for a writer that is alive but stuck.
	LockTimeout = 2 * time.Minute

	firstPause = 100 * time.Microsecond
	lastPause  = 20 * time.Millisecond
)

var (
	// errBusy means that another writer got there first.
	errBusy     = errors.New("locked by another writer")
	errLockLost = errors.New("the lock file was removed")
)

// Lock is the exclusive right to replace or remove one file. It is not safe for
// concurrent use.
type Lock struct {
	target  string
	file    *os.File
	temp    *os.File // nil until something is written; closed by Replace
	renamed bool
}

// Acquire locks the file at path, which need not exist. The caller must Release
// the lock.
//
// The protocol excludes TensorStore's file driver in both of its locking modes.
// In "os" mode the holder is whoever has a byte-range lock on the file now named
// path+LockSuffix. In "lockfile" mode it is whoever created that file. We do both.
//
//  1. Create the lock file. If it exists, remove it if its holder is dead (see
//     clearLock), and start again.
//  2. Lock all of it. The kernel drops the locks of a process that dies.
//  3. Check that the name still leads to this file. If not, start again.
//  4. Backdate it, which tells others that the byte-range lock is all that
//     holds it. Where other machines cannot see that lock, this is left out.
//  5. The caller compares the target's version with the one it expects.
//  6. The new content goes into a temporary file, which Replace syncs, closes and renames
//     over the target. The lock file stays empty: TensorStore writes over one that
//     it finds without truncating it, and publishes the result.
//  7. Release removes the lock file and closes it.
//  8. The caller syncs the directory.
func Acquire(ctx context.Context, path string) (*Lock, error) {
	deadline := time.Now().Add(LockTimeout)
	// Polling, because a blocking fcntl can be neither cancelled nor timed out.
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		file, err := createLock(path + LockSuffix)
		if errors.Is(err, fs.ErrExist) {
			err = Reread(ctx, func() error { return clearLock(path + LockSuffix) })
		}
		switch {
		case file != nil:
			return &Lock{target: path, file: file}, nil
		case err != nil && !errors.Is(err, errBusy):
			return nil, fmt.Errorf("lock file: %w", Cause(err))
		case time.Now().After(deadline):
			return nil, fmt.Errorf("%w for over %v; if that writer has died, remove its %s file", errBusy, LockTimeout, LockSuffix)
		}
		// Jitter parts two who each gave way to the other.
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(pause/2 + rand.N(pause)):
		}
	}
}

// createLock performs steps 1 to 4.
func createLock(name string) (*os.File, error) {
	file, err := sys.open(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return nil, err
	}
	if err = claimNew(file); err != nil {
		if fault := findFault(name); fault != nil {
			discard(file) // nobody can hold a lock here
			return nil, fault
		}
	}
	// Where names are confused, whoever kept us from the file may leave it behind.
	if h := habitsOfFile(file); !h.privateLocks && (err == nil || h.byName) {
		// Where this fails, a lock that we leave behind merely takes longer to clear.
		_ = sys.setMtime(int(file.Fd()), time.Now().Add(-backdating))
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

// claimNew is claim for a file that we have just created. A file system in front
// of a bucket cannot open or remove such a file until it is stored, which most do
// on a close, rclone on the second close of an empty file, and some on a sync.
func claimNew(file *os.File) error {
	if habitsOfFile(file).byName {
		_, _ = flush(file), flush(file) // the claim shows whether it helped
	}
	if claim(file, unix.F_WRLCK) == nil {
		return nil
	}
	_ = sys.sync(file)
	return claim(file, unix.F_WRLCK)
}

// flush tells the file system of a close, but keeps the file and its lock.
func flush(file *os.File) error {
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	return unix.Close(fd)
}

// discard removes a file that is ours alone. It is closed first, because closing
// may bring a removed file back.
func discard(file *os.File) {
	_ = file.Close()
	_ = unix.Unlink(file.Name())
}

// claim performs steps 2 and 3.
func claim(file *os.File, kind int16) error {
	err := sys.lock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: kind})
	if err == nil && kind == unix.F_RDLCK {
		// A read lock keeps writers out, but not others who came to clear up. Each
		// locks and then looks for the rest, so at most one finds itself alone.
		other := unix.Flock_t{Type: unix.F_WRLCK}
		if err = sys.lock(file.Fd(), unix.F_OFD_GETLK, &other); err == nil && other.Type != unix.F_UNLCK {
			return errBusy
		}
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
	err := Reread(context.Background(), func() error {
		other, err := sys.open(file.Name(), os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
		if err != nil {
			return Cause(err)
		}
		defer func() { _ = other.Close() }()
		return errors.Join(sys.fstat(int(file.Fd()), &held), sys.fstat(int(other.Fd()), &named))
	})
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESTALE) || held.Ino != named.Ino {
		return errBusy
	}
	if err == nil && sys.habits(held.Dev).byName && isUnlinked(file) {
		return errBusy
	}
	return err
}

// isUnlinked asks the kernel, which tells files apart even if their numbers are
// made from their names.
func isUnlinked(file *os.File) bool {
	path, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", file.Fd()))
	return strings.HasSuffix(path, " (deleted)")
}

// Release gives the lock up. What cannot be removed is cleared by the next
// writer, so there is no error to report.
func (l *Lock) Release() {
	if l.temp != nil {
		_ = l.temp.Close()
	}
	refused := false
	if checkNamed(l.file) == nil {
		if !l.renamed {
			_ = unix.Unlink(l.target + tempSuffix) // ours, or a dead writer's
		}
		refused = unix.Unlink(l.file.Name()) != nil
	}
	_ = l.file.Close()
	if refused {
		_ = clearLock(l.file.Name()) // some servers remove no file that is open
	}
}
