// Package zipstore is a store in a zip file, read in place. A Store is a file on a
// disk. A Ranged is an object of another store, and an Unfolded is all such objects.
//
// Only a Store can be written. Changes are staged in a scratch file. Sync writes a new archive beside the old
// one and renames it into place. Every call first checks whether another program
// has changed the archive.
//
// Lock order: Store.writing, the archive's lock file, Store.mu, inflatedCache.mu.
// The archive and the stage are read under either of the first and third, and
// changed under both; so reads go on while Sync writes.
package zipstore

import (
	"archive/zip"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/diskfile"
)

// Options are the choices about a zip store.
type Options struct {
	Writable bool
	Scratch  string // a directory for temporary data; "" is the system's
}

// Store is a store.Store in a zip file.
type Store struct {
	path     string
	options  Options
	inflated *inflatedCache

	writing  sync.Mutex
	lease    lease
	unsynced bool // the archive's rename is not yet durable

	mu      sync.RWMutex
	archive *archive // nil once closed
	stage   stage
}

var (
	_ store.Store = (*Store)(nil)
	_ store.Dated = (*Store)(nil)
)

// Open returns the store in an existing zip file.
func Open(path string, o Options) (*Store, error) {
	// Sync must replace the archive, not a link to it.
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, err
	}
	if path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	if o.Writable {
		if err := cmp.Or(unix.Access(path, unix.W_OK), unix.Access(filepath.Dir(path), unix.W_OK)); err != nil {
			return nil, fmt.Errorf("the zip file and its directory must be writable: %w", err)
		}
	}
	a, err := openArchive(path)
	if err != nil {
		return nil, err
	}
	a.index(a.topFolder())
	return &Store{path: path, options: o, archive: a, inflated: newInflatedCache(o.Scratch)}, nil
}

// view runs read on the archive as it now is.
func (s *Store) view(ctx context.Context, read func() error) error {
	return diskfile.Reread(ctx, func() error { return s.viewOnce(read) })
}

func (s *Store) viewOnce(read func() error) error {
	info, err := diskfile.Stat(s.path)
	s.mu.RLock()
	if err != nil || s.archive == nil || s.archive.file.Info.Version != info.Version {
		s.mu.RUnlock()
		s.writing.Lock()
		err := s.refresh()
		s.mu.RLock()
		s.writing.Unlock()
		if err != nil {
			s.mu.RUnlock()
			return err
		}
	}
	defer s.mu.RUnlock()
	return read()
}

// find describes a key, staged or not. A missing one has the version Absent.
func (s *Store) find(key string) store.Info {
	if c, ok := s.stage.changes[key]; ok {
		return c.info
	}
	if o, ok := s.archive.objects[key]; ok {
		return o.info()
	}
	return store.Info{Version: store.Absent}
}

// Get implements store.Store.
func (s *Store) Get(ctx context.Context, key string, r store.Request) (data []byte, info store.Info, err error) {
	defer store.Annotate(&err, "get", key)
	if err := store.CheckKey(key); err != nil {
		return nil, store.Info{}, err
	}
	err = s.view(ctx, func() (err error) {
		if info = s.find(key); info.Version == store.Absent {
			return r.Missing()
		}
		if c, ok := s.stage.changes[key]; ok {
			data, err = s.stage.read(c, r)
		} else {
			data, err = s.read(s.archive.objects[key], r)
			err = cmp.Or(s.archive.file.CheckUnmodified(), err) // a change explains a bad CRC
		}
		return err
	})
	if err != nil {
		return nil, store.Info{}, err
	}
	return data, info, nil
}

func (s *Store) read(o object, r store.Request) ([]byte, error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	offset, length, err := r.Span(o.info())
	if err != nil {
		return nil, err
	}
	data := r.Destination(length)
	switch {
	case length == o.info().Size:
		return data, o.readAll(data)
	case o.Method != zip.Store:
		return data, s.inflated.readAt(o, data, offset)
	}
	start, err := o.DataOffset()
	if err != nil {
		return nil, err
	}
	if _, err = s.archive.file.ReadAt(data, start+offset); errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return data, err
}

// Stat implements store.Store.
func (s *Store) Stat(ctx context.Context, key string) (info store.Info, err error) {
	defer store.Annotate(&err, "stat", key)
	if err := store.CheckKey(key); err != nil {
		return store.Info{}, err
	}
	err = s.view(ctx, func() error {
		if info = s.find(key); info.Version == store.Absent {
			return store.ErrNotFound
		} else if _, staged := s.stage.changes[key]; staged {
			return nil
		}
		return s.archive.objects[key].check()
	})
	if err != nil {
		return store.Info{}, err
	}
	return info, nil
}

// List implements store.Store.
func (s *Store) List(ctx context.Context, prefix string) (entries []store.Entry, err error) {
	defer store.Annotate(&err, "list", prefix)
	if err := store.CheckPrefix(prefix); err != nil {
		return nil, err
	}
	err = s.view(ctx, func() error {
		entries = slices.Compact(store.AppendChildren(nil, prefix, s.keysUnder(prefix)...))
		return nil
	})
	return store.Tidy(entries), err
}

// keysUnder returns the keys under a prefix that hold something.
func (s *Store) keysUnder(prefix string) (keys []string) {
	for _, key := range store.Under(s.archive.keys, prefix) {
		if _, staged := s.stage.changes[key]; !staged {
			keys = append(keys, key)
		}
	}
	return append(keys, s.stage.keysUnder(prefix)...)
}

// LastChange implements store.Dated. The dates of entries are whatever their
// writer chose, so everything counts as changed with the archive.
func (s *Store) LastChange(ctx context.Context, prefix string, _ int) (latest time.Time, _ int, err error) {
	defer store.Annotate(&err, "date", prefix)
	if err := store.CheckPrefix(prefix); err != nil {
		return time.Time{}, 0, err
	}
	err = s.view(ctx, func() error {
		var st unix.Stat_t
		if err := unix.Stat(s.path, &st); err != nil {
			return err
		}
		latest = diskfile.LastChange(&st)
		for key, c := range s.stage.changes {
			if store.Within(prefix, key) {
				latest = diskfile.Later(latest, c.info.Modified)
			}
		}
		return nil
	})
	return latest, 0, err
}

// Traits implements store.Store.
func (s *Store) Traits() store.Traits { return store.Traits{Writable: s.options.Writable} }

func (s *Store) String() string { return s.path }

// Close saves what is staged, if it can, and releases the files.
func (s *Store) Close() error {
	err := s.Sync(context.Background())
	s.writing.Lock()
	defer s.writing.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.archive != nil {
		s.adopt(nil)
	}
	s.stage.reset()
	return err
}
