package store

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// MaxResult bounds one Get, whatever its Limit.
const MaxResult = 16 << 30

var (
	// ErrBadKey means that a key or prefix breaks the package's rules.
	ErrBadKey = errors.New("not a valid key")
	// ErrRange means that the object does not wholly contain the range.
	ErrRange = errors.New("range outside the object")
)

// CheckKey refuses a key that could lead outside a store.
func CheckKey(key string) error {
	for part := range strings.SplitSeq(key, "/") {
		if part == "" || part == "." || part == ".." || strings.IndexByte(part, 0) >= 0 {
			return ErrBadKey
		}
	}
	return nil
}

// CheckPrefix is CheckKey that also accepts the root.
func CheckPrefix(prefix string) error {
	if prefix == "" {
		return nil
	}
	return CheckKey(prefix)
}

// Annotate names the operation and the key in *err, if there is an error.
// Stores defer it, so that a key is quoted once and in one way.
func Annotate(err *error, op, key string) {
	if *err != nil {
		*err = fmt.Errorf("%s %q: %w", op, key, *err)
	}
}

// Check returns ErrChanged unless the condition v holds for an object whose
// version is current.
func (v Version) Check(current Version) error {
	if v != Any && v != current {
		return ErrChanged
	}
	return nil
}

// Missing returns the answer to r for a key that holds nothing. A reader that
// asked for a version must not take its disappearance for fill values.
func (r Request) Missing() error {
	if err := r.If.Check(Absent); err != nil {
		return err
	}
	return ErrNotFound
}

// Check refuses a request that no object could satisfy.
func (r Request) Check() error {
	if r.Offset < 0 || r.Length < 0 || r.Offset+r.Length < 0 {
		return fmt.Errorf("%w: %d bytes at %d", ErrRange, r.Length, r.Offset)
	}
	return r.checkLength(r.Length)
}

// MaxLength returns the length of the longest result that r accepts.
func (r Request) MaxLength() int64 {
	if r.Limit > 0 {
		return min(r.Limit, MaxResult)
	}
	return MaxResult
}

func (r Request) checkLength(length int64) error {
	if length > r.MaxLength() {
		return fmt.Errorf("%w: %d bytes, limit %d", ErrTooLarge, length, r.MaxLength())
	}
	return nil
}

// Span returns the bytes that r selects from an object, after checking its
// condition, range and limit.
func (r Request) Span(object Info) (offset, length int64, err error) {
	if err := r.If.Check(object.Version); err != nil {
		return 0, 0, err
	}
	if err := r.Check(); err != nil {
		return 0, 0, err
	}
	if r.Length == 0 {
		return 0, object.Size, r.checkLength(object.Size)
	}
	offset = r.Offset
	if r.FromEnd {
		offset = object.Size - r.Length
	}
	if offset < 0 || offset > object.Size-r.Length {
		return 0, 0, fmt.Errorf("%w: %d bytes at %d of %d", ErrRange, r.Length, offset, object.Size)
	}
	return offset, r.Length, nil
}

// Destination returns room for a result: the caller's buffer if it suffices.
func (r Request) Destination(length int64) []byte {
	if int64(cap(r.Buffer)) >= length {
		return r.Buffer[:length]
	}
	return make([]byte, length)
}

// Child returns the entry directly under prefix that leads to key, if any.
func Child(prefix, key string) (Entry, bool) {
	rest, ok := strings.CutPrefix(key, DirPrefix(prefix))
	name, _, isDir := strings.Cut(rest, "/")
	return Entry{Name: name, IsDir: isDir}, ok
}

// AppendChildren appends the Child of each key under prefix.
func AppendChildren(entries []Entry, prefix string, keys ...string) []Entry {
	for _, key := range keys {
		if entry, ok := Child(prefix, key); ok {
			entries = append(entries, entry)
		}
	}
	return entries
}

// Under returns those of some sorted keys that are under a prefix.
func Under(keys []string, prefix string) []string {
	if prefix == "" {
		return keys
	}
	start, _ := slices.BinarySearch(keys, prefix+"/")
	end, _ := slices.BinarySearch(keys, prefix+"0") // the character after the slash
	return keys[start:end]
}

// IsMetadata reports whether a key is that of one of Zarr's metadata documents.
func IsMetadata(key string) bool {
	switch key[strings.LastIndexByte(key, '/')+1:] {
	case "zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata":
		return true
	}
	return false
}

// Parent returns the prefix that key is directly under.
func Parent(key string) string { return key[:max(strings.LastIndexByte(key, '/'), 0)] }

// Within reports whether key is at or under prefix.
func Within(prefix, key string) bool {
	return key == prefix || strings.HasPrefix(key, DirPrefix(prefix))
}

// DirPrefix returns what every key under prefix starts with.
func DirPrefix(prefix string) string {
	if prefix == "" {
		return ""
	}
	return prefix + "/"
}

// Tidy turns entries into a listing, in place: sorted, with no name that a key
// cannot hold, and with each name once. A directory hides an object.
func Tidy(entries []Entry) []Entry {
	entries = slices.DeleteFunc(entries, func(e Entry) bool { return CheckKey(e.Name) != nil })
	slices.SortFunc(entries, func(a, b Entry) int {
		switch {
		case a.Name != b.Name || a.IsDir == b.IsDir:
			return strings.Compare(a.Name, b.Name)
		case a.IsDir:
			return -1
		default:
			return 1
		}
	})
	return slices.CompactFunc(entries, func(a, b Entry) bool { return a.Name == b.Name })
}
