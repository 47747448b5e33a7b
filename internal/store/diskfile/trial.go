package diskfile

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/store"
)

var (
	errNoLocks  = errors.New("the file system must support locks")
	errOneOpen  = errors.New("the file system must open a file that is being written")
	errUnsteady = errors.New("the file system must keep a file's inode number, size and times from one look to the next")
)

// findFault tells a poor file system from another writer, which look alike, by
// trying a file beside path whose name no other writer knows. It returns nil if
// the file system passes or cannot be tried.
func findFault(path string) error {
	name := filepath.Join(filepath.Dir(path), "."+rand.Text()+LockSuffix)
	file, err := sys.open(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil //nolint:nilerr // no verdict
	}
	defer discard(file)
	fault := tryFile(file)
	if _, err := os.Lstat(name); err != nil {
		return nil //nolint:nilerr // its directory is being deleted
	}
	return fault
}

func tryFile(file *os.File) error {
	if err := claimNew(file); err != nil {
		if err := sys.lock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}); err != nil {
			return fmt.Errorf("%w: %w", errNoLocks, err)
		}
		other, err := sys.open(file.Name(), os.O_RDONLY, 0)
		if err != nil {
			// Not wrapped, since ENOENT would pass for a missing directory.
			return fmt.Errorf("%w: %s", errOneOpen, Cause(err).Error())
		}
		_ = other.Close()
		return errUnsteady
	}
	if !isSteady(file.Name()) {
		return errUnsteady
	}
	return nil
}

// isSteady allows for one change, as when an upload ends.
func isSteady(path string) bool {
	var last store.Version
	for range 4 {
		info, err := Stat(path)
		if err != nil || info.Version == last {
			return true
		}
		last = info.Version
	}
	return false
}

// Explain replaces store.ErrChanged with the true cause, if the target's version
// changes with no writer. It returns any other error as it is.
func (l *Lock) Explain(err error) error {
	if errors.Is(err, store.ErrChanged) && !isSteady(l.target) {
		if fault := findFault(l.target); fault != nil {
			return fault
		}
	}
	return err
}
