package remote

import (
	"context"
	"errors"

	"github.com/zarrfs/zarrfs/internal/store"
)

const (
	// TrialPrefix starts the name of an object on which a server's conditions are
	// tried. Listings pass over it.
	TrialPrefix = ".zarrfs-trial-"
	// maxRivals is how often a write that may replace anything gives way to others.
	maxRivals = 64
)

// Current returns a key's version. It never returns store.Any without an error.
func (rd Reader) Current(ctx context.Context, key string) (store.Version, error) {
	info, err := rd.Stat(ctx, key)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return store.Absent, nil
	case err == nil && info.Version == store.Any:
		return store.Any, errors.New("the server does not tell the object's version")
	default:
		return info.Version, err
	}
}

// CheckVersion returns store.ErrChanged unless a condition holds now.
func (rd Reader) CheckVersion(ctx context.Context, key string, ifVersion store.Version) error {
	if ifVersion == store.Any {
		return nil
	}
	current, err := rd.Current(ctx, key)
	if err != nil {
		return err
	}
	return ifVersion.Check(current)
}

// OnCurrent gives a write without a condition one, so that it can undo nothing if
// it arrives late: the version that the key has now.
func (rd Reader) OnCurrent(ctx context.Context, key string, write func(current store.Version) error) error {
	for rivals := 0; ; rivals++ {
		current, err := rd.Current(ctx, key)
		if err == nil {
			err = write(current)
		}
		if !errors.Is(err, store.ErrChanged) || rivals == maxRivals {
			return err
		}
	}
}
