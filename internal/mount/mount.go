package mount

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/fusermount"
	"github.com/zarrfs/zarrfs/internal/vfs"
)

const (
	maxRequestSize = 1 << 20
	maxBackground  = 64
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
	err := unix.Unmount(m.dir, unix.UMOUNT_NOFOLLOW)
	if errors.Is(err, unix.EPERM) {
		return fusermount.Unmount(m.dir, false)
	}
	return os.NewSyscallError("umount", err)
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

func (s *server) mount(dir, source string) (*fuse.Server, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	s.mountPoint = dir
	raw := forOutsiders(s)
	options := s.mountOptions(source)
	server, err := mountDirectly(raw, dir, options)
	if err != nil {
		directErr := err
		if server, err = mountThroughHelper(raw, dir, options); err != nil {
			if errors.Is(directErr, os.ErrPermission) { // as for every ordinary user
				return nil, err
			}
			return nil, fmt.Errorf("mount %s: %w; %w", dir, directErr, err)
		}
	}
	s.mapsDirectIO = server.KernelSettings().Flags64()&fuse.CAP_DIRECT_IO_ALLOW_MMAP != 0
	// NewServer has answered the kernel's greeting. WaitMount would only add a request
	// to our own mount.
	go server.Serve()
	return server, nil
}

func (s *server) mountOptions(source string) fuse.MountOptions {
	options := fuse.MountOptions{
		Name:       "zarrfs",
		FsName:     source,
		AllowOther: s.fs.Shared(),
		// Without default_permissions, nothing would check the modes.
		Options:          []string{"default_permissions", "nosuid", "nodev"},
		DirectMountFlags: syscall.MS_NOSUID | syscall.MS_NODEV,
		MaxWrite:         maxRequestSize,
		MaxBackground:    maxBackground,
		// A full reply does not fit a pipe, so every splice would fail and be logged.
		DisableSplice: true,
		// It would look up, and so build, every view in a bare listing.
		DisableReadDirPlus: true,
		// Otherwise the kernel grants locks by itself, and each mount its own.
		EnableLocks: true,
		// Otherwise every write's new time would drop the pages of all readers.
		ExplicitDataCacheControl: true,
		// Without the second, a shared mapping of a direct handle is ENODEV.
		ExtraCapabilities: fuse.CAP_ASYNC_DIO | fuse.CAP_DIRECT_IO_ALLOW_MMAP,
		Logger:            slog.NewLogLogger(s.fs.Store().Log().Handler(), slog.LevelDebug),
		PanicHandler:      func(p any) fuse.Status { return s.panicked("request", "", p) },
	}
	if !s.fs.Writable() {
		options.Options = append(options.Options, "ro")
		options.DirectMountFlags |= syscall.MS_RDONLY
	}
	return options
}

// mountDirectly needs privileges, but no helper. go-fuse then leaves the device
// open across exec, and a child that held it would keep a dead mount hanging.
func mountDirectly(raw fuse.RawFileSystem, dir string, options fuse.MountOptions) (*fuse.Server, error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	options.DirectMountStrict = true
	server, err := fuse.NewServer(raw, dir, &options)
	if err != nil {
		return nil, err
	}
	links, _ := filepath.Glob("/proc/self/fd/*")
	for _, link := range links {
		if target, _ := os.Readlink(link); target == "/dev/fuse" {
			fd, _ := strconv.Atoi(filepath.Base(link))
			syscall.CloseOnExec(fd)
		}
	}
	return server, nil
}

func mountThroughHelper(raw fuse.RawFileSystem, dir string, options fuse.MountOptions) (*fuse.Server, error) {
	words := append([]string{"subtype=" + options.Name, fmt.Sprint("max_read=", options.MaxWrite)}, options.Options...)
	if options.FsName != "" {
		words = append(words, "fsname="+options.FsName)
	}
	if options.AllowOther {
		words = append(words, "allow_other")
	}
	device, err := fusermount.Mount(dir, words)
	if err != nil {
		return nil, err
	}
	// go-fuse takes this form for a device that is already mounted.
	server, err := fuse.NewServer(raw, fmt.Sprint("/dev/fd/", device), &options)
	if err != nil {
		return nil, errors.Join(err, fusermount.Unmount(dir, true))
	}
	return server, nil
}
