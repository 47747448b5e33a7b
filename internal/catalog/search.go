package catalog

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/zarrfs/zarrfs/internal/store"
)

const (
	// MaxSearch is how many directories are examined to learn whether one with no
	// metadata leads to a node.
	MaxSearch = 512
	// searchBatch is how many of them are examined at once.
	searchBatch = 16
)

// formatBelow returns the format of some node below path, or zero if it finds
// none. In that case, a directory that it could not examine is an error.
func (c *Catalog) formatBelow(ctx context.Context, path string) (int, error) {
	s := search{Catalog: c}
	format, err := s.below(ctx, path, MaxSearch)
	if format != 0 {
		return format, nil
	}
	if err == nil && s.gaveUp && path != "" && !strings.HasPrefix(baseName(path), ".") {
		c.warnOnce(path, "a directory with no group metadata is not shown: a search of its top found no array")
	}
	return 0, cmp.Or(err, s.obstacle)
}

// ownFormatBelow is formatBelow for a writer, whom directories that are closed to
// it, such as lost+found, do not concern.
func (c *Catalog) ownFormatBelow(ctx context.Context, path string) (int, error) {
	format, err := c.formatBelow(ctx, path)
	if errors.Is(err, fs.ErrPermission) {
		return 0, nil
	}
	return format, err
}

type search struct {
	*Catalog
	spent    int
	gaveUp   bool
	obstacle error // the first that was passed by
}

// pass returns an error only if it ends the search.
func (s *search) pass(ctx context.Context, err error) error {
	if err == nil || !s.IsPermanent(ctx, err) {
		return err
	}
	s.obstacle = cmp.Or(s.obstacle, err)
	return nil
}

// below examines directories until s.spent reaches limit. Each one that it
// enters gets half of what is left, so that no large or endless tree hides its
// neighbours.
func (s *search) below(ctx context.Context, path string, limit int) (int, error) {
	entries, err := s.list(ctx, path)
	if errors.Is(err, store.ErrNoListing) {
		entries, err = s.recall(s.Recent(ctx), ancestors(path), path)
	}
	if errors.Is(err, store.ErrNoListing) || slices.ContainsFunc(entries, isClaim) {
		return 0, nil
	}
	if err != nil {
		return 0, s.pass(ctx, err)
	}
	for batch := range slices.Chunk(directories(path, entries), searchBatch) {
		if s.spent >= limit {
			s.gaveUp = true
			break
		}
		s.spent += len(batch)
		// In a row of a plate, the first directory settles it.
		for _, some := range [][]string{batch[:1], batch[1:]} {
			if format, err := s.among(ctx, some); format != 0 || err != nil {
				return format, err
			}
		}
		for _, dir := range batch {
			format, err := s.below(ctx, dir, s.spent+(limit-s.spent)/2)
			if format != 0 || err != nil {
				return format, err
			}
		}
	}
	return 0, nil
}

// among returns the format of a node at one of the paths, or zero.
func (s *search) among(ctx context.Context, paths []string) (int, error) {
	if len(paths) == 0 {
		return 0, nil
	}
	formats, failures := make([]int, len(paths)), make([]error, len(paths))
	err := each(ctx, len(paths), func(ctx context.Context, i int) error {
		var d description
		if d, failures[i] = s.describe(ctx, paths[i], 0); len(d) > 0 {
			formats[i] = d.format()
		}
		return nil
	})
	for _, failure := range failures {
		err = cmp.Or(err, s.pass(ctx, failure))
	}
	return slices.Max(formats), err
}
