// Package objects finds which of an array's chunks or shards a store has.
package objects

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
)

// List returns the objects that a store has of the array at a path, in order. It
// fails with store.ErrTooLarge once it has met more than maxNames names.
func List(ctx context.Context, s store.Store, path string, meta *metadata.Array, maxNames int64) ([]int64, error) {
	l := listing{store: s, path: path, meta: meta, namesLeft: maxNames}
	err := l.add(ctx, "")
	slices.Sort(l.objects)
	return slices.Compact(l.objects), err
}

type listing struct {
	store     store.Store
	path      string
	meta      *metadata.Array
	namesLeft int64
	objects   []int64
}

// add finds the objects whose keys, relative to the array, lie under a prefix.
// It enters only what could lead to one, so links cannot make it loop.
func (l *listing) add(ctx context.Context, prefix string) error {
	entries, err := l.store.List(ctx, store.Join(l.path, prefix))
	if err != nil {
		return err
	}
	if l.namesLeft -= int64(len(entries)); l.namesLeft < 0 {
		return store.ErrTooLarge
	}
	for _, entry := range entries {
		key := store.Join(prefix, entry.Name)
		object, ok := firstObjectAt(l.meta, key)
		if !ok {
			continue
		}
		own := l.meta.Key(object)
		if l.meta.KeysMayBeNested() && key != own {
			own = strings.ReplaceAll(own, ".", "/")
		}
		switch {
		case own == key: // even a directory: reading it says what is wrong
			l.objects = append(l.objects, object)
		case entry.IsDir && strings.HasPrefix(own, key+"/"):
			if err := l.add(ctx, key); err != nil {
				return err
			}
		}
	}
	return nil
}

// At is the reverse of the array's Key.
func At(meta *metadata.Array, key string) (object int64, ok bool) {
	object, ok = firstObjectAt(meta, key)
	return object, ok && key == meta.Key(object)
}

// firstObjectAt takes the numbers in a key, or in the start of one, as leading
// grid coordinates. The caller compares the key with the object's own.
func firstObjectAt(meta *metadata.Array, key string) (object int64, ok bool) {
	counts := meta.Objects.Counts()
	if len(counts) == 0 || meta.Objects.Len() == 0 { // In format 2, a single value's key has a number.
		return 0, len(counts) == 0
	}
	numbers := strings.FieldsFunc(key, func(r rune) bool { return r < '0' || r > '9' })
	if len(numbers) > len(counts) {
		return 0, false
	}
	coords := make([]int64, len(counts))
	for i, number := range numbers {
		n, err := strconv.ParseInt(number, 10, 64)
		if err != nil || n >= counts[i] {
			return 0, false
		}
		coords[i] = n
	}
	return meta.Objects.Index(coords), true
}
