package gsstore

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/remote"
)

// List implements store.Store.
func (s *Store) List(ctx context.Context, prefix string) (entries []store.Entry, err error) {
	defer store.Annotate(&err, "list", prefix)
	if err := store.CheckPrefix(prefix); err != nil {
		return nil, err
	}
	dir := s.object(prefix)
	err = s.Policy.EachPage(ctx, func(token string) (string, error) {
		page, err := s.listPage(ctx, dir, url.Values{"delimiter": {"/"}, "pageToken": {token}})
		entries = store.AppendChildren(entries, dir, page.Prefixes...)
		for _, item := range page.Items {
			if entry, ok := store.Child(dir, item.Name); ok && !strings.HasPrefix(entry.Name, remote.TrialPrefix) {
				entries = append(entries, entry)
			}
		}
		return page.NextPageToken, err
	})
	if isDenial(err) {
		return nil, fmt.Errorf("%w: %w", store.ErrNoListing, err)
	} else if err != nil {
		return nil, err
	}
	return store.Tidy(entries), nil
}

// listPage asks once for what is under dir in the bucket.
func (s *Store) listPage(ctx context.Context, dir string, query url.Values) (document, error) {
	query.Set("prefix", store.DirPrefix(dir))
	query.Set("fields", "kind,nextPageToken,prefixes,items(name,generation)")
	if query.Get("pageToken") == "" {
		query.Del("pageToken")
	}
	page, err := s.call(ctx, request{method: http.MethodGet, path: s.objectsPath(), query: query}, "storage#objects")
	if remote.Status(err) == http.StatusNotFound {
		err = errNoBucket
	}
	return page, err
}
