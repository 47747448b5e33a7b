package daemon

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/fusermount"
)

const (
	fsType = "fuse.zarrfs"
	// maxSymlinks is the kernel's own limit for one path.
	maxSymlinks = 40
	// A program that has just ended, or the kernel's own read-ahead, can hold a
	// mount for a moment.
	busyTries  = 10
	retryPause = 50 * time.Millisecond
)

var (
	// ErrNotMounted means that the directory is not a zarrfs mount point.
	ErrNotMounted = errors.New("not a zarrfs mount point")
	// ErrBusy means that a program is using the mount.
	ErrBusy = errors.New("the mount is busy")
)

// Mount is a zarrfs entry in the mount table.
type Mount struct {
	Dir    string
	source string
	device string // major:minor
	owner  int
}

type table []*mountinfo.Info

func readTable() (table, error) { return mountinfo.GetMounts(nil) }

func deviceOf(entry *mountinfo.Info) string { return fmt.Sprintf("%d:%d", entry.Major, entry.Minor) }

// top returns the entry that is visible at a mount point, or nil.
func (t table) top(dir string) *mountinfo.Info {
	for _, entry := range t {
		covers := func(other *mountinfo.Info) bool {
			return other != entry && other.Mountpoint == dir && other.Parent == entry.ID
		}
		if entry.Mountpoint == dir && !slices.ContainsFunc(t, covers) {
			return entry
		}
	}
	return nil
}

// inZarrfs reports whether a real path is at or under a zarrfs mount point.
func (t table) inZarrfs(path string) bool {
	return slices.ContainsFunc(t, func(entry *mountinfo.Info) bool {
		return entry.FSType == fsType && Within(path, entry.Mountpoint)
	})
}

// isAutomounted reports whether dir is a trigger of autofs, as under systemd's
// automount units, or an entry in one of its maps.
func isAutomounted(dir string) bool {
	t, _ := readTable()
	return slices.ContainsFunc(t, func(entry *mountinfo.Info) bool {
		return entry.FSType == "autofs" && (entry.Mountpoint == dir || entry.Mountpoint == filepath.Dir(dir))
	})
}

