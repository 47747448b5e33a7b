package locate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/icechunk"
	"github.com/zarrfs/zarrfs/internal/store/kerchunk"
	"github.com/zarrfs/zarrfs/internal/store/reference"
)

// defaultIndexBytes holds a manifest of some ten million chunks.
const defaultIndexBytes = 1 << 30

var (
	// referencesName tells a remote file of references, which a look would cost a request.
	referencesName = regexp.MustCompile(`(?i)[^/]\.json(\.gz|\.zstd?)?$`)

	errNoRepository = errors.New("--ref names a branch, tag or snapshot of an Icechunk repository, and this is not one")
)

func (o Options) indexBytes() int64 { return cmp.Or(o.IndexBytes, defaultIndexBytes) }

// referencesAt returns the directory and the name of what may be a file of references.
func referencesAt(location string) (dir, name string, ok bool) {
	if file, isLocal := localPath(location); isLocal {
		return filepath.Dir(file) + "/", filepath.Base(file), startsLikeReferences(file)
	}
	switch scheme, rest := split(location); scheme {
	case "s3", "gs":
		dir, name = path.Split(location)
		return dir, name, strings.Contains(rest, "/") && referencesName.MatchString(name)
	case "http", "https":
		u, err := parseWeb(location)
		if err != nil || !referencesName.MatchString(u.Path) {
			return "", "", false
		}
		u.Path, name = path.Split(u.Path)
		u.RawPath, _ = path.Split(u.RawPath)
		return u.String(), name, true
	}
	return "", "", false
}

func startsLikeReferences(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	start := make([]byte, 512)
	n, _ := file.Read(start)
	return kerchunk.Resembles(start[:n])
}

// openReferences returns nil if the location is not a file of references. A directory
// may have the name of one.
func openReferences(ctx context.Context, location string, o Options) (store.Store, error) {
	dir, name, ok := referencesAt(location)
	if !ok {
		return nil, nil
	}
	_, isLocal := localPath(location)
	files, err := open(ctx, dir, o.readOnly())
	if err != nil {
		if o.Writable && !isLocal {
			err = nil // the place may be new
		}
		return nil, err
	}
	follower, err := newFollower(location, true, o)
	if err != nil {
		return nil, errors.Join(err, files.Close())
	}
	s, err := kerchunk.Open(ctx, files, kerchunk.Options{Key: name, Memory: o.indexBytes(), Follower: follower})
	switch {
	case errors.Is(err, store.ErrNotFound):
		return nil, files.Close()
	case errors.Is(err, kerchunk.ErrNotReferences) && isLocal:
		return nil, errors.Join(fmt.Errorf("neither a directory nor a zip file, and %w", err), files.Close())
	case err != nil:
		return nil, errors.Join(err, files.Close())
	case o.Writable:
		return nil, errors.Join(kerchunk.ErrReadOnly, s.Close())
	case o.Ref != "":
		return nil, errors.Join(errNoRepository, s.Close())
	}
	return s, nil
}

// openRepository leaves the files open if it fails.
func openRepository(ctx context.Context, files store.Store, format int, location string, o Options) (store.Store, error) {
	if o.Writable {
		return nil, icechunk.ErrReadOnly
	}
	follower, err := newFollower(location, false, o)
	if err != nil {
		return nil, err
	}
	s, err := icechunk.Open(ctx, files, icechunk.Options{Format: format, Ref: o.Ref, Memory: o.indexBytes(), Follower: follower})
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (o Options) readOnly() Options {
	o.Writable = false
	return o
}

func newFollower(location string, isFile bool, o Options) (*reference.Follower, error) {
	ownScheme, rest := split(location)
	ownBucket, _, _ := strings.Cut(rest, "/")
	inBucket := ownScheme == "s3" || ownScheme == "gs"
	return reference.NewFollower(reference.Options{
		Store: location, IsFile: isFile, Allowed: o.AllowReferences, Destination: o.Destination,
		OpenBucket: func(ctx context.Context, scheme, bucket string) (store.Store, error) {
			// The credentials of a store in a bucket are for that bucket. Any other store
			// has none, and the user's are for the buckets that the user has named.
			theirs := o.readOnly()
			if inBucket && (scheme != ownScheme || bucket != ownBucket) {
				theirs.Anonymous, theirs.RequesterPays = true, false
			}
			if inBucket && scheme != ownScheme {
				theirs.Endpoint = ""
			}
			return openBucket(ctx, scheme, bucket, theirs)
		},
	})
}

// CheckWritable refuses a location, which need not exist, that is an Icechunk
// repository or lies in one. It writes nothing, as opening a bucket for writing may.
func CheckWritable(ctx context.Context, location string, o Options) error {
	scheme, rest := split(location)
	var top, key string
	if file, isLocal := localPath(location); isLocal {
		top, key = "/", existingPath(file)
	} else if scheme == "s3" || scheme == "gs" {
		top, key, _ = strings.Cut(rest, "/")
		top = scheme + "://" + top + "/"
	} else {
		return nil
	}
	s, err := open(ctx, top, o.readOnly())
	if err != nil {
		return nil //nolint:nilerr // it is empty, or opening the location will fail too and say why
	}
	defer s.Close()
	if key = strings.Trim(key, "/"); store.CheckPrefix(key) != nil {
		return nil
	}
	return icechunk.CheckOutside(ctx, s, key)
}

// existingPath returns the real path of the nearest thing that exists at or above path.
func existingPath(path string) string {
	if dir, err := os.Getwd(); err == nil && !filepath.IsAbs(path) {
		path = dir + "/" + path
	}
	for ; path != ""; path = store.Parent(path) {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			return resolved
		}
	}
	return "/"
}
