package zipstore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/zarrfs/zarrfs/internal/lru"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/diskfile"
)

// An archive that is remembered holds no descriptor, only its directory.
const (
	maxArchives = 1024
	maxEntries  = 1 << 20 // of all of them, unless one alone has more
)

var errInArchive = fmt.Errorf("%w: a zip file can be written only where it is mounted by itself, from a disk", store.ErrReadOnly)

// IsArchiveName reports whether a name or a path is one that zipped stores have.
func IsArchiveName(name string) bool {
	extension := strings.ToLower(path.Ext(name))
	return extension == ".zip" || extension == ".ozx"
}

// Unfolded is a store whose zip files are read-only directories of the same names.
//
// One that is broken or holds no Zarr metadata looks empty, so that nobody finds a node in
// it. Its chunks are errors all the same, for those who found one earlier.
type Unfolded struct {
	store.Store
	inflated *inflatedCache

	mu       sync.Mutex
	archives *lru.Cache[string, *Ranged]
}

var (
	_ store.Dated          = (*Unfolded)(nil)
	_ store.PartlyWritable = (*Unfolded)(nil)
)

// Unfold returns a store that owns parent. Keys outside zip files cost what they did.
func Unfold(parent store.Store, scratch string) *Unfolded {
	return &Unfolded{Store: parent, inflated: newInflatedCache(scratch), archives: lru.New[string, *Ranged](maxEntries, maxArchives)}
}

// archivesAround yields each key at or above a prefix that is named like an archive.
func archivesAround(prefix string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for ; prefix != ""; prefix = store.Parent(prefix) {
			if IsArchiveName(prefix) && !yield(prefix) {
				return
			}
		}
	}
}

// isNoFile reports whether an error means that there is no zip file, or a directory instead.
func isNoFile(err error) bool {
	return errors.Is(err, ErrNoArchive) || errors.Is(err, store.ErrNotFound) || errors.Is(err, diskfile.ErrNotRegular)
}

// route runs read on the store that holds what lies in the directory dir, and gives it the
// number of bytes to cut from a key. A true directory is asked first, whatever its name.
func (u *Unfolded) route(ctx context.Context, dir string, read func(s store.Store, cut int) (found bool, err error)) error {
	for key := range archivesAround(dir) {
		if known, ok := u.known(key); ok && known.held.Load() != nil {
			if _, err := read(known, len(key)+1); !errors.Is(err, ErrNoArchive) && !errors.Is(err, diskfile.ErrNotRegular) {
				return err
			}
			u.forget(key)
		}
	}
	found, outcome := read(u.Store, 0)
	if found {
		return outcome
	}
	for key := range archivesAround(dir) {
		archive, err := u.open(ctx, key)
		if err == nil {
			_, err = read(archive, len(key)+1)
			return err
		}
		// A bucket that may not be listed denies what it lacks.
		if !isNoFile(err) && (!u.Traits().Remote || !errors.Is(err, fs.ErrPermission)) {
			return err
		}
	}
	return outcome
}

func (u *Unfolded) known(key string) (*Ranged, bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.archives.Get(key)
}

func (u *Unfolded) forget(key string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.archives.Remove(key)
}

// open shares the reading of a directory among concurrent callers.
func (u *Unfolded) open(ctx context.Context, key string) (*Ranged, error) {
	u.mu.Lock()
	s, ok := u.archives.Get(key)
	if !ok {
		s = &Ranged{parent: u.Store, key: key, inflated: u.inflated}
		u.archives.Add(key, s, 0)
	}
	u.mu.Unlock()
	if err := s.refresh(ctx); err != nil {
		u.forget(key)
		return nil, err
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.archives.Add(key, s, int64(len(s.held.Load().keys)))
	return s, nil
}

// hides reports whether a failure is that of an archive in which there is no node to find.
func hides(s store.Store, err error) bool {
	archive, ok := s.(*Ranged)
	return ok && (err == nil || errors.Is(err, store.ErrDamaged)) && !archive.held.Load().isStore
}

// mayLieInArchive reports whether the parent would answer so for a key inside a zip file.
func mayLieInArchive(err error) bool {
	return errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrChanged) || errors.Is(err, fs.ErrPermission)
}

