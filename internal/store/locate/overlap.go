package locate

import (
	"archive/zip"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/zarrfs/zarrfs/internal/store"
)

// ErrOverlap means that writing to one store could change another.
var ErrOverlap = errors.New("the destination overlaps the source")

// Canonical returns a location in one spelling, without credentials. It need not exist.
func Canonical(location string) string {
	if path, isLocal := localPath(location); isLocal {
		return realPath(path)
	}
	scheme, rest := split(Redact(location))
	host, key, _ := strings.Cut(rest, "/")
	return strings.TrimRight(scheme+"://"+strings.ToLower(host)+"/"+strings.Trim(key, "/"), "/")
}

// realPath follows links as far as there is anything to follow.
func realPath(path string) string {
	if dir, err := os.Getwd(); err == nil && !filepath.IsAbs(path) {
		path = dir + "/" + path
	}
	resolved := "/"
	for name := range strings.SplitSeq(path, "/") {
		resolved = filepath.Join(resolved, name)
		if target, err := filepath.EvalSymlinks(resolved); err == nil {
			resolved = target
		}
	}
	return resolved
}

// CheckApart refuses a destination that is the source, holds it or lies in it. Buckets are
// taken to be on one server.
func CheckApart(source, destination string) error {
	from, to := Canonical(source), Canonical(destination)
	if store.Within(from, to) || store.Within(to, from) {
		return fmt.Errorf("%w: %s and %s", ErrOverlap, from, to)
	}
	path, fromDisk := localPath(source)
	if _, toDisk := localPath(destination); !toDisk {
		return nil
	}
	// A directory is opened by its path with ".." taken out as text.
	plain, _ := filepath.Abs(path)
	if fromDisk && (nested(from, to) || nested(realPath(plain), to)) {
		return fmt.Errorf("%w: %s and %s", ErrOverlap, from, to)
	}
	if err := checkLinksOut(to, from); err != nil || !fromDisk {
		return err
	}
	_, missing := os.Stat(to)
	return checkLinksIn(from, to, missing == nil, map[string]bool{})
}

// nested reports whether one of two real paths leads through the other. Comparing files
// finds bind mounts, hard links and names that differ in case.
func nested(a, b string) bool { return leadsThrough(a, b) || leadsThrough(b, a) }

func leadsThrough(path, other string) bool {
	target, err := os.Stat(other)
	for ; err == nil; path = filepath.Dir(path) {
		if info, err := os.Stat(path); err == nil && os.SameFile(info, target) {
			return true
		} else if path == "/" {
			break
		}
	}
	return false
}

// checkLinksOut refuses a destination with a link to a directory, through which its old
// contents would be removed. A link to a file is itself replaced.
func checkLinksOut(to, from string) error {
	return filepath.WalkDir(to, func(path string, e fs.DirEntry, err error) error {
		if err != nil || e.Type() != fs.ModeSymlink {
			return nil //nolint:nilerr // what cannot be listed cannot be cleared either
		}
		if filepath.IsAbs(from) && nested(realPath(path), from) {
			return fmt.Errorf("%w: %s is a link to %s", ErrOverlap, path, realPath(path))
		}
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			return fmt.Errorf("%s is a link to a directory, which a copy neither replaces nor writes through", path)
		}
		return nil
	})
}

// checkLinksIn refuses a source with a link into the destination. Chunks are many, so they
// are looked at only if the destination exists, and could hold them.
func checkLinksIn(dir, to string, exists bool, seen map[string]bool) error {
	if seen[dir] {
		return nil
	}
	seen[dir] = true
	if !exists && isArray(dir) {
		return nil
	}
	entries, _ := os.ReadDir(dir) // The copy cannot read it either.
	for _, e := range entries {
		path := filepath.Join(dir, e.Name())
		if e.Type() == fs.ModeSymlink {
			link := path
			if path = realPath(link); leadsThrough(dir, path) {
				continue // A store does not show a link to a directory above it.
			} else if nested(path, to) {
				return fmt.Errorf("%w: %s is a link to %s", ErrOverlap, link, path)
			}
		} else if !e.IsDir() {
			continue
		}
		if err := checkLinksIn(path, to, exists, seen); err != nil {
			return err
		}
	}
	return nil
}

// isArray is a guess that errs towards no.
func isArray(dir string) bool {
	if _, err := os.Stat(dir + "/.zarray"); err == nil {
		return true
	}
	_, isNode := os.Stat(dir + "/c/zarr.json")
	_, chunks := os.Stat(dir + "/c/0")
	return chunks == nil && isNode != nil
}

// Exists reports whether there may be anything at a location. Only a disk is asked.
func Exists(location string) bool {
	path, isLocal := localPath(location)
	_, err := os.Stat(path)
	return !isLocal || !errors.Is(err, os.ErrNotExist)
}

// Make makes a directory, or an empty archive, at a location that does not exist.
func Make(location string) error {
	path, _ := localPath(location)
	if !strings.EqualFold(filepath.Ext(path), ".zip") {
		return os.MkdirAll(path, 0o777)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	return errors.Join(zip.NewWriter(file).Close(), file.Close())
}
