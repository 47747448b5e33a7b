package daemon

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Limits on logs.
const (
	// maxLogSize is when NAME becomes NAME.1, replacing the previous one.
	maxLogSize = 8 << 20
	// maxOldLogs is how many logs of ended mounts the default directory keeps.
	maxOldLogs = 50
)

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9_]+`)

// LogFile is a log of bounded size. It is safe for concurrent use, and lasts as
// long as the process.
type LogFile struct {
	Path     string
	asStderr bool
	limit    int64

	mu   sync.Mutex
	file *os.File
}

// OpenLog appends to a file. With asStderr the file also becomes the process's
// standard error, so that it catches crashes and what helpers print.
func OpenLog(path string, asStderr bool) (*LogFile, error) {
	l := &LogFile{Path: path, asStderr: asStderr, limit: maxLogSize}
	return l, l.reopen()
}

func (l *LogFile) reopen() error {
	file, err := os.OpenFile(l.Path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	// The lock tells pruneLogs that the mount is alive.
	_ = unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB)
	if l.file != nil {
		l.file.Close()
	}
	l.file = file
	if l.asStderr {
		return os.NewSyscallError("dup3", unix.Dup3(int(file.Fd()), unix.Stderr, 0))
	}
	return nil
}

func (l *LogFile) Write(record []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	info, err := l.file.Stat()
	if err == nil && info.Mode().IsRegular() && info.Size()+int64(len(record)) > l.limit {
		if err := l.rotate(info); err != nil {
			return 0, err
		}
	}
	return l.file.Write(record)
}

func (l *LogFile) rotate(open os.FileInfo) error {
	// Another mount that shares the file may have rotated it already.
	if named, err := os.Stat(l.Path); err == nil && os.SameFile(named, open) && os.Rename(l.Path, l.Path+".1") != nil {
		return l.file.Truncate(0)
	}
	return l.reopen()
}

// DefaultLog returns the path for the log of a mount point, and makes room.
func DefaultLog(mountPoint string) (string, error) {
	var failures []error
	for _, dir := range logDirs() {
		if Within(dir, mountPoint) {
			continue
		}
		if err := makeOwnDir(dir); err != nil {
			failures = append(failures, err)
			continue
		}
		pruneLogs(dir)
		label := unsafeInName.ReplaceAllString(filepath.Base(mountPoint), "_")
		// A home directory may be shared by many machines.
		host, _ := os.Hostname()
		digest := sha256.Sum256([]byte(host + mountPoint))
		return filepath.Join(dir, fmt.Sprintf("%.64s-%x.log", label, digest[:4])), nil
	}
	return "", fmt.Errorf("found no place for a log; use --log-file: %w", errors.Join(failures...))
}

func logDirs() (dirs []string) {
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		dirs = append(dirs, filepath.Join(state, "zarrfs"))
	}
	if os.Geteuid() == 0 {
		dirs = append(dirs, "/var/log/zarrfs")
	}
	if home := os.Getenv("HOME"); filepath.IsAbs(home) {
		dirs = append(dirs, filepath.Join(home, ".local", "state", "zarrfs"))
	}
	own := fmt.Sprintf("zarrfs-%d", os.Geteuid())
	return append(dirs, filepath.Join("/var/tmp", own), filepath.Join("/tmp", own))
}

// makeOwnDir refuses a directory in which another user could plant a link.
func makeOwnDir(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	info, err := os.Lstat(dir)
	if err != nil {
		return err
	}
	if !info.IsDir() || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() || info.Mode()&0o022 != 0 {
		return fmt.Errorf("%s is not yours alone", dir)
	}
	return os.NewSyscallError("writing to "+dir, unix.Access(dir, unix.W_OK))
}

// pruneLogs removes the oldest logs that no daemon has open.
func pruneLogs(dir string) {
	entries, _ := os.ReadDir(dir)
	var ended []os.FileInfo
	for _, entry := range entries {
		info, err := entry.Info()
		if err == nil && info.Mode().IsRegular() && filepath.Ext(info.Name()) == ".log" && !isLocked(filepath.Join(dir, info.Name())) {
			ended = append(ended, info)
		}
	}
	slices.SortFunc(ended, func(a, b os.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, info := range ended[min(len(ended), maxOldLogs):] {
		os.Remove(filepath.Join(dir, info.Name()))
		os.Remove(filepath.Join(dir, info.Name()+".1"))
	}
}

func isLocked(path string) bool {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return true
	}
	defer file.Close()
	return unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil
}
