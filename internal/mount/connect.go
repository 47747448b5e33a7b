package mount

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/fusermount"
)

const (
	maxRequestSize = 1 << 20
	maxBackground  = 64
)

// mount makes the connection itself, and then hands it to go-fuse. That would not say which
// descriptor is the device, and would leave it open in children, which keeps a dead mount hanging.
func (s *server) mount(dir, source string) (*fuse.Server, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	device, err := s.connect(dir, source)
	if err != nil {
		return nil, err
	}
	s.mountPoint, s.watch.device = dir, device
	// go-fuse takes this form for a device that is already mounted.
	server, err := fuse.NewServer(forOutsiders(s), fmt.Sprint("/dev/fd/", device), s.serverOptions())
	if err != nil {
		return nil, errors.Join(err, fusermount.Unmount(dir, unix.MNT_DETACH))
	}
	s.mapsDirectIO = server.KernelSettings().Flags64()&fuse.CAP_DIRECT_IO_ALLOW_MMAP != 0
	// NewServer has answered the kernel's greeting. WaitMount would only add a request
	// to our own mount.
	go server.Serve()
	return server, nil
}

// connect returns the device of a new mount.
func (s *server) connect(dir, source string) (int, error) {
	// Without default_permissions, nothing would check the modes.
	options := []string{"default_permissions", fmt.Sprint("max_read=", maxRequestSize)}
	if s.fs.Shared() {
		options = append(options, "allow_other")
	}
	if !s.fs.Writable() {
		options = append(options, "ro")
	}
	source = cmp.Or(source, "zarrfs")
	device, directErr := mountDirectly(dir, source, options)
	if directErr == nil {
		return device, nil
	}
	device, err := fusermount.Mount(dir, append(options, "nosuid", "nodev", "subtype=zarrfs", "fsname="+source))
	if err != nil && !errors.Is(directErr, os.ErrPermission) { // as it is for every ordinary user
		err = fmt.Errorf("mount %s: %w; %w", dir, directErr, err)
	}
	return device, err
}

// mountDirectly needs privileges, but no helper.
func mountDirectly(dir, source string, options []string) (int, error) {
	device, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	flags := uintptr(unix.MS_NOSUID | unix.MS_NODEV)
	if slices.Contains(options, "ro") {
		flags |= unix.MS_RDONLY
	}
	data := fmt.Sprintf("fd=%d,rootmode=%o,user_id=%d,group_id=%d,%s", device, unix.S_IFDIR, os.Geteuid(), os.Getegid(), strings.Join(options, ","))
	if err := unix.Mount(source, dir, "fuse.zarrfs", flags, data); err != nil {
		return -1, errors.Join(err, unix.Close(device))
	}
	return device, nil
}

func (s *server) serverOptions() *fuse.MountOptions {
	return &fuse.MountOptions{
		MaxWrite:      maxRequestSize,
		MaxBackground: maxBackground,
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
}
