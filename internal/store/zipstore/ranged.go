package zipstore

import (
	"archive/zip"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zarrfs/zarrfs/internal/store"
)

// readAttempts bounds the reads of an archive that keeps being replaced.
const readAttempts = 3

var (
	// ErrNoArchive means that the store has no object under the archive's key. It is not
	// store.ErrNotFound, which would turn the archive's chunks into fill values.
	ErrNoArchive = errors.New("the zip file does not exist")

	errReplaced = errors.New("the zip file was replaced while it was being read")
)

// Ranged is a read-only store.Store in a zip file that is an object of another store.
//
// Each request names the version whose directory is held. An answer that needs no bytes,
// such as that a key is missing, is given once the version is found to stand.
type Ranged struct {
	parent   store.Store
	key      string
	name     string
	inflated *inflatedCache

	check store.Recheck
	held  atomic.Pointer[rangedArchive]
}

var _ store.Store = (*Ranged)(nil)

// rangedArchive is one version of the zip file.
type rangedArchive struct {
	holder
	archive
	broken  error    // why it has no entries
	isStore bool     // it has metadata
	starts  sync.Map // *zip.File to the offset of its data
}

// OpenRanged reads the directory of the archive at a key. The result owns parent, and
// has the given name.
func OpenRanged(ctx context.Context, parent store.Store, key, name, scratch string) (*Ranged, error) {
	s := &Ranged{parent: parent, key: key, name: name, inflated: newInflatedCache(scratch)}
	if err := s.refresh(ctx); err != nil {
		return nil, err
	}
	if err := s.held.Load().broken; err != nil {
		return nil, err
	}
	return s, nil
}

// refresh returns once the archive that is held has been the store's since the call.
func (s *Ranged) refresh(ctx context.Context) error {
	return s.check.Do(ctx, time.Now, 0, func() (err error) {
		if a := s.held.Load(); a != nil && a.info.Size > 0 {
			if _, err := a.fetch(ctx, 0, 1, nil); !errors.Is(err, errReplaced) {
				return err
			}
		}
		for range readAttempts {
			if err = s.load(ctx); !errors.Is(err, errReplaced) {
				break
			}
		}
		return err
	})
}

func (s *Ranged) load(ctx context.Context) error {
	// Unlike a Stat, a ranged Get gives a version that a later change cannot share.
	_, info, err := s.parent.Get(ctx, s.key, store.Request{Length: 1})
	if errors.Is(err, store.ErrNotFound) {
		return ErrNoArchive
	} else if err != nil && !errors.Is(err, store.ErrRange) { // which means that it is empty
		return fetchError{err}
	}
	if old := s.held.Load(); old != nil && old.info.Size == 0 && info.Size == 0 {
		return nil
	}
	a := &rangedArchive{holder: holder{s.parent, s.key, info}}
	if err := a.readDirectory(ctx); isFetchError(err) {
		return err
	} else if err != nil {
		a.broken = fmt.Errorf("%w: %w", store.ErrDamaged, err)
	}
	s.held.Store(a)
	return nil
}

func (a *rangedArchive) readDirectory(ctx context.Context) (err error) {
	d := &directoryReader{size: a.info.Size, heldAt: max(a.info.Size-tailSize, 0), fetch: func(offset, length int64) ([]byte, error) {
		return a.fetch(ctx, offset, length, nil)
	}}
	if d.held, err = d.fetch(d.heldAt, d.size-d.heldAt); err != nil {
		return err
	}
	if a.reader, err = readDirectory(d, d.size); err != nil {
		return err
	}
	d.fetch, d.held = nil, nil
	a.file.Info, a.names = a.info, newNaming(a.reader.File)
	a.index(a.topFolder())
	a.isStore = slices.ContainsFunc(a.keys, store.IsMetadata)
	return nil
}

// view runs read on the archive as it is during the call. read reports whether it has
// fetched anything, which proves that.
func (s *Ranged) view(ctx context.Context, read func(*rangedArchive) (fetched bool, err error)) error {
	for attempt := 1; ; attempt++ {
		a := s.held.Load()
		fetched, err := false, a.broken
		if err == nil {
			fetched, err = read(a)
		}
		if fetched && err == nil || isFetchError(err) && !errors.Is(err, errReplaced) {
			return err
		}
		if err := s.refresh(ctx); err != nil {
			return err
		}
		if s.held.Load() == a {
			return err
		}
		if attempt == readAttempts {
			return errReplaced
		}
	}
}

