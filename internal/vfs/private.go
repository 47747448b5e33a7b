package vfs

import (
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/zarrfs/zarrfs/internal/store"
)

// A local node is as private as its directory: whoever may not enter that can read
// none of its chunks. So a mode that a program gives a file or a directory in the
// mount closes the node's directory to those whom it does not let read. A bucket has
// no such classes of users, and its own policy decides.

// narrowed has the former mode of each directory that this mount has closed. Only
// those are ever opened again, as mv and cp -a do once they have written a file.
type narrowed struct {
	mu    sync.Mutex
	modes map[string]uint32
}

// readersOf returns all permissions for the owner, and for those whom a mode lets read.
func readersOf(mode uint32) uint32 { return classesWith(mode, readBits) | ownerBits }

// applyMode makes the node at a path no more readable than a mode.
func (f *FS) applyMode(path string, mode uint32) error {
	root := f.LocalRoot()
	var st syscall.Stat_t
	if root == "" || f.isInArchive(path, &st) {
		return nil
	}
	n, dir := &f.narrowed, filepath.Join(root, path)
	n.mu.Lock()
	defer n.mu.Unlock()
	if err := syscall.Stat(dir, &st); err != nil {
		return fmt.Errorf("the mode of %q: %w", dir, err)
	}
	now := st.Mode &^ syscall.S_IFMT
	widest := now | n.modes[path]
	next := widest &^ (0o777 &^ readersOf(mode))
	if next != now {
		if err := syscall.Chmod(dir, next); err != nil {
			return refuse(syscall.EPERM, "cannot keep other users out of %q: %w", dir, err)
		}
	}
	if delete(n.modes, path); next != widest {
		n.modes[path] = widest
	}
	return nil
}

// applyFirstMode is applyMode for a new node.
func (f *FS) applyFirstMode(path string, mode uint32) error {
	f.narrowed.mu.Lock()
	delete(f.narrowed.modes, path)
	f.narrowed.mu.Unlock()
	return f.applyMode(path, mode)
}

// isInArchive reports whether a path of a local store lies in a file. If it does, st
// describes that file.
func (f *FS) isInArchive(path string, st *syscall.Stat_t) bool {
	for root := f.LocalRoot(); root != ""; path = store.Parent(path) {
		if err := syscall.Stat(filepath.Join(root, path), st); !errors.Is(err, syscall.ENOTDIR) || path == "" {
			return err == nil && st.Mode&syscall.S_IFMT == syscall.S_IFREG
		}
	}
	return false
}

// checkArchiveMode refuses a new array that its archive would show to more users
// than its mode does.
func (f *FS) checkArchiveMode(mode uint32) error {
	var st syscall.Stat_t
	if f.isInArchive("", &st) && readersOf(st.Mode)&^readersOf(mode) != 0 {
		return refuse(syscall.EACCES, "the file has the mode %04o, but the archive %04o: chmod either", mode&0o777, st.Mode&0o777)
	}
	return nil
}

// setMode takes a chmod of the file.
func (f *file) setMode(mode uint32) error {
	f.mode.Store(mode)
	if v := f.version(); v != nil && v.Ended() == nil {
		return f.fs.applyMode(v.Path, mode)
	}
	return nil
}
