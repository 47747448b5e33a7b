// Package separator finds the chunks of a v2 array that declares no separator.
// The specification then means "0.1", but old writers stored "0/1", and a
// conforming writer may since have added to such an array.
//
// No sample of keys can prove that a chunk is missing, so each is looked for
// under both: first the flat key, which is what other readers see, then the
// nested one. A chunk is written where it is, and a new one like its neighbours.
package separator

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
)

var (
	flatName   = regexp.MustCompile(`^\d+(\.\d+)+$`)
	nestedName = regexp.MustCompile(`^\d+$`)
)

// Resolve returns a store in which the chunks of the array at path are under the
// keys that meta gives. That is s itself if the metadata leaves no doubt.
func Resolve(s store.Store, path string, meta *metadata.Array, log *slog.Logger) store.Store {
	if !meta.KeysMayBeNested() {
		return s
	}
	return &resolver{Store: s, path: path, log: log}
}

type resolver struct {
	store.Store
	path string
	log  *slog.Logger

	sawFlat, sawNested atomic.Bool
	listing            sync.Mutex // lets concurrent writers share one
}

// nested returns a chunk's other key. ok is false for any other object.
func (r *resolver) nested(flat string) (_ string, ok bool) {
	name, inside := strings.CutPrefix(flat, store.DirPrefix(r.path))
	return store.Join(r.path, strings.ReplaceAll(name, ".", "/")), inside && flatName.MatchString(name)
}

func (r *resolver) noteNested() {
	if !r.sawNested.Swap(true) {
		r.log.Warn(`chunk keys are nested, but .zarray does not say "dimension_separator": "/"; `+
			"other readers see only fill values", "path", r.path)
	}
}

// find asks under each key in turn, and returns the one that answered last. The
// error is store.ErrNotFound only if both certainly hold nothing.
func (r *resolver) find(flat string, ask func(key string) error) (string, error) {
	err := ask(flat)
	nested, isChunk := r.nested(flat)
	// A bucket that may not be listed denies a missing key.
	denied := errors.Is(err, fs.ErrPermission) && r.Traits().Remote
	switch {
	case !isChunk:
		return flat, err
	case err == nil:
		r.sawFlat.Store(true)
		return flat, nil
	case !denied && !errors.Is(err, store.ErrNotFound) && !errors.Is(err, store.ErrChanged):
		return flat, err
	}
	switch nestedErr := ask(nested); {
	case nestedErr == nil:
		r.noteNested()
		return nested, nil
	case errors.Is(nestedErr, store.ErrNotFound):
		return flat, err
	default:
		return nested, nestedErr
	}
}

// Get implements store.Store.
func (r *resolver) Get(ctx context.Context, key string, request store.Request) (data []byte, info store.Info, err error) {
	_, err = r.find(key, func(key string) (err error) {
		data, info, err = r.Store.Get(ctx, key, request)
		return err
	})
	return data, info, err
}

// Stat implements store.Store.
func (r *resolver) Stat(ctx context.Context, key string) (store.Info, error) {
	_, info, err := r.locate(ctx, key)
	return info, err
}

func (r *resolver) locate(ctx context.Context, flat string) (key string, info store.Info, err error) {
	key, err = r.find(flat, func(key string) (err error) {
		info, err = r.Store.Stat(ctx, key)
		return err
	})
	return key, info, err
}

// Put implements store.Store.
func (r *resolver) Put(ctx context.Context, flat string, ifVersion store.Version, parts ...[]byte) (store.Version, error) {
	key, _, err := r.locate(ctx, flat)
	if errors.Is(err, store.ErrNotFound) {
		key, err = r.newKey(ctx, flat)
	}
	if err != nil {
		return store.Any, err
	}
	return r.Store.Put(ctx, key, ifVersion, parts...)
}

// newKey returns where a chunk that is not stored belongs. The specification
// decides if the array has chunks of both kinds, or none.
func (r *resolver) newKey(ctx context.Context, flat string) (string, error) {
	nested, isChunk := r.nested(flat)
	if !isChunk {
		return flat, nil
	}
	r.listing.Lock()
	defer r.listing.Unlock()
	if !r.sawFlat.Load() && !r.sawNested.Load() {
		entries, err := r.List(ctx, r.path)
		if err != nil {
			return "", fmt.Errorf(".zarray has no dimension_separator, and the array's keys cannot be listed to learn it: %w", err)
		}
		for _, e := range entries {
			if e.IsDir && nestedName.MatchString(e.Name) {
				r.noteNested()
			} else if flatName.MatchString(e.Name) {
				r.sawFlat.Store(true)
			}
		}
	}
	if r.sawNested.Load() && !r.sawFlat.Load() {
		return nested, nil
	}
	return flat, nil
}

// Delete implements store.Store.
func (r *resolver) Delete(ctx context.Context, flat string, ifVersion store.Version) error {
	key, _, err := r.locate(ctx, flat)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	// An older chunk that the flat one hides must not come to light.
	if nested, isChunk := r.nested(flat); isChunk && err == nil && key == flat {
		if _, err = r.Store.Stat(ctx, nested); err == nil {
			err = r.Store.Delete(ctx, nested, store.Any)
		}
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
	}
	return r.Store.Delete(ctx, key, ifVersion)
}
