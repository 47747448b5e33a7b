// Package dynlib finds C libraries and loads them at run time, so that the build needs
// no cgo and the binary runs without them. Only worker processes load anything.
package dynlib

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

var (
	// ErrNotFound means that no file has the library's name.
	ErrNotFound = errors.New("was not found")
	// ErrStatic means that installing the library would not help.
	ErrStatic = errors.New("cannot be loaded by a binary that was built with -tags nogpu")
)

// Wanted says where a library may be.
type Wanted struct {
	// Name is the file's. It may be a pattern, of which the highest version is preferred.
	Name string
	// Wheels are patterns for the file in Python's site-packages.
	Wheels []string
	// Variable may name the file or its directory. That is then the only place, so that
	// a mistake in it is reported.
	Variable string
}

// systemDirs returns patterns: what the loader is configured with, and its usual places.
func systemDirs() (dirs []string) {
	for _, file := range matches("/etc/ld.so.conf.d/*.conf") {
		text, _ := os.ReadFile(file) // one that cannot be read names nothing
		for line := range strings.Lines(string(text)) {
			if strings.HasPrefix(line, "/") {
				dirs = append(dirs, literal(strings.TrimSpace(line)))
			}
		}
	}
	return append(dirs, "/usr/local/lib", "/usr/local/lib64", "/usr/lib/*-linux-gnu", "/usr/lib64", "/usr/lib")
}

// Candidates lists the files to try, in order: those in LD_LIBRARY_PATH, in the active
// environments and in this program's own, and then the system's. An environment comes
// before the system because its Python packages give the values that its user knows.
func (w Wanted) Candidates() []string {
	if place := os.Getenv(w.Variable); place != "" {
		if info, err := os.Stat(place); err == nil && info.IsDir() {
			return matches(literal(place), w.Name)
		}
		return []string{place}
	}
	var found []string
	for _, dir := range filepath.SplitList(os.Getenv("LD_LIBRARY_PATH")) {
		if dir != "" {
			found = append(found, matches(literal(dir), w.Name)...)
		}
	}
	for _, prefix := range prefixes() {
		found = append(found, matches(literal(prefix), "lib", w.Name)...)
		for _, wheel := range w.Wheels {
			found = append(found, matches(literal(prefix), "lib*/python*/*-packages", wheel)...)
		}
	}
	for _, dir := range systemDirs() {
		found = append(found, matches(dir, w.Name)...)
	}
	return found
}

func prefixes() []string {
	all := []string{os.Getenv("VIRTUAL_ENV"), os.Getenv("CONDA_PREFIX")}
	if self, err := os.Executable(); err == nil && filepath.Base(filepath.Dir(self)) == "bin" {
		all = append(all, filepath.Dir(filepath.Dir(self)))
	}
	return slices.DeleteFunc(all, func(prefix string) bool { return prefix == "" })
}

// literal returns the pattern that matches only path.
var literal = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace

func matches(pattern ...string) []string {
	found, _ := filepath.Glob(filepath.Join(pattern...)) // it fails only for a bad pattern
	slices.SortStableFunc(found, func(a, b string) int { return slices.Compare(version(b), version(a)) })
	return found
}

// version returns the numbers that follow ".so".
func version(path string) (numbers []int) {
	_, suffix, _ := strings.Cut(filepath.Base(path), ".so.")
	for part := range strings.SplitSeq(suffix, ".") {
		var n int
		_, _ = fmt.Sscan(part, &n)
		numbers = append(numbers, n)
	}
	return numbers
}

// Open returns the path of the first candidate that loads, and that bind accepts. Its
// error tells of the first that did not.
func (w Wanted) Open(bind func(*Library) error) (string, error) {
	if static {
		return "", fmt.Errorf("%s %w", w.Name, ErrStatic)
	}
	var first error
	for _, path := range w.Candidates() {
		err := Load(path, bind)
		if err == nil {
			return path, nil
		}
		first = cmp.Or(first, err)
	}
	if place := os.Getenv(w.Variable); place != "" {
		return "", cmp.Or(first, fmt.Errorf("%s %w in %s=%s", w.Name, ErrNotFound, w.Variable, place))
	}
	// The loader knows of further directories, but takes no patterns.
	if Load(w.Name, bind) == nil {
		return w.Name, nil
	}
	return "", cmp.Or(first, fmt.Errorf("%s %w", w.Name, ErrNotFound))
}
