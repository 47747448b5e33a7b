package vfs

import (
	"maps"
	"strings"
	"sync"
	"syscall"

	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/vfs/edit"
)

// maxPendingFiles limits staged files and unfinished arrays, which each may
// hold a descriptor.
const maxPendingFiles = 4096

// pendingTable holds, by path, the files that the store does not have. A file
// leaves it by itself on becoming Stored, when the catalog answers for its name.
type pendingTable struct {
	mu    sync.Mutex
	files map[string]*file
}

func isStored(_ string, f *file) bool { return f.Status().Phase == edit.Stored }

func (t *pendingTable) add(path string, f *file) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.files, isStored)
	if len(t.files) >= maxPendingFiles {
		return refuse(syscall.ENOSPC, "there are already %d staged files and unfinished arrays", maxPendingFiles)
	}
	if t.files == nil {
		t.files = map[string]*file{}
	}
	t.files[path] = f
	return nil
}

func (t *pendingTable) get(path string) *file {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.find(path)
}

func (t *pendingTable) find(path string) *file {
	if f := t.files[path]; f != nil && !isStored(path, f) {
		return f
	}
	return nil
}

// take removes and returns the file at a path, if there is one.
func (t *pendingTable) take(path string) *file {
	t.mu.Lock()
	defer t.mu.Unlock()
	defer delete(t.files, path)
	return t.find(path)
}

// forget removes a file, and reports whether it still had its name.
func (t *pendingTable) forget(f *file) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	path := f.Path()
	if t.files[path] != f {
		return false
	}
	delete(t.files, path)
	return true
}

// dropPending unlinks the pending file at a path, if there is one.
func (f *FS) dropPending(path string) error {
	if file := f.pending.take(path); file != nil {
		return file.unlink()
	}
	return nil
}

// move renames a file, and returns the one that it replaces, if any.
func (t *pendingTable) move(from, to string, f *file) (replaced *file) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.files, from)
	replaced, t.files[to] = t.find(to), f
	f.path.Store(&to)
	return replaced
}

// shift is move, unless another file has the new name.
func (t *pendingTable) shift(from, to string, f *file) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.files[from] != f {
		return true // Another request was first.
	}
	if t.find(to) != nil {
		return false
	}
	delete(t.files, from)
	t.files[to] = f
	f.path.Store(&to)
	return true
}

func (t *pendingTable) all() map[string]*file {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.files, isStored)
	return maps.Clone(t.files)
}

// in returns the files of one directory by name.
func (t *pendingTable) in(dir string) map[string]*file {
	files := map[string]*file{}
	for path, f := range t.all() {
		if metadata.Parent(path) == dir {
			files[strings.TrimPrefix(path[len(dir):], "/")] = f
		}
	}
	return files
}