// Get implements store.Store.
func (u *Unfolded) Get(ctx context.Context, key string, r store.Request) (data []byte, info store.Info, err error) {
	if err := store.CheckKey(key); err != nil {
		return u.Store.Get(ctx, key, r)
	}
	err = u.route(ctx, store.Parent(key), func(s store.Store, cut int) (_ bool, err error) {
		if data, info, err = s.Get(ctx, key[cut:], r); err != nil && hides(s, err) && store.IsMetadata(key) {
			err = r.Missing()
		}
		return !mayLieInArchive(err), err
	})
	return data, info, err
}

// Stat implements store.Store.
func (u *Unfolded) Stat(ctx context.Context, key string) (info store.Info, err error) {
	if err := store.CheckKey(key); err != nil {
		return u.Store.Stat(ctx, key)
	}
	err = u.route(ctx, store.Parent(key), func(s store.Store, cut int) (_ bool, err error) {
		info, err = s.Stat(ctx, key[cut:])
		return !mayLieInArchive(err), err
	})
	return info, err
}

// List implements store.Store. It opens none of the archives that it names.
func (u *Unfolded) List(ctx context.Context, prefix string) (entries []store.Entry, err error) {
	if err := store.CheckPrefix(prefix); err != nil {
		return u.Store.List(ctx, prefix)
	}
	err = u.route(ctx, prefix, func(s store.Store, cut int) (_ bool, err error) {
		if entries, err = s.List(ctx, prefix[min(cut, len(prefix)):]); hides(s, err) {
			entries, err = nil, nil
		}
		for i, e := range entries {
			entries[i].IsDir = e.IsDir || cut == 0 && IsArchiveName(e.Name)
		}
		return len(entries) > 0 || err != nil && !errors.Is(err, store.ErrNoListing) && !mayLieInArchive(err), err
	})
	return entries, err
}

// archiveAround returns the key of the zip file at or above a prefix, or "".
func (u *Unfolded) archiveAround(ctx context.Context, prefix string) (string, error) {
	for key := range archivesAround(prefix) {
		if _, err := u.Store.Stat(ctx, key); !isNoFile(err) {
			return key, err
		}
	}
	return "", nil
}

// CheckWritable implements store.PartlyWritable.
func (u *Unfolded) CheckWritable(ctx context.Context, prefix string) error {
	key, err := u.archiveAround(ctx, prefix)
	if err == nil && key != "" {
		err = fmt.Errorf("%q: %w", key, errInArchive)
	}
	return err
}

// Put implements store.Store.
func (u *Unfolded) Put(ctx context.Context, key string, ifVersion store.Version, parts ...[]byte) (store.Version, error) {
	if err := u.CheckWritable(ctx, key); err != nil {
		return store.Any, err
	}
	return u.Store.Put(ctx, key, ifVersion, parts...)
}

// Delete implements store.Store.
func (u *Unfolded) Delete(ctx context.Context, key string, ifVersion store.Version) error {
	if err := u.CheckWritable(ctx, key); err != nil {
		return err
	}
	return u.Store.Delete(ctx, key, ifVersion)
}

// DeletePrefix implements store.Store.
func (u *Unfolded) DeletePrefix(ctx context.Context, prefix string) error {
	if err := u.CheckWritable(ctx, prefix); err != nil {
		return err
	}
	return u.Store.DeletePrefix(ctx, prefix)
}

// LastChange implements store.Dated. All that an archive holds counts as changed with it.
func (u *Unfolded) LastChange(ctx context.Context, prefix string, limit int) (time.Time, int, error) {
	if u.Traits().Remote {
		return time.Time{}, 0, errors.ErrUnsupported
	}
	key, err := u.archiveAround(ctx, prefix)
	if err != nil {
		return time.Time{}, 0, err
	}
	if key != "" {
		prefix = key
	}
	return store.LastChange(ctx, u.Store, prefix, limit)
}

// Close implements store.Store.
func (u *Unfolded) Close() error {
	u.inflated.purge()
	return u.Store.Close()
}