// find returns an entry that can be read.
func (a *rangedArchive) find(key string) (object, error) {
	o, ok := a.objects[key]
	if !ok {
		return o, store.ErrNotFound
	}
	if a.info.Version == store.Any {
		o.version = store.Any
	}
	return o, damaged(o.check())
}

// damaged marks an error that is the archive's own.
func damaged(err error) error {
	if err == nil || isFetchError(err) {
		return err
	}
	return fmt.Errorf("%w: %w", store.ErrDamaged, err)
}

// Get implements store.Store.
func (s *Ranged) Get(ctx context.Context, key string, r store.Request) (data []byte, info store.Info, err error) {
	defer store.Annotate(&err, "get", key)
	if err := store.CheckKey(key); err != nil {
		return nil, store.Info{}, err
	}
	err = s.view(ctx, func(a *rangedArchive) (fetched bool, _ error) {
		o, err := a.find(key)
		if errors.Is(err, store.ErrNotFound) {
			return false, r.Missing()
		} else if err != nil {
			return false, err
		}
		info = o.info()
		offset, length, err := r.Span(info)
		if err != nil {
			return false, err
		}
		data = r.Destination(length)
		fetched, err = s.read(ctx, a, o, data, offset)
		return fetched, damaged(err)
	})
	if err != nil {
		return nil, store.Info{}, err
	}
	return data, info, nil
}

func (s *Ranged) read(ctx context.Context, a *rangedArchive, o object, p []byte, offset int64) (fetched bool, err error) {
	o.open = func() (io.ReadCloser, error) { return a.open(ctx, o) }
	whole := int64(len(p)) == o.info().Size
	switch {
	case whole && (o.Method != zip.Store || len(p) <= windowSize):
		return len(p) > 0, o.readAll(p)
	case o.Method != zip.Store, !whole && o.version == store.Any: // Without a version, only the CRC shows a replacement.
		return false, s.inflated.readAt(o, p, offset)
	}
	start, _, err := a.locate(ctx, o, 0)
	if err != nil {
		return false, err
	}
	data, err := a.fetch(ctx, start+offset, int64(len(p)), p)
	if copy(p, data); err == nil && whole && crc32.ChecksumIEEE(p) != o.CRC32 {
		err = zip.ErrChecksum
	}
	return true, err
}

// Stat implements store.Store.
func (s *Ranged) Stat(ctx context.Context, key string) (info store.Info, err error) {
	defer store.Annotate(&err, "stat", key)
	if err := store.CheckKey(key); err != nil {
		return store.Info{}, err
	}
	err = s.view(ctx, func(a *rangedArchive) (bool, error) {
		o, err := a.find(key)
		if err == nil {
			info = o.info()
		}
		return false, err
	})
	if err != nil {
		return store.Info{}, err
	}
	return info, nil
}

// List implements store.Store.
func (s *Ranged) List(ctx context.Context, prefix string) (entries []store.Entry, err error) {
	defer store.Annotate(&err, "list", prefix)
	if err := store.CheckPrefix(prefix); err != nil {
		return nil, err
	}
	err = s.view(ctx, func(a *rangedArchive) (bool, error) {
		entries = slices.Compact(store.AppendChildren(nil, prefix, store.Under(a.keys, prefix)...))
		return false, nil
	})
	if err != nil {
		return nil, err
	}
	return store.Tidy(entries), nil
}

// Put implements store.Store.
func (*Ranged) Put(context.Context, string, store.Version, ...[]byte) (store.Version, error) {
	return store.Any, store.ErrReadOnly
}

// Delete implements store.Store.
func (*Ranged) Delete(context.Context, string, store.Version) error { return store.ErrReadOnly }

// DeletePrefix implements store.Store.
func (*Ranged) DeletePrefix(context.Context, string) error { return store.ErrReadOnly }

// Sync implements store.Store.
func (*Ranged) Sync(context.Context) error { return nil }

// Traits implements store.Store.
func (s *Ranged) Traits() store.Traits { return store.Traits{Remote: s.parent.Traits().Remote} }

func (s *Ranged) String() string { return s.name }

// Close implements store.Store.
func (s *Ranged) Close() error {
	s.inflated.purge()
	return s.parent.Close()
}
