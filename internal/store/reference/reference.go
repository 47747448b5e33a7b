// Package reference follows the references of a store whose objects are ranges of
// other files.
//
// References are untrusted. One is followed only to a place under the store's own
// directory or under a prefix that the user has named, judged after "..", symbolic
// links and redirects. A file that is missing or out of reach is never
// store.ErrNotFound, since the reference says that there is data.
package reference

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/zarrfs/zarrfs/internal/store"
)

// ErrStale means that a file is not the one that the reference was made for.
var ErrStale = errors.New("the file has changed since the reference was made")

// Target is what a reference points to.
type Target struct {
	// Location is a URL or a path. A relative path starts at the store's directory.
	Location string
	// Escaped is set if every kind of URL is percent-encoded, and not only those of
	// the web.
	Escaped bool
	Range

	// These are checked where they are set.
	ETag     string
	NotAfter time.Time // in whole seconds
}

// Range is a part of a file.
type Range struct {
	Offset, Length int64
	Whole          bool // the others do not count
}

// Within turns a request for an object into one for the file that holds it. The
// result has no condition. If the object is empty, empty is set and nothing is to be read.
func (g Range) Within(r store.Request) (_ store.Request, empty bool, err error) {
	if r.If = store.Any; g.Whole {
		return r, false, nil
	}
	if g.Offset < 0 || g.Length < 0 || g.Offset+g.Length < 0 {
		return r, false, fmt.Errorf("a reference to %d bytes at %d", g.Length, g.Offset)
	}
	offset, length, err := r.Span(store.Info{Size: g.Length})
	return store.Request{Offset: g.Offset + offset, Length: length, Buffer: r.Buffer}, length == 0, err
}

// Get reads a Target as store.Store reads an object.
func (f *Follower) Get(ctx context.Context, t Target, r store.Request) ([]byte, store.Info, error) {
	condition, ok := strings.CutPrefix(string(r.If), t.versionPrefix())
	if r.If != store.Any && !ok {
		return nil, store.Info{}, store.ErrChanged
	}
	outer, empty, err := t.Within(r)
	if err != nil {
		return nil, store.Info{}, err
	}
	if empty {
		info, err := f.Stat(ctx, t)
		return []byte{}, info, err
	}
	outer.If = store.Version(condition)
	var data []byte
	info, err := f.follow(ctx, t, func(s source, key string) (info store.Info, err error) {
		data, info, err = s.Get(ctx, key, outer)
		return info, err
	})
	if err != nil {
		return nil, store.Info{}, err
	}
	return data, info, nil
}

// Stat describes a Target. Its version changes with that of the file.
func (f *Follower) Stat(ctx context.Context, t Target) (store.Info, error) {
	return f.follow(ctx, t, func(s source, key string) (store.Info, error) { return s.Stat(ctx, key) })
}

func (f *Follower) follow(ctx context.Context, t Target, ask func(s source, key string) (store.Info, error)) (store.Info, error) {
	p, err := f.home.resolve(t.Location, t.Escaped)
	if err != nil {
		return store.Info{}, fmt.Errorf("a reference: %w", err)
	}
	var info store.Info
	s, key, err := f.reach(ctx, p)
	if err == nil {
		info, err = ask(s, key)
	}
	if err == nil {
		err = t.check(info)
	}
	if err != nil {
		return store.Info{}, fmt.Errorf("the reference to %.300q: %w", p, Required(err))
	}
	if !t.Whole {
		info.Size = t.Length
	}
	if info.Version != store.Any {
		info.Version = store.Version(t.versionPrefix()) + info.Version
	}
	return info, nil
}

func (t Target) versionPrefix() string {
	return fmt.Sprintf("%x %d %d ", xxhash.Sum64String(t.Location), t.Offset, t.Length)
}

// check compares a file with what the reference has recorded of it.
func (t Target) check(file store.Info) error {
	bare := func(etag string) string { return strings.Trim(strings.TrimPrefix(etag, "W/"), `"`) }
	switch {
	case t.ETag != "" && file.ETag == "", !t.NotAfter.IsZero() && file.Modified.IsZero():
		return errors.New("the server does not send the ETag or time that would show the file unchanged")
	case t.ETag != "" && bare(t.ETag) != bare(file.ETag):
		return fmt.Errorf("%w: its ETag is %.100q, not %.100q", ErrStale, bare(file.ETag), bare(t.ETag))
	case !t.NotAfter.IsZero() && file.Modified.Unix() > t.NotAfter.Unix():
		return fmt.Errorf("%w: it is of %s, after %s", ErrStale, file.Modified.UTC().Format(time.RFC3339), t.NotAfter.UTC().Format(time.RFC3339))
	case !t.Whole && t.Length > file.Size-t.Offset:
		return fmt.Errorf("%w: it has only %d bytes", ErrStale, file.Size)
	}
	return nil
}

// Required returns the error for a file that has to exist. It keeps the text, but
// no meaning that a caller could take for absence, as it may a refusal.
func Required(err error) error {
	for _, kept := range []error{nil, store.ErrChanged, store.ErrTooLarge, store.ErrRange, ErrStale, ErrForbidden, context.Canceled} {
		if errors.Is(err, kept) {
			return err
		}
	}
	return errors.New(err.Error())
}

// Inline answers a request for an object that the store holds in memory.
func Inline(data []byte, info store.Info, r store.Request) ([]byte, store.Info, error) {
	offset, length, err := r.Span(info)
	if err != nil {
		return nil, store.Info{}, err
	}
	result := r.Destination(length)
	copy(result, data[offset:])
	return result, info, nil
}

// Describe returns the Info of such an object.
func Describe(data []byte, modified time.Time) store.Info {
	return store.Info{Size: int64(len(data)), Version: store.Version(strconv.FormatUint(xxhash.Sum64(data), 16)), Modified: modified}
}

// ReadOnly is the writing half of a store.Store that cannot be written.
type ReadOnly struct{}

// Put implements store.Store.
func (ReadOnly) Put(context.Context, string, store.Version, ...[]byte) (store.Version, error) {
	return store.Any, store.ErrReadOnly
}

// Delete implements store.Store.
func (ReadOnly) Delete(context.Context, string, store.Version) error { return store.ErrReadOnly }

// DeletePrefix implements store.Store.
func (ReadOnly) DeletePrefix(context.Context, string) error { return store.ErrReadOnly }

// Sync implements store.Store.
func (ReadOnly) Sync(context.Context) error { return nil }
