package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/diskfile"
)

const (
	// maxUnsynced is how many changed directories a write leaves for Sync before
	// it syncs them itself.
	maxUnsynced = 1 << 14
	// syncWorkers lets a journal commit serve many directories at once.
	syncWorkers = 16
)

// Put implements store.Store, by the protocol at diskfile.Acquire.
func (s *Store) Put(ctx context.Context, key string, ifVersion store.Version, parts ...[]byte) (_ store.Version, err error) {
	defer store.Annotate(&err, "put", key)
	if err := s.checkWrite(key); err != nil {
		return store.Any, err
	}
	s.refreshPath(key) // or the write could go to a directory that has been moved away
	version, err := s.replace(ctx, key, ifVersion, parts)
	if err != nil {
		return store.Any, err
	}
	s.changed(ctx, key)
	return version, nil
}

func (s *Store) replace(ctx context.Context, key string, ifVersion store.Version, parts [][]byte) (store.Version, error) {
	lock, err := diskfile.Acquire(ctx, s.path(key))
	if errors.Is(err, fs.ErrNotExist) {
		if err := s.checkVersion(ctx, key, ifVersion); err != nil {
			return store.Any, err
		}
		if err = s.makeDir(store.Parent(key)); err == nil {
			lock, err = diskfile.Acquire(ctx, s.path(key))
		}
	}
	if err != nil {
		return store.Any, err
	}
	defer lock.Release()
	if err := s.checkVersion(ctx, key, ifVersion); err != nil {
		return store.Any, lock.Explain(err)
	}
	if err := lock.WriteParts(parts); err != nil {
		return store.Any, err
	}
	return lock.Replace(ifVersion)
}

// makeDir never makes the root: chunks must not land where a disk used to be.
func (s *Store) makeDir(prefix string) error {
	if prefix == "" {
		return errRootGone
	}
	err := os.Mkdir(s.path(prefix), 0o777)
	if errors.Is(err, fs.ErrNotExist) {
		if err = s.makeDir(store.Parent(prefix)); err == nil {
			err = os.Mkdir(s.path(prefix), 0o777)
		}
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return diskfile.Cause(err)
}

// Delete implements store.Store. Emptied directories stay, because another
// writer may be about to use them.
func (s *Store) Delete(ctx context.Context, key string, ifVersion store.Version) (err error) {
	defer store.Annotate(&err, "delete", key)
	if err := s.checkWrite(key); err != nil {
		return err
	}
	s.refreshPath(key)
	lock, err := diskfile.Acquire(ctx, s.path(key))
	if err != nil {
		if err := s.confirmMissing(key, err); err != nil {
			return err
		}
		return ifVersion.Check(store.Absent)
	}
	if err = lock.Explain(s.checkVersion(ctx, key, ifVersion)); err == nil {
		err = unix.Unlink(s.path(key))
	}
	lock.Release()
	if err != nil && !errors.Is(err, unix.ENOENT) {
		return err
	}
	s.changed(ctx, key)
	return nil
}

// DeletePrefix implements store.Store. It removes a symbolic link, never what
// the link leads to.
func (s *Store) DeletePrefix(ctx context.Context, prefix string) (err error) {
	defer store.Annotate(&err, "delete under", prefix)
	if err := s.checkWrite(prefix); err != nil {
		return err
	}
	s.refreshPath(prefix)
	if _, err := os.Stat(s.path(prefix) + "/."); err != nil {
		return s.confirmMissing(prefix, diskfile.Cause(err))
	}
	defer s.changed(ctx, prefix)
	return diskfile.Cause(os.RemoveAll(s.path(prefix)))
}

func (s *Store) checkWrite(key string) error {
	if !s.writable {
		return store.ErrReadOnly
	}
	if strings.Contains(key+"/", diskfile.LockSuffix+"/") {
		return fmt.Errorf("%w: %s is reserved for lock files", store.ErrBadKey, diskfile.LockSuffix)
	}
	return cmp.Or(store.CheckKey(key), s.checkRoot())
}

func (s *Store) checkVersion(ctx context.Context, key string, ifVersion store.Version) error {
	if ifVersion == store.Any {
		return nil
	}
	info, err := s.stat(ctx, key)
	if diskfile.WasOvertaken(err) {
		return store.ErrChanged
	} else if err != nil {
		return err
	}
	return ifVersion.Check(info.Version)
}

// changed leaves every directory above key for Sync. Any of them may be new,
// and whoever made it may never sync it.
func (s *Store) changed(ctx context.Context, key string) {
	s.mu.Lock()
	for key != "" {
		key = store.Parent(key)
		s.unsynced[key] = struct{}{}
	}
	full := len(s.unsynced) >= maxUnsynced
	s.mu.Unlock()
	if full {
		_ = s.Sync(ctx) // a failure is remembered for the caller's own Sync
	}
}

// Sync implements store.Store. A directory that fails is tried again by the next
// Sync. After EIO the kernel may have dropped the change and would then report
// success, so that failure is final.
func (s *Store) Sync(context.Context) error {
	s.syncing.Lock()
	defer s.syncing.Unlock()
	s.mu.Lock()
	dirs := s.unsynced
	s.unsynced = map[string]struct{}{}
	s.mu.Unlock()

	var group errgroup.Group
	group.SetLimit(syncWorkers)
	for dir := range dirs {
		group.Go(func() error { return s.syncOne(dir) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return s.broken
}

func (s *Store) syncOne(dir string) (err error) {
	defer store.Annotate(&err, "sync directory", dir)
	if err = s.syncDir(s.path(dir)); err != nil {
		err = s.confirmMissing(dir, err) // it may have been deleted since
	}
	if err == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if errors.Is(err, unix.EIO) {
		s.broken = fmt.Errorf("an earlier sync of directory %q failed: %w", dir, err)
	} else {
		s.unsynced[dir] = struct{}{}
	}
	return err
}
