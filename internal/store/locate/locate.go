// Package locate opens the store that a path or URL names.
package locate

import (
	"context"
	"strings"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/local"
)

// Options are the user's choices about a store.
type Options struct {
	Writable  bool
	Anonymous bool   // S3: send no credentials
	Endpoint  string // S3: the URL of a server other than Amazon's
	Scratch   string // zip: a directory for temporary data; "" is the system's
}

// Open returns the store at a location.
func Open(_ context.Context, location string, o Options) (store.Store, error) {
	s, err := local.Open(location, o.Writable)
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Redact returns a location without its credentials.
func Redact(location string) string {
	scheme, rest, ok := strings.Cut(location, "://")
	if !ok {
		return location
	}
	rest, _, _ = strings.Cut(rest, "?")
	return scheme + "://" + rest[strings.LastIndexByte(rest, '@')+1:]
}
