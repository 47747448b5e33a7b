package httpstore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/remote"
)

// GoogleEndpoint serves both the objects and the listings of public buckets.
const GoogleEndpoint = "https://storage.googleapis.com"

// maxPage bounds one page of a listing: a thousand names of up to 1 KiB.
const maxPage = 16 << 20

type bucket struct {
	listing url.URL
	root    string
}

// NewGoogle returns the store under root in a public Google Cloud Storage
// bucket. It makes no request.
func NewGoogle(endpoint *url.URL, name, root string, policy remote.Policy) *Store {
	base, listing := *endpoint, *endpoint
	base.Path = "/" + store.Join(name, root)
	base.RawPath = escape(base.Path)
	listing.Path = "/storage/v1/b/" + name + "/o"
	s := New(&base, policy)
	s.name = "gs://" + store.Join(name, root)
	s.ExactETags = true
	s.bucket = &bucket{listing: listing, root: root}
	return s
}

type page struct {
	Kind          string
	NextPageToken string
	Prefixes      []string
	Items         []struct{ Name string }
}

func (s *Store) listBucket(ctx context.Context, prefix string) ([]store.Entry, error) {
	prefix = store.Join(s.bucket.root, prefix)
	var entries []store.Entry
	err := s.Policy.EachPage(ctx, func(token string) (string, error) {
		p, err := s.listPage(ctx, prefix, token)
		keys := p.Prefixes
		for _, item := range p.Items {
			keys = append(keys, item.Name)
		}
		entries = store.AppendChildren(entries, prefix, keys...)
		return p.NextPageToken, err
	})
	switch status := remote.Status(err); {
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return nil, fmt.Errorf("%w: %w", store.ErrNoListing, err)
	case errors.Is(err, store.ErrNotFound):
		return nil, errors.New("no such bucket")
	case err != nil:
		return nil, err
	}
	return store.Tidy(entries), nil
}

func (s *Store) listPage(ctx context.Context, prefix, token string) (page, error) {
	query := url.Values{
		"prefix":    {store.DirPrefix(prefix)},
		"delimiter": {"/"},
		"fields":    {"kind,nextPageToken,prefixes,items/name"},
	}
	if token != "" {
		query.Set("pageToken", token)
	}
	target := s.bucket.listing
	target.RawQuery = query.Encode()
	reply, err := s.get(ctx, &target, "")
	if err != nil {
		return page{}, err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(io.LimitReader(reply.Body, maxPage))
	if err != nil {
		return page{}, err
	}
	var p page
	if json.Unmarshal(text, &p) != nil || p.Kind != "storage#objects" {
		return page{}, errors.New("the reply is not a listing")
	}
	return p, nil
}
