package icechunk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"
	"sync"
	"syscall"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/diskfile"
)

const (
	repoKey       = "repo"
	versionsDir   = "repo.d"
	defaultBranch = "main"
)

// markerPattern is the name that says which file of versionsDir is current. The
// newest sorts first among those of its state.
var markerPattern = regexp.MustCompile(`^(latest|frozen|converted)\.(\d{15})\.(\d+\.[0-9a-f]{64})$`)

// Detect returns the format of the repository at a prefix, or zero if there is none.
// It takes two requests and one round trip.
func Detect(ctx context.Context, s store.Store, prefix string) (format int, err error) {
	var group sync.WaitGroup
	var branch []byte
	var branchErr error
	group.Go(func() { branch, branchErr = readIfPresent(ctx, s, store.Join(prefix, refKey("branch", defaultBranch))) })
	start, _, err := s.Get(ctx, store.Join(prefix, repoKey), store.Request{Length: int64(len(magic))})
	group.Wait()
	switch {
	case string(start) == magic: // a migrated repository may keep its old branches
		return 2, nil
	case err != nil && !isAbsent(err) && !errors.Is(err, store.ErrRange):
		return 0, err
	case !s.Traits().Remote && currentVersion(ctx, s, prefix) != "":
		return 2, nil
	case branch != nil && !isAbsent(err):
		return 2, nil // to report the damage, and not show the state before a migration
	case branch != nil:
		return 1, nil
	}
	return 0, branchErr
}

// CheckOutside fails with ErrReadOnly if a path is a repository, or lies in one.
func CheckOutside(ctx context.Context, s store.Store, path string) error {
	prefixes := []string{path}
	for path != "" {
		path = store.Parent(path)
		prefixes = append(prefixes, path)
	}
	refusals, doubts := make([]error, len(prefixes)), make([]error, len(prefixes))
	var group sync.WaitGroup
	for i, prefix := range prefixes {
		group.Go(func() {
			// On a disk, a stray link of the same name must not stop all writing below it.
			if format, err := Detect(ctx, s, prefix); format != 0 {
				refusals[i] = fmt.Errorf("%w, and %q is one", ErrReadOnly, strings.TrimRight(s.String(), "/")+"/"+prefix)
			} else if s.Traits().Remote || errors.Is(err, syscall.EIO) {
				doubts[i] = err
			}
		})
	}
	group.Wait()
	return cmp.Or(cmp.Or(refusals...), cmp.Or(doubts...))
}

// isAbsent includes a refusal, which is how a bucket that may not be listed says so.
func isAbsent(err error) bool {
	return errors.Is(err, store.ErrNotFound) || errors.Is(err, fs.ErrPermission) || errors.Is(err, diskfile.ErrNotRegular)
}

// readIfPresent reads a small file. It returns nil if there is none.
func readIfPresent(ctx context.Context, s store.Store, key string) ([]byte, error) {
	data, _, err := s.Get(ctx, key, store.Request{Limit: 4096})
	if err != nil {
		if isAbsent(err) {
			err = nil
		}
		return nil, err
	}
	return append([]byte{}, data...), nil
}

// currentVersion returns the key of the repository's state, if it has the layout for
// file systems. There repoKey is only a copy, which may lag. Otherwise, or if the
// store cannot be listed, it returns "".
func currentVersion(ctx context.Context, s store.Store, prefix string) string {
	dir := store.Join(prefix, versionsDir)
	entries, _ := s.List(ctx, dir)
	var newest []string
	for _, entry := range entries {
		if m := markerPattern.FindStringSubmatch(entry.Name); m != nil && (newest == nil || m[2] < newest[2]) {
			newest = m
		}
	}
	if newest == nil || newest[1] == "converted" {
		return ""
	}
	return store.Join(dir, newest[3])
}
