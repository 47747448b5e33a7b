package diskfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/store"
)

const (
	// maxVectors is the kernel's limit on the buffers of one writev.
	maxVectors = 1024
	// overtaken is the version of a content that we could not recognise once it
	// was in place, as when a writer without a lock changed it. No file has it.
	overtaken store.Version = "overtaken"
)

// sys holds the steps that tests make fail, or behave as on another file system.
var sys = struct {
	open     func(string, int, fs.FileMode) (*os.File, error)
	lock     func(uintptr, int, *unix.Flock_t) error
	write    func(int, [][]byte) (int, error)
	chmod    func(int, uint32) error
	setMtime func(int, time.Time) error
	sync     func(*os.File) error
	close    func(*os.File) error
	rename   func(string, string) error
	fstat    func(int, *unix.Stat_t) error
	isLocal  func(int) bool
	habits   func(uint64) habits
}{
	os.OpenFile, unix.FcntlFlock, unix.Writev, unix.Fchmod, setMtime, (*os.File).Sync, (*os.File).Close,
	unix.Rename, unix.Fstat, isLocal, habitsOf,
}

// openTemp creates the temporary file, unless that has been done. One that a dead writer
// left may have any owner, so it is removed and not reused.
func (l *Lock) openTemp() (err error) {
	if l.temp != nil {
		return nil
	}
	const flags = os.O_WRONLY | os.O_CREATE | os.O_EXCL
	name, mode := l.target+tempSuffix, tempMode(l.target)
	if l.temp, err = sys.open(name, flags, mode); errors.Is(err, fs.ErrExist) {
		if err = l.checkHeld(); err == nil {
			_ = unix.Unlink(name) // a failure shows at once
			l.temp, err = sys.open(name, flags, mode)
		}
	}
	return Cause(err)
}

// checkHeld notices a directory that was deleted and made again. Its names are
// then someone else's.
func (l *Lock) checkHeld() error {
	err := checkNamed(l.file)
	if errors.Is(err, errBusy) {
		return errLockLost
	}
	return err
}

// Write appends to the content that Replace will publish.
func (l *Lock) Write(p []byte) (int, error) {
	if err := l.WriteParts([][]byte{p}); err != nil {
		return 0, err
	}
	return len(p), nil
}

// WriteParts is Write for many buffers, without joining them.
func (l *Lock) WriteParts(parts [][]byte) error {
	if err := l.openTemp(); err != nil {
		return err
	}
	pending := make([][]byte, 0, len(parts))
	for _, part := range parts {
		if len(part) > 0 {
			pending = append(pending, part)
		}
	}
	for len(pending) > 0 {
		batch := pending[:min(len(pending), maxVectors)]
		n, err := uninterrupted(func() (int, error) { return sys.write(l.fd(), batch) })
		if err == nil && n == 0 {
			err = io.ErrShortWrite
		}
		if err != nil {
			return fmt.Errorf("write: %w", err)
		}
		for n > 0 && n >= len(pending[0]) {
			n -= len(pending[0])
			pending = pending[1:]
		}
		if n > 0 {
			pending[0] = pending[0][n:]
		}
	}
	return nil
}

// Replace makes what was written the target's content, atomically, if the
// condition holds. That is checked again here, as late as can be, to notice
// writers that take no lock. A symbolic link is itself replaced, because what it
// leads to may be shared.
func (l *Lock) Replace(ifVersion store.Version) (store.Version, error) {
	if err := l.openTemp(); err != nil {
		return store.Any, err
	}
	stamped, err := l.inherit()
	if err != nil {
		return store.Any, err
	}
	if err := sys.sync(l.temp); err != nil {
		return store.Any, Cause(err)
	}
	written, err := statusOf(l.fd())
	if err != nil {
		return store.Any, fmt.Errorf("stat: %w", err)
	}
	// Many file systems store a file, or say that they cannot, only when it is
	// closed, and some rename none that is open.
	if err := sys.close(l.temp); err != nil {
		return store.Any, Cause(err)
	}
	// This keeps the inode number from being reused, and opens nothing on a server.
	pin, err := os.OpenFile(l.temp.Name(), unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return store.Any, fmt.Errorf("the new file has gone: %w", Cause(err))
	}
	defer func() { _ = pin.Close() }()
	if err := l.checkTarget(ifVersion); err != nil {
		return store.Any, err
	}
	// Only the lock's holder makes or removes a temporary file, so this check covers both.
	if err := l.checkHeld(); err != nil {
		return store.Any, err
	}
	if _, err := uninterrupted(func() (int, error) { return 0, sys.rename(l.temp.Name(), l.target) }); err != nil {
		// Removing the target first would show fill values, and a crash would keep them.
		return store.Any, fmt.Errorf("the file system did not rename the new file into place: %w", err)
	}
	l.renamed = true
	return l.newVersion(written, stamped), nil
}

