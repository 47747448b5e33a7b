// Package local is a store in a directory: one file a key.
//
// Files are found by path on every call, so a store that another program
// deletes and writes again is seen as it now is. Symbolic links are followed. A
// key is missing only if its name is absent from a directory that is really
// there.
//
// Lock order: Store.syncing, then Store.mu. Neither is held while waiting for a
// file's lock.
package local

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/diskfile"
)

// Store is a store.Store in a directory.
type Store struct {
	root                string
	device              uint64 // of root, when opened
	writable            bool
	syncDir, refreshDir func(path string) error

	syncing sync.Mutex // a Sync waits for the one that took its directories
	broken  error      // a directory sync that trying again cannot mend

	mu       sync.Mutex
	unsynced map[string]struct{} // directories
}

var _ store.Store = (*Store)(nil)

// Open returns the store in an existing directory.
func Open(dir string, writable bool) (*Store, error) {
	root, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	var st unix.Stat_t
	if err := unix.Stat(root+"/.", &st); err != nil {
		return nil, err
	}
	if err := unix.Access(root, unix.W_OK); writable && errors.Is(err, unix.EROFS) {
		return nil, err
	}
	return &Store{
		root: root, device: st.Dev, writable: writable,
		syncDir: diskfile.SyncDir, refreshDir: refreshDir, unsynced: map[string]struct{}{},
	}, nil
}

func (s *Store) path(key string) string { return s.root + "/" + key }

// Get implements store.Store.
func (s *Store) Get(ctx context.Context, key string, r store.Request) (data []byte, info store.Info, err error) {
	defer store.Annotate(&err, "get", key)
	if err := store.CheckKey(key); err != nil {
		return nil, store.Info{}, err
	}
	err = diskfile.Reread(ctx, func() (err error) {
		data, info, err = s.read(key, r)
		return err
	})
	return data, info, err
}

func (s *Store) read(key string, r store.Request) ([]byte, store.Info, error) {
	file, err := s.open(key)
	if err != nil {
		if errors.Is(err, store.ErrNotFound) {
			err = r.Missing()
		}
		return nil, store.Info{}, err
	}
	defer file.Close()
	offset, length, err := r.Span(file.Info)
	if err != nil {
		return nil, store.Info{}, err
	}
	data := r.Destination(length)
	if _, err = file.ReadAt(data, offset); errors.Is(err, io.EOF) {
		err = diskfile.ErrModified
	} else if err == nil {
		err = file.CheckUnmodified()
	}
	if err != nil {
		return nil, store.Info{}, err
	}
	return data, file.Info, nil
}

// Stat implements store.Store.
func (s *Store) Stat(ctx context.Context, key string) (info store.Info, err error) {
	defer store.Annotate(&err, "stat", key)
	if err := store.CheckKey(key); err != nil {
		return store.Info{}, err
	}
	if info, err = s.stat(ctx, key); info.Version == store.Absent {
		return store.Info{}, store.ErrNotFound
	}
	return info, err
}

// stat reports a missing key as the version store.Absent.
func (s *Store) stat(ctx context.Context, key string) (info store.Info, err error) {
	err = diskfile.Reread(ctx, func() error {
		file, err := s.open(key)
		if err == nil {
			info = file.Info
			file.Close()
		}
		return err
	})
	if errors.Is(err, store.ErrNotFound) {
		return store.Info{Version: store.Absent}, nil
	}
	return info, err
}

// List implements store.Store.
func (s *Store) List(_ context.Context, prefix string) (_ []store.Entry, err error) {
	defer store.Annotate(&err, "list", prefix)
	if err := store.CheckPrefix(prefix); err != nil {
		return nil, err
	}
	s.refreshPath(store.DirPrefix(prefix))
	found, err := os.ReadDir(s.path(prefix))
	if err != nil {
		return nil, s.confirmMissing(prefix, diskfile.Cause(err))
	}
	entries := make([]store.Entry, 0, len(found))
	for _, e := range found {
		entry := store.Entry{Name: e.Name(), IsDir: e.IsDir()}
		if e.Type() == fs.ModeSymlink {
			target, err := os.Stat(s.path(store.Join(prefix, e.Name())))
			if entry.IsDir = err == nil && target.IsDir(); entry.IsDir && s.encloses(target, prefix) {
				continue
			}
		}
		if entry.IsDir || !strings.HasSuffix(entry.Name, diskfile.LockSuffix) {
			entries = append(entries, entry)
		}
	}
	return entries, nil
}

// encloses reports whether dir is on the way to prefix. A link to such a
// directory would make the hierarchy endless.
func (s *Store) encloses(dir fs.FileInfo, prefix string) bool {
	for path := filepath.Clean(s.path(prefix)); ; path = filepath.Dir(path) {
		if ancestor, err := os.Stat(path); err == nil && os.SameFile(dir, ancestor) {
			return true
		}
		if path == "/" {
			return false
		}
	}
}

// Traits implements store.Store.
func (s *Store) Traits() store.Traits { return store.Traits{Writable: s.writable} }

func (s *Store) String() string { return s.root }

// Close implements store.Store. No file stays open between calls.
func (*Store) Close() error { return nil }
