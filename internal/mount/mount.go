package mount

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/fusermount"
	"github.com/zarrfs/zarrfs/internal/vfs"
)

// Options are the choices that only a kernel mount has.
type Options struct {
	Source string // shown in the mount table
	IO     IOMode // "" is IOAuto
}

// Mounted is a file system that the kernel has.
type Mounted struct {
	fs       *vfs.FS
	dir      string
	id       mountID
	server   *fuse.Server
	detach   func()
	end      func() error
	released atomic.Bool
}

// Mount attaches a file system, with type fuse.zarrfs, and returns once it serves.
// Only other processes can use it.
func Mount(fs *vfs.FS, dir string, opts Options) (m *Mounted, err error) {
	if !slices.Contains([]IOMode{"", IOAuto, IODirect, IOCached}, opts.IO) {
		return nil, fmt.Errorf("there is no I/O mode named %q", opts.IO)
	}
	// Unmounting follows no link. Whatever is wrong with the path, mounting says it better.
	if target, err := filepath.EvalSymlinks(dir); err == nil {
		dir = target
	}
	m, s := &Mounted{fs: fs}, newServer(fs, opts.IO)
	if m.detach, err = fs.Store().Attach(); err != nil {
		return nil, err
	}
	if m.server, err = s.mount(dir, opts.Source); err != nil {
		m.detach()
		return nil, RefusedError{err}
	}
	m.dir, m.id, m.end = s.mountPoint, mountAt(s.mountPoint), sync.OnceValue(m.finish)
	go m.AwaitRelease()
	return m, nil
}

// RefusedError is why the kernel, or its helper, would not mount.
type RefusedError struct{ error }

func (e RefusedError) Unwrap() error { return e.error }

// FS returns what is mounted.
func (m *Mounted) FS() *vfs.FS { return m.fs }

// AwaitRelease returns when the kernel has let go and no request is in progress.
func (m *Mounted) AwaitRelease() {
	m.server.Wait()
	m.released.Store(true)
}

// Wait is AwaitRelease that then commits and closes the file system. Its error lists
// what could not be saved.
func (m *Mounted) Wait() error { return m.end() }

func (m *Mounted) finish() error {
	m.AwaitRelease()
	defer m.detach()
	m.fs.Drain(context.Background())
	err := m.fs.Close()
	if unsaved := m.fs.Unsaved(); len(unsaved) > 0 {
		err = errors.Join(errors.New(strings.Join(unsaved, "\n")), err)
	}
	return err
}

// Unmount asks the kernel to let go, which fails while a program uses the mount.
func (m *Mounted) Unmount() error {
	if m.released.Load() || mountAt(m.dir) != m.id {
		return nil // Whatever is there now is not ours.
	}
	return fusermount.Unmount(m.dir, 0)
}

// mountID tells mounts apart. Before Linux 6.8, a later mount may have a released one's.
type mountID struct {
	major, minor uint32
	number       uint64
}

// mountAt sends no request to a FUSE mount. It returns zero for a path that is gone.
func mountAt(dir string) mountID {
	var st unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, dir, unix.AT_STATX_DONT_SYNC, unix.STATX_MNT_ID_UNIQUE, &st) != nil {
		return mountID{}
	}
	return mountID{st.Dev_major, st.Dev_minor, st.Mnt_id}
}