// newVersion spares a file the digest if it has kept our date to the nanosecond,
// which no other write will give it. The content is in place whatever happens
// here, so nothing is an error.
func (l *Lock) newVersion(written status, stamped time.Time) store.Version {
	file, err := sys.open(l.target, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return overtaken
	}
	defer func() { _ = file.Close() }()
	fd := int(file.Fd())
	if st, err := statusOf(fd); err == nil && st.mtime == stamped.UnixNano() && stamped.Nanosecond() != 0 {
		recent.Add(st, recentFile{final: true})
		written.inode = st.inode // the date is the better proof: a rename may change the number
	}
	f, err := describe(fd, l.target)
	if err != nil || f.status.inode != written.inode || f.status.size != written.size || f.status.mtime != written.mtime {
		return overtaken
	}
	return f.Info.Version
}

func (l *Lock) checkTarget(ifVersion store.Version) error {
	if ifVersion == store.Any {
		return nil
	}
	info, err := Stat(l.target)
	switch {
	case errors.Is(err, unix.ENOENT):
		return ifVersion.Check(store.Absent)
	case errors.Is(err, ErrModified):
		return store.ErrChanged
	case err != nil:
		return fmt.Errorf("stat: %w", err)
	default:
		return l.Explain(ifVersion.Check(info.Version))
	}
}

// inherit gives the new file the target's owner and permissions, and a later
// modification time, which it returns.
func (l *Lock) inherit() (time.Time, error) {
	var old unix.Stat_t
	if err := unix.Stat(l.target, &old); errors.Is(err, unix.ENOENT) {
		return l.stamp(time.Time{})
	} else if err != nil {
		return time.Time{}, fmt.Errorf("stat: %w", err)
	}
	stamped, err := l.stamp(modified(&old))
	if err != nil {
		return time.Time{}, err
	}
	return stamped, copyAccess(l.fd(), l.target, &old)
}

// stamp dates each content to the nanosecond, and after the last, however coarse
// the file system's clock. TensorStore tells contents apart by inode number and
// that time alone. It returns the time that it asked for.
func (l *Lock) stamp(previous time.Time) (when time.Time, _ error) {
	now := time.Now()
	for _, step := range []time.Duration{time.Nanosecond, time.Microsecond, time.Second, 2 * time.Second} {
		when = Later(now, previous.Add(step))
		if err := sys.setMtime(l.fd(), when); notOffered(err) {
			return time.Time{}, nil
		} else if err != nil {
			return time.Time{}, fmt.Errorf("set time: %w", err)
		}
		if st, err := statusOf(l.fd()); err != nil || time.Unix(0, st.mtime).After(previous) {
			return when, err
		}
	}
	return when, nil
}

// setMtime is futimens, which x/sys lacks.
func setMtime(fd int, when time.Time) error {
	times := [2]unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Sec: when.Unix(), Nsec: int64(when.Nanosecond())}}
	if _, _, errno := unix.Syscall6(unix.SYS_UTIMENSAT, uintptr(fd), 0, uintptr(unsafe.Pointer(&times)), 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// notOffered recognises file systems that keep no owners or times of their own.
func notOffered(err error) bool {
	return errors.Is(err, fs.ErrPermission) || errors.Is(err, errors.ErrUnsupported)
}

func (l *Lock) fd() int { return int(l.temp.Fd()) }
