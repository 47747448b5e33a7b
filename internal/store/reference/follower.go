package reference

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/httpstore"
	"github.com/zarrfs/zarrfs/internal/store/remote"
)

// maxOrigins keep their connections. Each signed URL is an origin of its own.
const maxOrigins = 64

// ErrForbidden means that a reference leads outside the places that are allowed.
var ErrForbidden = errors.New("it leads outside the store's directory; if you trust the store, name the place in --allow-references")

// Options say where references may lead.
type Options struct {
	// Store is the path or URL of the store, with any credentials.
	Store string
	// IsFile makes the store's directory the one that holds Store.
	IsFile bool
	// Allowed are more paths and URLs. Each stands for itself and all under it.
	Allowed []string
	// Destination, unless it is empty, is where a copy of the store is being made. That
	// would overwrite what a reference finds there.
	Destination string
	// OpenBucket opens the whole of an s3 or gs bucket that is allowed.
	OpenBucket func(ctx context.Context, scheme, bucket string) (store.Store, error)
}

// Follower reads what references point to. It is safe for concurrent use.
type Follower struct {
	home       place
	allowed    []place // home is the first
	avoided    []place
	openBucket func(ctx context.Context, scheme, bucket string) (store.Store, error)

	opening singleflight.Group
	origins *lru.Cache[origin, store.Store]
}

// source is the part of a store that a Follower uses.
type source interface {
	Get(ctx context.Context, key string, r store.Request) ([]byte, store.Info, error)
	Stat(ctx context.Context, key string) (store.Info, error)
}

// NewFollower returns a Follower. It makes no request.
func NewFollower(o Options) (*Follower, error) {
	home, err := userPlace(o.Store)
	if err != nil {
		return nil, err
	}
	if o.IsFile {
		home.path = path.Dir(home.path)
	}
	f := &Follower{home: home, allowed: []place{home}, openBucket: o.OpenBucket}
	for _, prefix := range o.Allowed {
		p, err := userPlace(prefix)
		if err == nil && (prefix == "" || p.user != "" || p.query != "") {
			err = errors.New("a prefix is a path or a URL, with no credentials in it")
		}
		if err != nil {
			return nil, fmt.Errorf("--allow-references: %w", err)
		}
		f.allowed = append(f.allowed, p)
	}
	if o.Destination != "" {
		// One that is no place is refused when it is opened.
		if p, err := userPlace(o.Destination); err == nil {
			f.avoided = append(f.avoided, p)
		}
	}
	// Closing a remote store ends only its idle connections, so it may still be in use.
	f.origins, err = lru.NewWithEvict(maxOrigins, func(_ origin, s store.Store) { _ = s.Close() })
	return f, err
}

// userPlace reads a location as the user's shell and our commands do.
func userPlace(location string) (p place, err error) {
	var here place
	if !schemePattern.MatchString(location) && !filepath.IsAbs(location) {
		if here.path, err = os.Getwd(); err != nil {
			return p, err
		}
	}
	if p = here.join(location); schemePattern.MatchString(location) {
		p, err = here.resolve(location, strings.HasPrefix(location, "file:"))
	}
	if p.isLocal() {
		p.path, _ = realPath(p.path)
	}
	return p, err
}

// Remote reports whether references may lead to other machines.
func (f *Follower) Remote() bool {
	return slices.ContainsFunc(f.allowed, func(p place) bool { return !p.isLocal() })
}

// Close ends the connections.
func (f *Follower) Close() { f.origins.Purge() }

// permit returns the allowed place that holds p.
func (f *Follower) permit(p place) (place, error) {
	if slices.ContainsFunc(f.avoided, func(prefix place) bool { return prefix.holds(p) }) {
		return place{}, errors.New("it leads into the destination, which so overlaps the source")
	}
	for _, prefix := range f.allowed {
		if prefix.holds(p) {
			return prefix, nil
		}
	}
	return place{}, ErrForbidden
}

// reach returns the source and the key of a file, if it is allowed.
func (f *Follower) reach(ctx context.Context, p place) (source, string, error) {
	if p.isLocal() {
		return f.reachLocal(p)
	}
	if _, err := f.permit(p); err != nil {
		return nil, "", err
	}
	if p.sameHost(f.home.origin) && p.user == "" && p.query == "" {
		p.origin = f.home.origin
	}
	s, err := f.connect(ctx, p.origin)
	return s, p.path[1:], err
}

func (f *Follower) connect(ctx context.Context, o origin) (store.Store, error) {
	if s, ok := f.origins.Get(o); ok {
		return s, nil
	}
	// Others may come to wait for it, so it must outlive ctx.
	done := f.opening.DoChan(fmt.Sprintf("%q", o), func() (any, error) {
		if s, ok := f.origins.Get(o); ok {
			return s, nil
		}
		s, err := f.open(context.WithoutCancel(ctx), o)
		if err == nil {
			f.origins.Add(o, s)
		}
		return s, err
	})
	select {
	case result := <-done:
		s, _ := result.Val.(store.Store)
		return s, result.Err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (f *Follower) open(ctx context.Context, o origin) (store.Store, error) {
	if !o.isWeb() {
		return f.openBucket(ctx, o.scheme, o.host)
	}
	u, err := o.url()
	if err != nil {
		return nil, err
	}
	s := httpstore.New(u, remote.DefaultPolicy())
	s.Confine(func(next *url.URL) error {
		p := webPlace(next)
		if _, err := f.permit(p); err != nil {
			return fmt.Errorf("a redirect to %.300q: %w", p, err)
		}
		return nil
	})
	return s, nil
}
