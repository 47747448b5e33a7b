// Package locate opens the store that a path or URL names.
//
// A location may hold credentials. Nothing here returns one except through
// Redact.
package locate

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strings"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/httpstore"
	"github.com/zarrfs/zarrfs/internal/store/local"
	"github.com/zarrfs/zarrfs/internal/store/remote"
	"github.com/zarrfs/zarrfs/internal/store/zipstore"
)

// Options are the user's choices about a store.
type Options struct {
	Writable     bool
	Anonymous    bool   // S3: send no credentials
	SingleWriter bool   // S3: allow writing to a server without conditional writes
	Endpoint     string // s3 and gs: the URL of a server other than Amazon's or Google's
	Scratch      string // zip: a directory for temporary data; "" is the system's

	RequesterPays bool // s3: agree to be charged for requests
	VirtualHost   bool // s3: name the bucket in the host, also with an Endpoint

	Ref             string   // Icechunk: a branch, tag or snapshot; "" is main
	AllowReferences []string // prefixes, beside the store's own, under which referenced bytes may lie
	IndexBytes      int64    // memory for manifests, or for a file of references; zero chooses a default
	Destination     string   // of a copy that is made of this store, where no reference may lead
}

// SyntaxError is a location or an endpoint that can name no store.
type SyntaxError struct{ error }

var (
	schemePattern = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9+.-]*://`)
	hostPattern   = regexp.MustCompile(`^(\[.*\]|[^:]*)(:[0-9]+)?$`)
)

// Open returns the store at a location: a directory, a zip file, or an s3, gs,
// http, https or file URL. An Icechunk repository or a file of Kerchunk references
// is returned as the Zarr keys that it stands for. What a remote location holds may
// be found out, and refused, only at the store's first use.
func Open(ctx context.Context, location string, o Options) (store.Store, error) {
	s, err := openAny(ctx, location, o)
	if err != nil {
		return nil, fmt.Errorf("store %q: %w", Redact(location), err)
	}
	return s, nil
}

func open(ctx context.Context, location string, o Options) (store.Store, error) {
	scheme, rest := split(location)
	if o.Writable && (scheme == "http" || scheme == "https") {
		return nil, fmt.Errorf("%w: only directories, zip files, s3:// and gs:// can be written", store.ErrReadOnly)
	}
	switch scheme {
	case "", "file":
		path, ok := localPath(location)
		if !ok {
			return nil, SyntaxError{errors.New("a file URL has the form file:///path")}
		}
		return openPath(path, o)
	case "http", "https":
		u, err := parseWeb(location)
		if err != nil {
			return nil, err
		}
		return httpstore.New(u, remote.DefaultPolicy()), nil
	case "s3", "gs":
		return openBucket(ctx, scheme, rest, o)
	default:
		return nil, SyntaxError{errors.New("unknown kind of URL; use s3://, gs://, https://, http:// or a path")}
	}
}

func split(location string) (scheme, rest string) {
	start := schemePattern.FindString(location)
	return strings.ToLower(strings.TrimSuffix(start, "://")), location[len(start):]
}

// localPath returns the path that a location names on this machine.
func localPath(location string) (_ string, ok bool) {
	scheme, _ := split(location)
	if u, err := url.Parse(location); scheme == "file" && err == nil && (u.Host == "" || u.Host == "localhost") {
		return u.Path, true
	}
	return location, scheme == ""
}

func openPath(path string, o Options) (store.Store, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, errors.Unwrap(err) // the caller names the path
	case info.IsDir():
		return local.Open(path, o.Writable)
	default:
		return zipstore.Open(path, zipstore.Options{Writable: o.Writable, Scratch: o.Scratch})
	}
}

// parseWeb has its own error, because that of url.Parse quotes the input.
func parseWeb(location string) (*url.URL, error) {
	u, err := url.Parse(location)
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, SyntaxError{errors.New("not a valid URL; special characters in a password must be percent-encoded")}
	}
	u.RawQuery = strings.ReplaceAll(u.RawQuery, " ", "%20")
	return u, nil
}

// Redact returns a location without its user, password, query and fragment, fit
// for logs and the mount table. A path is returned as it is.
func Redact(location string) string {
	scheme, rest := split(location)
	if scheme == "" {
		return location
	}
	end := strings.IndexAny(rest+"?", "?#")
	host, _, _ := strings.Cut(rest[:end], "/")
	start := strings.LastIndexByte(host, '@') + 1
	if !hostPattern.MatchString(host[start:]) && strings.Contains(rest[len(host):], "@") {
		// That is no host, but the start of a password with a bare "/", "?" or "#".
		start = strings.LastIndexByte(rest, '@') + 1
	}
	return scheme + "://" + rest[min(start, end):end]
}
