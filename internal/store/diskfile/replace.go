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

// maxVectors is the kernel's limit on the buffers of one writev.
const maxVectors = 1024

// sys holds the steps that tests make fail.
var sys = struct {
	open     func(string, int, fs.FileMode) (*os.File, error)
	lock     func(uintptr, int, *unix.Flock_t) error
	write    func(int, [][]byte) (int, error)
	chmod    func(int, uint32) error
	setMtime func(int, time.Time) error
	sync     func(*os.File) error
	rename   func(string, string) error
}{os.OpenFile, unix.FcntlFlock, unix.Writev, unix.Fchmod, setMtime, (*os.File).Sync, unix.Rename}

// Write appends to the content that Replace will publish.
func (l *Lock) Write(p []byte) (int, error) {
	if err := l.WriteParts([][]byte{p}); err != nil {
		return 0, err
	}
	return len(p), nil
}

// WriteParts is Write for many buffers, without joining them.
func (l *Lock) WriteParts(parts [][]byte) error {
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
	if err := l.inherit(); err != nil {
		return store.Any, err
	}
	if err := sys.sync(l.file); err != nil {
		return store.Any, Cause(err)
	}
	if err := l.checkTarget(ifVersion); err != nil {
		return store.Any, err
	}
	// If the directory was deleted and made again, the name is someone else's.
	if err := checkNamed(l.file); err != nil {
		return store.Any, fmt.Errorf("the lock file was removed: %w", err)
	}
	if _, err := uninterrupted(func() (int, error) { return 0, sys.rename(l.file.Name(), l.target) }); err != nil {
		return store.Any, fmt.Errorf("rename: %w", err)
	}
	l.renamed = true
	info, err := l.stat()
	return info.Version, err
}

func (l *Lock) checkTarget(ifVersion store.Version) error {
	if ifVersion == store.Any {
		return nil
	}
	info, err := Stat(l.target)
	if errors.Is(err, unix.ENOENT) {
		return ifVersion.Check(store.Absent)
	} else if err != nil {
		return fmt.Errorf("stat: %w", err)
	}
	return ifVersion.Check(info.Version)
}

// inherit gives the new file the target's owner and permissions, and a later
// modification time.
func (l *Lock) inherit() error {
	var old unix.Stat_t
	if err := unix.Stat(l.target, &old); errors.Is(err, unix.ENOENT) {
		return l.stamp(time.Time{})
	} else if err != nil {
		return fmt.Errorf("stat: %w", err)
	}
	if err := l.stamp(modified(&old)); err != nil {
		return err
	}
	// Only root may give a file away, and only a member may set its group.
	if unix.Fchown(l.fd(), int(old.Uid), int(old.Gid)) != nil {
		_ = unix.Fchown(l.fd(), -1, int(old.Gid))
	}
	if err := sys.chmod(l.fd(), old.Mode&0o777); err != nil && !notOffered(err) {
		return fmt.Errorf("chmod: %w", err)
	}
	return nil
}

// stamp keeps versions from repeating. File systems reuse inode numbers at once
// and date files by a clock that ticks in milliseconds, or on Lustre and FAT in
// seconds; so each content is dated to the nanosecond, and after the last.
func (l *Lock) stamp(previous time.Time) error {
	now := time.Now()
	for _, step := range []time.Duration{time.Nanosecond, time.Microsecond, time.Second, 2 * time.Second} {
		when := previous.Add(step)
		if now.After(when) {
			when = now
		}
		if err := sys.setMtime(l.fd(), when); notOffered(err) {
			return nil
		} else if err != nil {
			return fmt.Errorf("set time: %w", err)
		}
		if info, err := l.stat(); err != nil || info.Modified.After(previous) {
			return err
		}
	}
	return nil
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

func (l *Lock) fd() int { return int(l.file.Fd()) }

func (l *Lock) stat() (store.Info, error) {
	return describe(func(st *unix.Stat_t) error { return unix.Fstat(l.fd(), st) })
}
