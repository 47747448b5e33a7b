// Package consolidated shows a store as its consolidated metadata describes it.
// Metadata and the listings of groups come from that copy, and chunks from the store.
//
// The copy may name an array that has been removed. So a missing chunk is reported as
// missing only while the array's own metadata is there, and is otherwise an error.
package consolidated

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/zarrfs/zarrfs/internal/store"
)

const (
	// copyLifetime is how long the copy is trusted if the user gives no time.
	copyLifetime = time.Minute
	// arrayLifetime spares a sparse array a second request for each missing chunk.
	arrayLifetime = time.Second
)

// Store is a read-only store.Store.
type Store struct {
	store.Store
	ttl time.Duration
	now func() time.Time

	check store.Recheck
	held  atomic.Pointer[contents]
}

var _ store.Dated = (*Store)(nil)

// Open reads the copy at the root of a store that is not writable. After ttl, or a
// minute if that is zero, it asks whether the copy has changed.
func Open(ctx context.Context, s store.Store, ttl time.Duration) (*Store, error) {
	c := &Store{Store: s, ttl: ttl, now: time.Now}
	if _, err := c.contents(ctx); err != nil {
		return nil, err
	}
	return c, nil
}

func (s *Store) contents(ctx context.Context) (*contents, error) {
	err := s.check.Do(ctx, s.now, cmp.Or(s.ttl, copyLifetime), func() error {
		if old := s.held.Load(); old != nil && old.info.Version != store.Any {
			if info, err := s.Store.Stat(ctx, old.source); err == nil && info.Version == old.info.Version {
				return nil
			}
		}
		next, err := load(ctx, s.Store)
		if err == nil {
			s.held.Store(next)
		}
		return err
	})
	return s.held.Load(), err
}

// Get implements store.Store.
func (s *Store) Get(ctx context.Context, key string, r store.Request) ([]byte, store.Info, error) {
	if !store.IsMetadata(key) {
		data, info, err := s.Store.Get(ctx, key, r)
		return data, info, s.confirmMissing(ctx, key, err)
	}
	text, info, err := s.document(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		err = r.Missing()
	}
	if err != nil {
		return nil, store.Info{}, err
	}
	offset, length, err := r.Span(info)
	if err != nil {
		return nil, store.Info{}, err
	}
	return append(r.Buffer[:0], text[offset:offset+length]...), info, nil
}

// Stat implements store.Store.
func (s *Store) Stat(ctx context.Context, key string) (store.Info, error) {
	if !store.IsMetadata(key) {
		info, err := s.Store.Stat(ctx, key)
		return info, s.confirmMissing(ctx, key, err)
	}
	_, info, err := s.document(ctx, key)
	return info, err
}

func (s *Store) document(ctx context.Context, key string) ([]byte, store.Info, error) {
	c, err := s.contents(ctx)
	if err != nil {
		return nil, store.Info{}, err
	}
	text, ok := c.documents[key]
	if !ok {
		return nil, store.Info{}, fmt.Errorf("%q: %w", key, store.ErrNotFound)
	}
	return text, store.Info{Size: int64(len(text)), Version: c.info.Version, Modified: c.info.Modified}, nil
}

// confirmMissing returns the outcome of a request for a chunk, unless that would make
// fill values of an array that is gone.
func (s *Store) confirmMissing(ctx context.Context, key string, outcome error) error {
	if !errors.Is(outcome, store.ErrNotFound) {
		return outcome
	}
	a := s.held.Load().arrayAround(key)
	if a == nil {
		return outcome
	}
	err := a.check.Do(ctx, s.now, max(s.ttl, arrayLifetime), func() error {
		_, err := s.Store.Stat(ctx, a.document)
		return err
	})
	if errors.Is(err, store.ErrNotFound) {
		return fmt.Errorf("%q is missing, and so is %q: the consolidated metadata is out of date", key, a.document)
	}
	return cmp.Or(err, outcome)
}

// List implements store.Store. Only the inside of an array is asked of the store.
func (s *Store) List(ctx context.Context, prefix string) ([]store.Entry, error) {
	c, err := s.contents(ctx)
	if err != nil {
		return nil, err
	}
	if c.arrayAround(prefix) != nil {
		return s.Store.List(ctx, prefix)
	}
	return store.Tidy(store.AppendChildren(nil, prefix, store.Under(c.keys, prefix)...)), nil
}

// LastChange implements store.Dated.
func (s *Store) LastChange(ctx context.Context, prefix string, limit int) (time.Time, int, error) {
	return store.LastChange(ctx, s.Store, prefix, limit)
}

// Traits implements store.Store.
func (s *Store) Traits() store.Traits {
	traits := s.Store.Traits()
	traits.Indexed = true
	return traits
}
