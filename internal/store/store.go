// Package store defines the key-value interface behind a Zarr hierarchy. The
// implementations are its sub-packages.
//
// Keys are slash-separated and relative, with no empty, "." or ".." part. A
// store refuses any other key, so a name never leads outside it.
package store

import (
	"context"
	"errors"
	"time"
)

var (
	// ErrNotFound means that the key certainly holds nothing. It is the only
	// error that a reader may turn into fill values.
	ErrNotFound = errors.New("not found")
	// ErrChanged means that the object's version is not the one asked for.
	ErrChanged = errors.New("changed by another writer")
	// ErrTooLarge means that the object exceeds Request.Limit.
	ErrTooLarge = errors.New("larger than expected")
	// ErrReadOnly means that this kind of store cannot be written.
	ErrReadOnly = errors.New("the store is read-only")
	// ErrUnsafeDelete means that a Delete could cost another write, because the
	// server would ignore its condition or an earlier request may still arrive, so
	// nothing was deleted. The caller can Put an equivalent object, such as a chunk
	// of fill values, under the same condition.
	ErrUnsafeDelete = errors.New("the server cannot delete conditionally")
	// ErrDamaged means that asking again is in vain: the fault is in what is stored,
	// such as an archive, and not in the way to it.
	ErrDamaged = errors.New("cannot be read")
	// ErrNoListing means that this store cannot enumerate its keys.
	ErrNoListing = errors.New("the store cannot be listed")
)

// Version identifies one content of one key. It is opaque: equal versions,
// other than Any, mean equal bytes. Different versions need not mean different
// bytes.
type Version string

const (
	// Any, as a condition, always holds. A store that cannot tell an object's
	// version reports it.
	Any Version = ""
	// Absent is the version of a key that holds nothing.
	Absent Version = "\x00absent"
)

// Info describes a whole object.
type Info struct {
	Size     int64
	Version  Version
	Modified time.Time // zero if unknown
	ETag     string    // as a server sent it, to compare with one that another program recorded
}

// Request selects bytes of an object. The zero value asks for all of it.
type Request struct {
	// Length bytes at Offset are returned, or with FromEnd the last Length
	// bytes. A Length of zero means the whole object. A range that the object
	// does not wholly contain is an error, never a short result.
	Offset, Length int64
	FromEnd        bool
	// If makes the request fail with ErrChanged unless the object still has
	// this version.
	If Version
	// Limit, when positive, refuses a longer result with ErrTooLarge before
	// memory is spent on it.
	Limit int64
	// Buffer receives the result, from its start, if its capacity suffices.
	Buffer []byte
}

// Entry is one name directly under a prefix.
type Entry struct {
	Name  string
	IsDir bool
}

// Traits are the fixed properties of a store.
type Traits struct {
	Writable bool
	// Remote stores have a latency that is worth hiding with many concurrent
	// requests and merged ranges.
	Remote bool
	// Indexed stores hold all metadata and the listings of groups in memory.
	Indexed bool
}

// Store holds objects by key. All methods are safe for concurrent use, retry
// what is transient, end within a bounded time, and touch no buffer of the
// caller's once they have returned.
type Store interface {
	// Get returns bytes that the caller owns.
	Get(ctx context.Context, key string, r Request) ([]byte, Info, error)
	Stat(ctx context.Context, key string) (Info, error)
	// List returns the entries under a prefix ("" is the root), sorted by name.
	// A prefix with nothing under it gives none.
	List(ctx context.Context, prefix string) ([]Entry, error)
	// Put replaces an object, atomically, with the concatenation of parts if its
	// version is still ifVersion, and otherwise fails with ErrChanged. Readers
	// of this Store see it at once. It is durable after the next Sync.
	Put(ctx context.Context, key string, ifVersion Version, parts ...[]byte) (Version, error)
	// Delete removes an object under the same rules. Removing nothing succeeds
	// if the condition is Any or Absent. Any condition but Any may give
	// ErrUnsafeDelete. A caller that could store an equivalent object instead
	// should name the version: with Any the object goes even where a request that
	// arrives late could bring it back, or make the next Put fail.
	Delete(ctx context.Context, key string, ifVersion Version) error
	// DeletePrefix removes everything under a prefix other than the root.
	DeletePrefix(ctx context.Context, prefix string) error
	// Sync makes every finished Put and Delete durable and visible to others.
	Sync(ctx context.Context) error
	Traits() Traits
	// String names the store for people, without credentials.
	String() string
	Close() error
}

// Dated is a Store that can tell when a part of it last changed. Remote stores
// are not, since a bucket keeps no trace of a removal.
type Dated interface {
	// LastChange returns the newest moment at which anything at or under a
	// prefix was written, created, renamed or removed, and how many objects it
	// examined. It may err towards later. It fails with ErrTooLarge rather than
	// examine more than limit objects. A wrapper around a store that is not Dated
	// fails with errors.ErrUnsupported.
	LastChange(ctx context.Context, prefix string, limit int) (latest time.Time, examined int, err error)
}

// LastChange is that of Dated, for a wrapper around any store.
func LastChange(ctx context.Context, s Store, prefix string, limit int) (time.Time, int, error) {
	if dated, ok := s.(Dated); ok {
		return dated.LastChange(ctx, prefix, limit)
	}
	return time.Time{}, 0, errors.ErrUnsupported
}

// PartlyWritable is a Store that may be writable, and yet refuse some keys.
type PartlyWritable interface {
	// CheckWritable fails with ErrReadOnly if nothing under a prefix can be changed.
	CheckWritable(ctx context.Context, prefix string) error
}

// CheckWritable is that of PartlyWritable, for any writable store.
func CheckWritable(ctx context.Context, s Store, prefix string) error {
	if partly, ok := s.(PartlyWritable); ok {
		return partly.CheckWritable(ctx, prefix)
	}
	return nil
}

// Join returns the key of name under prefix, either of which may be empty.
func Join(prefix, name string) string {
	if prefix == "" || name == "" {
		return prefix + name
	}
	return prefix + "/" + name
}
