package diskfile

import (
	"fmt"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/store"
)

// A file system in front of a bucket makes up a file's times until it has uploaded
// it: rclone moves them at every read. So there a new file's version is a digest
// of its bytes alone, and one that is too large for that is waited for.

// maxUnsettled is the size of the largest file that is read whole at every look.
const maxUnsettled = 4 << 20

var errUnsettled = fmt.Errorf("%w: its time moves whenever it is read, as during an upload", ErrWithheld)

func (f File) mayBeUnsettled() bool {
	return time.Since(time.Unix(0, f.status.ctime)) < maxSkew && sys.habits(f.status.device).byName
}

func (f File) describeByContent() (_ File, err error) {
	f.byContent = true
	if f.digest, err = f.readDigest(); err != nil {
		return File{}, err
	}
	version := store.Version(strconv.FormatInt(f.status.size, 36) + f.digest)
	f.Info = store.Info{Size: f.status.size, Version: version, Modified: time.Unix(0, f.status.mtime)}
	return f, nil
}

func (f File) checkSettled() error {
	if _, err := f.ReadAt(make([]byte, 1), 0); err != nil {
		return err
	}
	now, err := statusOf(f.fd)
	if err == nil && !f.matches(now) {
		return errUnsettled
	}
	return err
}

// isDisplaced reports whether the descriptor may have led to the file's successor.
// The kernel's copy of its status would not show that.
func (f File) isDisplaced() bool {
	if !sys.habits(f.status.device).byName {
		return false
	}
	var st unix.Stat_t
	if _, err := uninterrupted(func() (int, error) { return 0, unix.Stat(f.path, &st) }); err != nil {
		return true
	}
	named, err := newStatus(&st)
	return err != nil || !f.matches(named)
}
