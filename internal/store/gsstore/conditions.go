package gsstore

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/remote"
)

// wrongGeneration is that of no object.
const wrongGeneration store.Version = "1"

var errUnconditional = errors.New("the server ignores ifGenerationMatch, so writers could undo each other's work")

// tryConditions writes an object of its own, since a server that ignores a
// condition answers with success. Emulators ignore it on a DELETE.
func (s *Store) tryConditions(ctx context.Context) error {
	key := remote.TrialPrefix + rand.Text()
	if _, err := s.upload(ctx, key, store.Absent, nil); err != nil {
		return fmt.Errorf("writing a trial object: %w", err)
	}
	defer func() { _ = s.deleteAny(ctx, key) }() // if it stays, listings pass over it
	for _, wrong := range []store.Version{store.Absent, wrongGeneration} {
		if _, err := s.upload(ctx, key, wrong, nil); !errors.Is(err, store.ErrChanged) {
			return cmp.Or(err, errUnconditional)
		}
	}
	s.conditionalDelete = errors.Is(s.remove(ctx, key, wrongGeneration), store.ErrChanged)
	return nil
}
