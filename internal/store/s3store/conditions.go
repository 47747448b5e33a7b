package s3store

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/remote"
)

// wrongETag is well formed, and that of no object.
const wrongETag store.Version = `"00000000000000000000000000000000"`

var errUnconditional = errors.New("the server has no conditional writes, so writers could undo each other's work; " +
	"if nothing else writes to this store, use --single-writer")

// server is what is known of how the server treats conditions. It is fixed once
// the store is open.
type server struct {
	amazon            bool // honours them all, so needs no trial
	unconditional     bool // ignores or refuses them on a PUT
	unquotedETags     bool // Ceph matches If-Match only without its quotes
	conditionalDelete bool
}

// headers returns If-Match and If-None-Match.
func (v server) headers(condition store.Version) (ifMatch, ifNoneMatch *string) {
	switch {
	case condition == store.Any:
		return nil, nil
	case condition == store.Absent:
		return nil, new("*")
	case v.unquotedETags:
		return new(string(unquoted(condition))), nil
	default:
		return new(string(condition)), nil
	}
}

// tryConditions fills in s.server by writing an object of its own. Nothing less
// shows a server that ignores a condition, since it answers with success.
func (s *Store) tryConditions(ctx context.Context, singleWriter bool) error {
	key := remote.TrialPrefix + rand.Text()
	version, err := s.tryPuts(ctx, key)
	if err == nil {
		s.server.conditionalDelete = true
		s.server.conditionalDelete = errors.Is(s.remove(ctx, key, wrongETag), store.ErrChanged) && s.remove(ctx, key, version) == nil
	}
	if !s.server.conditionalDelete {
		_ = s.remove(ctx, key, store.Any) // if it stays, listings pass over it
	}
	if status := remote.Status(err); status == http.StatusNotImplemented || status == http.StatusBadRequest {
		err = fmt.Errorf("%w (%w)", errUnconditional, err)
	}
	switch {
	case errors.Is(err, errUnconditional) && singleWriter:
		s.server.unconditional = true
		return nil
	case err != nil && !errors.Is(err, errUnconditional):
		return fmt.Errorf("writing a trial object: %w", err)
	default:
		return err
	}
}

// tryPuts checks that each condition passes when it holds, and only then.
func (s *Store) tryPuts(ctx context.Context, key string) (store.Version, error) {
	put := func(condition store.Version) (store.Version, error) {
		return s.upload(ctx, key, condition, remote.Lend([][]byte{[]byte(rand.Text())}))
	}
	version, err := put(store.Absent)
	if err != nil {
		return store.Any, err
	}
	for _, wrong := range []store.Version{store.Absent, wrongETag} {
		if _, err := put(wrong); !errors.Is(err, store.ErrChanged) {
			return store.Any, cmp.Or(err, errUnconditional)
		}
	}
	for _, s.server.unquotedETags = range []bool{false, true} {
		if next, err := put(version); !errors.Is(err, store.ErrChanged) {
			return next, err
		}
	}
	return store.Any, errUnconditional
}
