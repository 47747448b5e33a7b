// Package diskfile reads and replaces single files safely, for the stores that
// live on a file system.
//
// A file is never modified: it is replaced by a rename, so readers need no
// lock. Writers exclude each other, across processes and machines, with the
// protocol at Acquire. Errors carry no path; callers name the file.
package diskfile

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/store"
)

var (
	// ErrNotRegular means that a directory, FIFO, socket or device stands where
	// a file should.
	ErrNotRegular = errors.New("not a regular file")
	// ErrModified means that a program wrote into a file while we read it.
	ErrModified = errors.New("modified in place while being read")
	// ErrWithheld means that the file system denies having a file that it has just
	// shown, as one in front of a bucket does while it uploads or renames.
	ErrWithheld = errors.New("the file system shows the file but does not deliver it")
)

// File is a regular file open for reading. It is a bare descriptor because
// os.File spends several more system calls on every open.
type File struct {
	Info store.Info // when it was opened

	path      string
	fd        int
	status    status
	digest    string // the part of the version that comes from the bytes, if any
	byContent bool   // the times are no part of the version
}

// Open opens a regular file. It does not block on anything else, and waits for
// one that is withheld.
func Open(path string) (f File, err error) {
	err = Reread(context.Background(), func() (err error) {
		f, err = openOnce(path)
		return err
	})
	return f, err
}

func openOnce(path string) (File, error) {
	const flags = unix.O_RDONLY | unix.O_CLOEXEC | unix.O_NOCTTY
	fd, err := uninterrupted(func() (int, error) { return unix.Open(path, flags|unix.O_NONBLOCK, 0) })
	if errors.Is(err, unix.EWOULDBLOCK) {
		// A file server holds a lease on the file; the kernel bounds this wait.
		if info, _ := os.Stat(path); info != nil && info.Mode().IsRegular() {
			fd, err = uninterrupted(func() (int, error) { return unix.Open(path, flags, 0) })
		}
	}
	if err != nil {
		return File{}, err
	}
	f, err := describe(fd, path)
	if err != nil {
		_ = unix.Close(fd)
	}
	return f, withheld(err)
}

// withheld keeps the failure of an open file from passing for its absence.
func withheld(err error) error {
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		return ErrWithheld
	}
	return err
}

// ReadAt implements io.ReaderAt.
func (f File) ReadAt(p []byte, offset int64) (int, error) {
	for done := 0; done < len(p); {
		n, err := uninterrupted(func() (int, error) { return unix.Pread(f.fd, p[done:], offset+int64(done)) })
		if err != nil && f.isDisplaced() {
			return done, ErrModified
		} else if err != nil {
			return done, withheld(err)
		}
		if n == 0 {
			return done, io.EOF
		}
		done += n
	}
	return len(p), nil
}

// Close releases the file. Nothing was written, so nothing can be lost.
func (f File) Close() { _ = unix.Close(f.fd) }

// Stat describes a regular file, following symbolic links. It opens the file,
// because NFS may answer a plain stat from a cache that is a minute old.
func Stat(path string) (store.Info, error) {
	f, err := Open(path)
	if err == nil {
		f.Close()
	}
	return f.Info, err
}

func modified(st *unix.Stat_t) time.Time { return time.Unix(st.Mtim.Unix()) }

// LastChange returns the later of a file's two times. The change time gives away
// a copy that was restored with its old modification time.
func LastChange(st *unix.Stat_t) time.Time {
	return Later(modified(st), time.Unix(st.Ctim.Unix()))
}

// Later returns the later of two times.
func Later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// SyncDir makes the renames and removals in a directory durable.
func SyncDir(path string) error {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return Cause(err)
	}
	err = errors.Join(dir.Sync(), dir.Close())
	if err == nil || errors.Is(err, unix.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		return nil // some network file systems have no such call, and need none
	}
	return Cause(err)
}

// Cause strips the path from an error of package os. A path holds stored names,
// which may reach a terminal only quoted.
func Cause(err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("%s: %w", e.Op, e.Err)
	}
	return err
}

// uninterrupted repeats a call that a signal cut short, as happens on network
// and FUSE file systems.
func uninterrupted(call func() (int, error)) (int, error) {
	for {
		if n, err := call(); !errors.Is(err, unix.EINTR) {
			return n, err
		}
	}
}
