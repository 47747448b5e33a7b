// Package rescue keeps, in the scratch directory and under their real names, the
// bytes that a mount has accepted but that its store does not have.
//
// Each mount has a private directory, made when it is first needed. Its name tells
// the store, and a lock on it tells that the mount is alive, so the next mount of
// that store can name what a crash has left.
package rescue

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/scratch"
)

const (
	privateDir  = 0o700
	privateFile = 0o600
)

// Dir is one mount's directory. It is safe for concurrent use.
type Dir struct {
	scratch, prefix, path string

	mu   sync.Mutex // held while names change
	lock *os.File   // nil until the directory is made
}

// New returns the directory of a new mount of a store. It makes nothing.
func New(scratchDir, store string) *Dir {
	d := &Dir{scratch: cmp.Or(scratchDir, os.TempDir()), prefix: fmt.Sprintf("zarrfs-unsaved-%08x-", uint32(xxhash.Sum64String(store)))}
	d.path = filepath.Join(d.scratch, d.prefix+rand.Text()[:10])
	return d
}

// File is an open file in a Dir. Closing it keeps it. Its owner serialises Rename
// and Remove with other calls.
type File struct {
	*os.File
	dir   *Dir
	path  string // "" once removed
	named bool   // its name is durable
}

// Create makes an empty file for a path in the mount. It never replaces one: a name
// that is taken gains a number.
func (d *Dir) Create(name string) (*File, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.create(name)
}

func (d *Dir) create(name string) (f *File, err error) {
	err = scratch.WithRoom(d.scratch, func() (err error) {
		f, err = d.createOnce(name)
		return err
	})
	return f, err
}

func (d *Dir) createOnce(name string) (*File, error) {
	if err := d.open(); err != nil {
		return nil, fmt.Errorf("scratch directory: %w", err)
	}
	wish := filepath.Join(d.path, name)
	if err := os.MkdirAll(filepath.Dir(wish), privateDir); err != nil {
		return nil, err
	}
	for path, n := wish, 1; ; path, n = fmt.Sprint(wish, ".", n), n+1 {
		file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, privateFile)
		if err == nil {
			return &File{File: file, dir: d, path: path}, nil
		}
		if !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
	}
}

func (d *Dir) open() (err error) {
	if d.lock != nil {
		return nil
	}
	// Where others can write, a directory that is already there is not ours.
	if err := os.Mkdir(d.path, privateDir); err != nil {
		return err
	}
	if d.lock, err = os.Open(d.path); err != nil {
		return errors.Join(err, os.Remove(d.path))
	}
	// Without locks, another mount only names these files too early.
	_ = unix.Flock(int(d.lock.Fd()), unix.LOCK_SH)
	return nil
}

// prune needs d.mu. It removes the empty directories above a file that has gone.
func (d *Dir) prune(path string) {
	for path = filepath.Dir(path); path != d.path && unix.Rmdir(path) == nil; {
		path = filepath.Dir(path)
	}
}

// Close removes the directory if nothing is kept in it.
func (d *Dir) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.lock != nil {
		_ = unix.Rmdir(d.path)
		_ = d.lock.Close()
		d.lock = nil
	}
}

// Left returns the files that this user's ended mounts of the store have left.
func (d *Dir) Left() (paths []string) {
	entries, _ := os.ReadDir(d.scratch) // What cannot be listed cannot be named.
	for _, e := range entries {
		if path := filepath.Join(d.scratch, e.Name()); strings.HasPrefix(e.Name(), d.prefix) && e.IsDir() && isAbandoned(path) {
			_ = unix.Rmdir(path) // if a crash has left it empty
			_ = filepath.WalkDir(path, func(path string, e fs.DirEntry, err error) error {
				if err == nil && !e.IsDir() {
					paths = append(paths, path)
				}
				return nil
			})
		}
	}
	return paths
}

func isAbandoned(path string) bool {
	dir, err := os.Open(path)
	if err != nil {
		return false
	}
	defer dir.Close()
	var st syscall.Stat_t
	return syscall.Fstat(int(dir.Fd()), &st) == nil && int(st.Uid) == os.Geteuid() &&
		!errors.Is(unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK)
}

// Path returns where the file is.
func (f *File) Path() string { return f.path }

// WriteAt takes the room of the scratch directory's caches, if it must.
func (f *File) WriteAt(p []byte, off int64) (n int, err error) {
	err = scratch.WithRoom(f.dir.scratch, func() (err error) {
		n, err = f.File.WriteAt(p, off)
		return err
	})
	return n, err
}

// Write does too.
func (f *File) Write(p []byte) (n int, err error) {
	err = scratch.WithRoom(f.dir.scratch, func() error {
		more, err := f.File.Write(p[n:])
		n += more
		return err
	})
	return n, err
}

// Reopen follows Close. Write then adds to the file's end.
func (f *File) Reopen() (err error) {
	if f.File, err = os.OpenFile(f.path, os.O_RDWR, 0); err == nil {
		_, err = f.Seek(0, io.SeekEnd)
	}
	return err
}

// Sync makes the file's bytes and its name durable.
func (f *File) Sync() error {
	if err := f.File.Sync(); err != nil || f.named || f.path == "" {
		return err
	}
	for path := f.path; path != filepath.Dir(f.dir.path); {
		path = filepath.Dir(path)
		dir, err := os.Open(path)
		if errors.Is(err, fs.ErrPermission) {
			continue // A scratch directory may be open only for writing.
		}
		if err != nil {
			return err
		}
		if err := errors.Join(dir.Sync(), dir.Close()); err != nil && !errors.Is(err, unix.EINVAL) {
			return err
		}
	}
	f.named = true
	return nil
}

// Rename follows the file to another path in the mount.
func (f *File) Rename(name string) error {
	f.dir.mu.Lock()
	defer f.dir.mu.Unlock()
	if f.path == "" {
		return nil
	}
	place, err := f.dir.create(name)
	if err != nil {
		return err
	}
	if err := errors.Join(place.Close(), os.Rename(f.path, place.path)); err != nil {
		return errors.Join(err, os.Remove(place.path))
	}
	f.dir.prune(f.path)
	f.path, f.named = place.path, false
	return nil
}

// Remove takes the file's name away. It stays open.
func (f *File) Remove() error {
	f.dir.mu.Lock()
	defer f.dir.mu.Unlock()
	if f.path == "" {
		return nil
	}
	err := os.Remove(f.path)
	f.dir.prune(f.path)
	f.path = ""
	return err
}
