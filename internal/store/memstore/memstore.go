// Package memstore is a store in memory, for tests.
//
// Stored slices are never modified, and a version is never used twice.
package memstore

import (
	"bytes"
	"context"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/zarrfs/zarrfs/internal/store"
)

// Store is a writable store.Store.
type Store struct {
	mu      sync.RWMutex
	objects map[string]object
	puts    int
	clock   time.Time            // of the last change; no two share a time
	changed map[string]time.Time // by key and by every prefix of one
}

var (
	_ store.Store = (*Store)(nil)
	_ store.Dated = (*Store)(nil)
)

type object struct {
	data []byte
	info store.Info
}

// New returns an empty store.
func New() *Store {
	return &Store{objects: map[string]object{}, clock: time.Now(), changed: map[string]time.Time{}}
}

// Get implements store.Store.
func (s *Store) Get(_ context.Context, key string, r store.Request) (_ []byte, _ store.Info, err error) {
	defer store.Annotate(&err, "get", key)
	o, err := s.find(key, r)
	if err != nil {
		return nil, store.Info{}, err
	}
	offset, length, err := r.Span(o.info)
	if err != nil {
		return nil, store.Info{}, err
	}
	data := r.Destination(length)
	copy(data, o.data[offset:])
	return data, o.info, nil
}

// Stat implements store.Store.
func (s *Store) Stat(_ context.Context, key string) (_ store.Info, err error) {
	defer store.Annotate(&err, "stat", key)
	o, err := s.find(key, store.Request{})
	return o.info, err
}

func (s *Store) find(key string, r store.Request) (object, error) {
	if err := store.CheckKey(key); err != nil {
		return object{}, err
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	o, ok := s.objects[key]
	if !ok {
		return object{}, r.Missing()
	}
	return o, nil
}

// List implements store.Store.
func (s *Store) List(_ context.Context, prefix string) (entries []store.Entry, err error) {
	defer store.Annotate(&err, "list", prefix)
	if err := store.CheckPrefix(prefix); err != nil {
		return nil, err
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	for key := range s.objects {
		entries = store.AppendChildren(entries, prefix, key)
	}
	return store.Tidy(entries), nil
}

// Put implements store.Store.
func (s *Store) Put(_ context.Context, key string, ifVersion store.Version, parts ...[]byte) (_ store.Version, err error) {
	defer store.Annotate(&err, "put", key)
	data := bytes.Join(parts, nil)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.check(key, ifVersion); err != nil {
		return store.Any, err
	}
	s.puts++
	version := store.Version(strconv.Itoa(s.puts))
	s.objects[key] = object{data, store.Info{Size: int64(len(data)), Version: version, Modified: s.touch(key)}}
	return version, nil
}

// Delete implements store.Store.
func (s *Store) Delete(_ context.Context, key string, ifVersion store.Version) (err error) {
	defer store.Annotate(&err, "delete", key)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.check(key, ifVersion); err != nil {
		return err
	}
	s.remove(key)
	return nil
}

func (s *Store) remove(key string) {
	if _, ok := s.objects[key]; ok {
		delete(s.objects, key)
		s.touch(key)
	}
}

func (s *Store) touch(key string) time.Time {
	s.clock = time.Unix(0, max(time.Now().UnixNano(), s.clock.UnixNano()+1))
	for s.changed[""] = s.clock; key != ""; key = store.Parent(key) {
		s.changed[key] = s.clock
	}
	return s.clock
}

// LastChange implements store.Dated.
func (s *Store) LastChange(_ context.Context, prefix string, limit int) (_ time.Time, examined int, err error) {
	defer store.Annotate(&err, "date", prefix)
	if err := store.CheckPrefix(prefix); err != nil {
		return time.Time{}, 0, err
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	for key := range s.objects {
		if store.Within(prefix, key) {
			examined++
		}
	}
	if examined > limit {
		return time.Time{}, limit, store.ErrTooLarge
	}
	return s.changed[prefix], examined, nil
}

func (s *Store) check(key string, ifVersion store.Version) error {
	if err := store.CheckKey(key); err != nil {
		return err
	}
	if o, ok := s.objects[key]; ok {
		return ifVersion.Check(o.info.Version)
	}
	return ifVersion.Check(store.Absent)
}

// DeletePrefix implements store.Store.
func (s *Store) DeletePrefix(_ context.Context, prefix string) (err error) {
	defer store.Annotate(&err, "delete under", prefix)
	if err := store.CheckKey(prefix); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for key := range s.objects {
		if strings.HasPrefix(key, prefix+"/") {
			s.remove(key)
		}
	}
	return nil
}

// Sync implements store.Store.
func (*Store) Sync(context.Context) error { return nil }

// Traits implements store.Store.
func (*Store) Traits() store.Traits { return store.Traits{Writable: true} }

func (*Store) String() string { return "memory" }

// Close keeps the contents, so that a test can mount the store again.
func (*Store) Close() error { return nil }
