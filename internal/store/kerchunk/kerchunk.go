// Package kerchunk shows a file of Kerchunk references, of version 0 or 1, as a
// read-only store. Each key is data in that file, or a range of another.
//
// References are made again when their files change, and old offsets into a new file
// would give wrong bytes. So the file is looked at whenever a node's document is asked
// for, which is before any chunk is read, and is read again if it has changed.
package kerchunk

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/reference"
)

// remoteTrust is how long a look at a remote file stands, so that listing a hierarchy
// does not cost a request a node.
const remoteTrust = time.Second

// ErrReadOnly refuses a write to references.
var ErrReadOnly = fmt.Errorf("%w: zarrfs does not write through Kerchunk references", store.ErrReadOnly)

// Options are the choices about a file of references.
type Options struct {
	Key      string // of the file
	Memory   int64  // bounds the file's text, and its index
	Follower *reference.Follower
}

// Store is a store.Store of references.
type Store struct {
	reference.ReadOnly
	files   store.Store
	options Options
	current atomic.Pointer[state]
	check   store.Recheck
}

// state is one version of the file.
type state struct {
	index
	info store.Info
}

var _ store.Store = (*Store)(nil)

// Open reads a file of references from the store that holds it. If it succeeds, the
// Store owns that store and the Follower.
func Open(ctx context.Context, files store.Store, o Options) (*Store, error) {
	s := &Store{files: files, options: o}
	if err := s.refresh(ctx); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *Store) load(ctx context.Context) error {
	file, info, err := s.files.Get(ctx, s.options.Key, store.Request{Limit: s.options.Memory})
	if errors.Is(err, store.ErrTooLarge) {
		return (&builder{limit: s.options.Memory}).tooLarge()
	} else if err != nil {
		return err
	}
	x, err := parse(ctx, file, s.options.Memory)
	if err == nil {
		s.current.Store(&state{x, info})
	}
	return err
}

// refresh reads the file unless it is known to be unchanged. One that has no version
// is read only once.
func (s *Store) refresh(ctx context.Context) error {
	var lifetime time.Duration
	if s.files.Traits().Remote {
		lifetime = remoteTrust
	}
	return s.check.Do(ctx, time.Now, lifetime, func() error {
		known := s.current.Load()
		if known == nil {
			return s.load(ctx)
		}
		if known.info.Version == store.Any {
			return nil
		}
		info, err := s.files.Stat(ctx, s.options.Key)
		if err == nil && info.Version != known.info.Version {
			err = s.load(ctx)
		}
		if err != nil {
			return fmt.Errorf("the file of references: %w", reference.Required(err))
		}
		return nil
	})
}

// find returns nil for a key that holds nothing.
func (s *Store) find(ctx context.Context, key string) (*entry, time.Time, error) {
	err := store.CheckKey(key)
	if err == nil && isNodeDocument(key) {
		err = s.refresh(ctx)
	}
	now := s.current.Load()
	if at, found := now.search(key); found && err == nil {
		return &now.index[at], now.info.Modified, nil
	}
	return nil, time.Time{}, err
}

func (e *entry) target() reference.Target {
	return reference.Target{Location: *e.location, Range: e.part}
}

// Get implements store.Store.
func (s *Store) Get(ctx context.Context, key string, r store.Request) (_ []byte, _ store.Info, err error) {
	defer store.Annotate(&err, "get", key)
	switch e, modified, err := s.find(ctx, key); {
	case err != nil:
		return nil, store.Info{}, err
	case e == nil:
		return nil, store.Info{}, r.Missing()
	case e.location == nil:
		return reference.Inline(e.data, reference.Describe(e.data, modified), r)
	default:
		return s.options.Follower.Get(ctx, e.target(), r)
	}
}

// Stat implements store.Store.
func (s *Store) Stat(ctx context.Context, key string) (_ store.Info, err error) {
	defer store.Annotate(&err, "stat", key)
	switch e, modified, err := s.find(ctx, key); {
	case err != nil:
		return store.Info{}, err
	case e == nil:
		return store.Info{}, store.ErrNotFound
	case e.location == nil:
		return reference.Describe(e.data, modified), nil
	default:
		return s.options.Follower.Stat(ctx, e.target())
	}
}

// List implements store.Store.
func (s *Store) List(ctx context.Context, prefix string) (entries []store.Entry, err error) {
	defer store.Annotate(&err, "list", prefix)
	if err := store.CheckPrefix(prefix); err != nil {
		return nil, err
	}
	if err := s.refresh(ctx); err != nil {
		return nil, err
	}
	x, dir := s.current.Load().index, store.DirPrefix(prefix)
	for at, _ := x.search(dir); at < len(x) && strings.HasPrefix(x[at].key, dir); {
		entry, _ := store.Child(prefix, x[at].key)
		if entries, at = append(entries, entry), at+1; entry.IsDir {
			at, _ = x.search(dir + entry.Name + "0") // "0" follows "/"
		}
	}
	return store.Tidy(entries), nil
}

// Traits implements store.Store.
func (s *Store) Traits() store.Traits {
	return store.Traits{Remote: s.options.Follower.Remote(), Indexed: true}
}

func (s *Store) String() string {
	return strings.TrimRight(s.files.String(), "/") + "/" + s.options.Key
}

// Close implements store.Store.
func (s *Store) Close() error {
	s.options.Follower.Close()
	return s.files.Close()
}
