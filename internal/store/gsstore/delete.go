package gsstore

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/remote"
)

// deleteWorkers is how many objects DeletePrefix removes at once.
const deleteWorkers = 32

// Delete implements store.Store.
func (s *Store) Delete(ctx context.Context, key string, ifVersion store.Version) (err error) {
	defer store.Annotate(&err, "delete", key)
	if err := s.checkWrite(key); err != nil {
		return err
	}
	quiet := len(s.unanswered.Conditions(key)) == 0
	switch {
	case ifVersion == store.Any:
		return s.deleteAny(ctx, key)
	case quiet && ifVersion == store.Absent:
		return s.CheckVersion(ctx, key, ifVersion)
	case quiet && s.conditionalDelete:
		return s.remove(ctx, key, ifVersion)
	default:
		return cmp.Or(s.CheckVersion(ctx, key, ifVersion), store.ErrUnsafeDelete)
	}
}

func (s *Store) deleteAny(ctx context.Context, key string) error {
	return s.OnCurrent(ctx, key, func(current store.Version) error {
		if current == store.Absent {
			return nil
		}
		return s.remove(ctx, key, current)
	})
}

// remove makes the generation a condition. To name it as the target would also
// destroy the copy that a bucket with versioning keeps.
func (s *Store) remove(ctx context.Context, key string, generation store.Version) error {
	query, err := conditionQuery(generation)
	if err != nil {
		return err
	}
	open := false
	err = s.Policy.Do(ctx, func() error {
		reply, err := s.send(ctx, request{method: http.MethodDelete, path: s.objectPath(key), query: query})
		if err != nil {
			open = open || remote.MayArriveLate(err)
			return retryConflict(err)
		}
		defer reply.Body.Close()
		if strings.Contains(reply.Header.Get("Content-Type"), "html") && reply.StatusCode != http.StatusNoContent {
			return errNotGoogle // a proxy's web page, perhaps
		}
		return nil
	})
	switch status := remote.Status(err); {
	case status == http.StatusNotFound || status == http.StatusPreconditionFailed:
		// Whether an earlier attempt of ours removed it cannot be told. The caller
		// looks again, which is right either way.
		return store.ErrChanged
	case open && !s.conditionalDelete:
		s.unanswered.Add(key, store.Any, lateLimit)
	}
	return err
}

// DeletePrefix implements store.Store.
func (s *Store) DeletePrefix(ctx context.Context, prefix string) (err error) {
	defer store.Annotate(&err, "delete under", prefix)
	if err := s.checkWrite(prefix); err != nil {
		return err
	}
	dir := s.object(prefix)
	return s.Policy.EachPage(ctx, func(token string) (string, error) {
		page, err := s.listPage(ctx, dir, url.Values{"pageToken": {token}})
		if err != nil {
			return "", err
		}
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(deleteWorkers)
		for _, item := range page.Items {
			if rest, ok := strings.CutPrefix(item.Name, dir+"/"); ok { // whatever the server listed
				group.Go(func() error { return s.removeListed(ctx, prefix+"/"+rest, item.Generation) })
			}
		}
		return page.NextPageToken, group.Wait()
	})
}

func (s *Store) removeListed(ctx context.Context, key string, generation store.Version) error {
	if err := s.remove(ctx, key, generation); !errors.Is(err, store.ErrChanged) {
		return err
	}
	return s.deleteAny(ctx, key)
}
