// Package httpstore reads a store from a web server.
//
// The URL's user, password and query go with every request and nowhere else.
// Only a 404 means that a key is missing.
package httpstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/remote"
)

const maxRedirects = 10

// Store is a read-only store.Store.
type Store struct {
	remote.Reader
	base   url.URL
	name   string
	client *http.Client
}

var _ store.Store = (*Store)(nil)

// New returns the store under an http or https URL. It makes no request.
func New(base *url.URL, policy remote.Policy) *Store {
	s := &Store{base: *base, client: policy.NewClient(nil)}
	s.name = base.Scheme + "://" + base.Host + base.EscapedPath()
	s.Reader = remote.Reader{Policy: policy, Send: s.send}
	s.client.CheckRedirect = checkRedirect
	return s
}

func checkRedirect(next *http.Request, via []*http.Request) error {
	if len(via) >= maxRedirects {
		return fmt.Errorf("over %d redirects", maxRedirects)
	}
	if via[0].URL.Scheme == "https" && next.URL.Scheme != "https" {
		return errors.New("refusing a redirect from https to http")
	}
	next.Header.Del("Referer") // it would hand our query to the next server
	return nil
}

func (s *Store) send(ctx context.Context, key, byteRange string) (*http.Response, error) {
	target := s.base
	target.Path = strings.TrimRight(s.base.Path, "/") + "/" + key
	target.RawPath = strings.TrimRight(s.base.EscapedPath(), "/") + "/" + remote.EscapePath(key)
	return s.get(ctx, &target, byteRange)
}

func (s *Store) get(ctx context.Context, target *url.URL, byteRange string) (*http.Response, error) {
	request := &http.Request{Method: http.MethodGet, URL: target, Header: http.Header{
		"Accept-Encoding": {"identity"},
		"User-Agent":      {"zarrfs"},
	}}
	if byteRange != "" {
		request.Header.Set("Range", byteRange)
	}
	if user := target.User; user != nil {
		password, _ := user.Password()
		request.SetBasicAuth(user.Username(), password) // as a header, it survives a redirect within the host
	}
	reply, err := s.client.Do(request.WithContext(ctx))
	if err != nil {
		return nil, remote.WithoutURL(err)
	}
	if reply.StatusCode < http.StatusMultipleChoices {
		return reply, nil
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusNotFound {
		return nil, remote.Refusal(reply, "")
	}
	page, err := io.ReadAll(reply.Body) // the client has bounded it
	if err != nil {
		return nil, err
	}
	for _, code := range []string{"NoSuchBucket", "ContainerNotFound", "ResourceNotFound"} {
		if bytes.Contains(page, []byte("<Code>"+code+"<")) {
			return nil, remote.Refusal(reply, code)
		}
	}
	return nil, store.ErrNotFound
}

// List implements store.Store.
func (*Store) List(_ context.Context, prefix string) (_ []store.Entry, err error) {
	defer store.Annotate(&err, "list", prefix)
	if err := store.CheckPrefix(prefix); err != nil {
		return nil, err
	}
	return nil, store.ErrNoListing
}

// Put implements store.Store.
func (*Store) Put(context.Context, string, store.Version, ...[]byte) (store.Version, error) {
	return store.Any, store.ErrReadOnly
}

// Delete implements store.Store.
func (*Store) Delete(context.Context, string, store.Version) error { return store.ErrReadOnly }

// DeletePrefix implements store.Store.
func (*Store) DeletePrefix(context.Context, string) error { return store.ErrReadOnly }

// Sync implements store.Store.
func (*Store) Sync(context.Context) error { return nil }

// Traits implements store.Store.
func (*Store) Traits() store.Traits { return store.Traits{Remote: true} }

func (s *Store) String() string { return s.name }

// Close implements store.Store.
func (s *Store) Close() error {
	s.client.CloseIdleConnections()
	return nil
}