// Within reports whether a clean, absolute path is dir or lies under it.
func Within(path, dir string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

// RealPath returns the absolute form of a path, with no symbolic links. Unlike
// filepath.EvalSymlinks it never looks into a zarrfs mount, and the path need
// not exist.
func RealPath(path string) (string, error) {
	t, err := readTable()
	if err != nil {
		return "", err
	}
	resolved := "/"
	if !filepath.IsAbs(path) {
		// os.Getwd would stat the directory.
		if resolved, err = unix.Getwd(); err != nil {
			return "", fmt.Errorf("finding the working directory: %w", err)
		}
	}
	parts := strings.Split(path, "/")
	for links := 0; len(parts) > 0; {
		next := filepath.Join(resolved, parts[0])
		parts = parts[1:]
		var target string
		if !t.inZarrfs(next) {
			target, _ = os.Readlink(next)
		}
		if target == "" {
			resolved = next
			continue
		}
		if links++; links > maxSymlinks {
			return "", fmt.Errorf("%s: %w", path, unix.ELOOP)
		}
		if filepath.IsAbs(target) {
			resolved = "/"
		}
		parts = append(strings.Split(target, "/"), parts...)
	}
	return resolved, nil
}

// Find returns the mount at dir, however the path is spelled.
func Find(dir string) (Mount, error) {
	resolved, err := RealPath(dir)
	if err != nil {
		return Mount{}, err
	}
	t, err := readTable()
	if err != nil {
		return Mount{}, err
	}
	entry := t.top(resolved)
	if entry == nil || entry.FSType != fsType {
		return Mount{}, fmt.Errorf("%s is %w", resolved, ErrNotMounted)
	}
	m := Mount{Dir: resolved, source: entry.Source, device: deviceOf(entry)}
	for option := range strings.SplitSeq(entry.VFSOptions, ",") {
		if id, ok := strings.CutPrefix(option, "user_id="); ok {
			m.owner, err = strconv.Atoi(id)
		}
	}
	return m, err
}

// Prepare checks that a real path can be mounted on, and reports whether it had
// to remove a dead mount first.
func Prepare(dir string) (removed bool, err error) {
	switch m, err := Find(dir); {
	case errors.Is(err, ErrNotMounted):
	case err != nil:
		return false, err
	case !m.isDead():
		return false, fmt.Errorf("%s is already mounted on %s", m.source, dir)
	default:
		if err := m.remove(); err != nil {
			return false, fmt.Errorf("removing the dead mount on %s: %w", dir, err)
		}
		removed = true
	}
	info, err := os.Stat(dir)
	switch {
	case errors.Is(err, os.ErrNotExist):
		err = fmt.Errorf("the mount point %s does not exist; make it with mkdir", dir)
	case err == nil && !info.IsDir():
		err = fmt.Errorf("the mount point %s is not a directory", dir)
	}
	return removed, err
}

// confirm fails if the mount has left its directory since it was found.
func (m Mount) confirm() error {
	now, err := Find(m.Dir)
	if err == nil && now != m {
		err = fmt.Errorf("%s has been mounted anew: what was there is %w", m.Dir, ErrNotMounted)
	}
	return err
}

// removeEverywhere calls remove for each place where the mount is now, bind mounts
// first. Those places are listed once, because the kernel gives the device number to
// another mount as soon as the last is gone. Each later one is checked again, because
// an unmount may propagate, and must never hit what was mounted above or below.
func (m Mount) removeEverywhere(read func() (table, error), remove func(dir string) error) error {
	t, err := read()
	if err != nil {
		return err
	}
	places := slices.DeleteFunc(slices.Clone(t), func(entry *mountinfo.Info) bool { return !m.is(entry) })
	for i, place := range slices.Backward(places) {
		if i < len(places)-1 {
			if t, err = read(); err != nil {
				return err
			}
		}
		dir := place.Mountpoint
		if !slices.ContainsFunc(t, func(entry *mountinfo.Info) bool { return m.is(entry) && entry.Mountpoint == dir }) {
			continue
		}
		if top := t.top(dir); top == nil || !m.is(top) {
			return fmt.Errorf("another file system is mounted over %s", dir)
		}
		if err := remove(dir); err != nil {
			return err
		}
	}
	return nil
}

func (m Mount) is(entry *mountinfo.Info) bool {
	return entry.FSType == fsType && deviceOf(entry) == m.device && entry.Source == m.source
}

// The ways to unmount, as the kernel's flags.
const (
	ifIdle = 0
	lazily = unix.MNT_DETACH // programs keep the files that they have open
	// abruptly also fails every request in progress, but only for root.
	abruptly = unix.MNT_DETACH | unix.MNT_FORCE
)

// abort fails the mount's requests, now and later. Its owner may do that wherever
// the kernel's fusectl is mounted, as systemd has it.
func (m Mount) abort() {
	if file, err := os.OpenFile("/sys/fs/fuse/connections/"+strings.TrimPrefix(m.device, "0:")+"/abort", os.O_WRONLY, 0); err == nil {
		_, _ = file.WriteString("1") // the unmount that follows reports what matters
		file.Close()
	}
}

func unmount(dir string, how int) error {
	for try := 1; ; try++ {
		err := unmountOnce(dir, how)
		if !errors.Is(err, ErrBusy) || try == busyTries {
			return err
		}
		time.Sleep(retryPause)
	}
}

func unmountOnce(dir string, how int) error {
	err := fusermount.Unmount(dir, how)
	if errors.Is(err, unix.EBUSY) || err != nil && strings.HasSuffix(err.Error(), "busy") {
		return ErrBusy
	}
	return err
}
