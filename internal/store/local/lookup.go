package local

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/diskfile"
)

var (
	errDangling = errors.New("a symbolic link leads nowhere")
	errRootGone = errors.New("the store's directory has disappeared")
)

// open opens a key's file. It fails with store.ErrNotFound only on evidence that
// is no older than the call.
func (s *Store) open(key string) (diskfile.File, error) {
	// An array's metadata is read before its chunks, so this keeps them all from a
	// directory that has been renamed away, at no cost for each chunk.
	if name := path.Base(key); name == "zarr.json" || strings.HasPrefix(name, ".z") {
		s.refreshPath(key)
	}
	file, err := diskfile.Open(s.path(key))
	if isAbsent(err) {
		s.refreshPath(key)
		file, err = diskfile.Open(s.path(key))
	}
	if err != nil {
		err = cmp.Or(s.confirmMissing(key, err), store.ErrNotFound)
	}
	return file, err
}

// refreshPath makes the next lookup of key see what other machines have done. An
// NFS client believes what it knows of a name, even that it is missing, until the
// attributes of its directory are fetched again, which takes up to a minute: see
// "Directory entry caching" in nfs(5). Each directory decides about the next, so
// this goes downwards. It does so on any file system, since a link may lead to
// NFS, and elsewhere it costs one stat a level.
func (s *Store) refreshPath(key string) {
	if s.refreshDir(s.root) != nil {
		return // the lookup will meet the same error
	}
	for i := range len(key) {
		if key[i] == '/' && s.refreshDir(s.path(key[:i])) != nil {
			return
		}
	}
}

// refreshDir fetches a directory's attributes from the server.
func refreshDir(path string) error {
	var st unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_FORCE_SYNC, unix.STATX_MTIME|unix.STATX_CTIME, &st)
	if err == nil || isAbsent(err) {
		return err
	}
	// Old kernels and some sandboxes have no statx. Opening does as well, unless
	// the mount has the option nocto.
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err == nil {
		err = dir.Close()
	}
	return err
}

// confirmMissing returns nil if cause, the failure to open a key, means that it
// holds nothing. The kernel also says ENOENT when the data is merely out of
// reach: behind a link to an absent disk or to content that git-annex has not
// fetched, in a store that was moved, or on its way to a bucket.
func (s *Store) confirmMissing(key string, cause error) error {
	if !isAbsent(cause) {
		return cause
	}
	var st unix.Stat_t
	for wanted := key; key != ""; key = store.Parent(key) {
		if err := unix.Lstat(s.path(key), &st); isAbsent(err) {
			continue
		} else if err != nil {
			return err
		}
		if st.Mode&unix.S_IFMT == unix.S_IFLNK && unix.Stat(s.path(key), &st) != nil {
			return fmt.Errorf("%w: %q", errDangling, key)
		}
		if key == wanted && st.Mode&unix.S_IFMT == unix.S_IFREG && errors.Is(cause, unix.ENOENT) {
			return diskfile.ErrWithheld // or it is new, which another look will show
		}
		return nil
	}
	return s.checkRoot()
}

func (s *Store) checkRoot() error {
	var st unix.Stat_t
	if err := unix.Stat(s.path("."), &st); isAbsent(err) {
		return errRootGone
	} else if err != nil || st.Dev == s.device {
		return err
	}
	// An empty directory on another device is the bare mount point of a disk
	// that has gone. With content, it is the same disk mounted again.
	if entries, err := os.ReadDir(s.root); err != nil || len(entries) == 0 {
		return errRootGone
	}
	return nil
}

func isAbsent(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR)
}
