// Package gsstore is a store in a Google Cloud Storage bucket.
//
// Versions are generations, and every write names the one that it replaces;
// write.go says why a late request then undoes nothing. Objects are read through
// the XML API, whose 404 tells a missing bucket from a missing key. The rest uses
// the JSON API. Errors carry the server's code but not its message.
package gsstore

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/remote"
)

// GoogleEndpoint serves both APIs.
const GoogleEndpoint = "https://storage.googleapis.com"

var errNoBucket = errors.New("no such bucket")

// Options say where a store is and how to reach it.
type Options struct {
	Bucket        string
	Root          string // the prefix of the store's keys; may be empty
	Endpoint      *url.URL
	Anonymous     bool
	Writable      bool
	RequesterPays bool
	Policy        remote.Policy
}

// Store is a store.Store in a bucket.
type Store struct {
	remote.Reader
	options Options
	client  *http.Client

	credentials *remote.Credentials[token] // nil if none may be sent
	private     atomic.Bool                // requests are known to need them

	conditionalDelete bool // fixed once the store is open
	unanswered        remote.Unanswered
}

var _ store.Store = (*Store)(nil)

// Open makes no request unless the store is writable or the requester pays. Then
// it finds credentials and checks that the bucket exists, and that a server other
// than Google's honours conditions.
func Open(ctx context.Context, o Options) (*Store, error) {
	s := &Store{options: o, client: o.Policy.NewClient(nil), conditionalDelete: true}
	s.Reader = remote.Reader{Policy: o.Policy, ExactETags: true, Send: s.download}
	if !o.Anonymous {
		s.credentials = &remote.Credentials[token]{Find: s.findCredentials}
	}
	if !o.Writable && !o.RequesterPays {
		return s, nil
	}
	s.private.Store(!o.Anonymous)
	err := s.probe(ctx)
	if err == nil && o.Writable && o.Endpoint.String() != GoogleEndpoint {
		err = s.tryConditions(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Store) probe(ctx context.Context) error {
	if s.credentials != nil {
		if err := s.Policy.Do(ctx, func() error { _, err := s.credentials.Get(ctx, time.Now()); return err }); err != nil {
			return fmt.Errorf("%w (for a server that needs none, use --anonymous)", err)
		}
	}
	err := s.Policy.Do(ctx, func() error {
		_, err := s.listPage(ctx, s.options.Root, url.Values{"maxResults": {"1"}})
		return err
	})
	if errors.Is(err, errNoBucket) {
		return fmt.Errorf("%w: %w", store.ErrNotFound, err)
	}
	if isDenial(err) && !s.options.Writable {
		return nil // objects may be readable all the same
	}
	return err
}

func (s *Store) download(ctx context.Context, key, byteRange string) (*http.Response, error) {
	r := request{method: http.MethodGet, path: "/" + s.options.Bucket + "/" + remote.EscapePath(s.object(key))}
	if byteRange != "" {
		r.header = http.Header{"Range": {byteRange}}
	}
	reply, err := s.send(ctx, r)
	if remote.Status(err) == http.StatusNotFound && remote.Code(err) != "NoSuchBucket" {
		return nil, store.ErrNotFound
	} else if err != nil {
		return nil, err
	}
	if generation := reply.Header.Get("X-Goog-Generation"); generation != "" {
		remote.SetVersion(reply.Header, generation)
	}
	return reply, nil
}

func (s *Store) object(key string) string { return store.Join(s.options.Root, key) }

// Sync implements store.Store. Google acknowledges only what is durable.
func (*Store) Sync(context.Context) error { return nil }

// Traits implements store.Store.
func (s *Store) Traits() store.Traits {
	return store.Traits{Writable: s.options.Writable, Remote: true}
}

func (s *Store) String() string { return "gs://" + store.Join(s.options.Bucket, s.options.Root) }

// Close implements store.Store.
func (s *Store) Close() error {
	s.client.CloseIdleConnections()
	return nil
}
