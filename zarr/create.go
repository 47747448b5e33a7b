package zarr

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/errkind"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
)

// Layout is how a new array is stored. The zero value chooses defaults.
type Layout struct {
	// Chunks is the shape of a chunk. The default holds up to 2 MiB.
	Chunks []int64
	// Shards is the shape of a shard, a multiple of Chunks. The default is no shards.
	Shards []int64
	// Codec is as in `zarrfs create --codec`: "zstd", which is the default, "zstd:5",
	// "blosc:lz4:5:shuffle", "gzip" or "none".
	Codec string
	// Fill is the fill value as a person types it, such as "-1" or "NaN". The default is zero.
	Fill string
	// Format is 2 or 3. The default is the store's, or 3.
	Format int
}

// CreateArray makes an array of fill values, and any group above it that is missing. The
// type is spelled as in numpy or in Zarr: "float32", "<i2".
func (s *Store) CreateArray(ctx context.Context, path string, shape []int64, elementType string, layout Layout) (*Array, error) {
	path = cleanPath(path)
	spec := catalog.NewArray{Shape: slices.Clone(shape), Template: metadata.Template{
		Format: layout.Format, Chunks: layout.Chunks, Shards: layout.Shards, Codec: layout.Codec, Fill: layout.Fill,
	}}
	var err error
	if spec.Type, err = dtype.Parse(elementType); err != nil {
		return nil, errkind.With(ErrInvalid, fmt.Errorf("array %q: %w", path, err))
	}
	err = s.change(ctx, func() error {
		draft, err := s.inner().Draft(ctx, path, spec)
		if err != nil {
			return err
		}
		if err := draft.Publish(ctx); err != nil {
			return errors.Join(err, draft.Discard(context.WithoutCancel(ctx)))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return s.Array(ctx, path)
}

// CreateGroup makes a group, and any above it that is missing, in the store's format.
func (s *Store) CreateGroup(ctx context.Context, path string) (*Group, error) {
	g := &Group{store: s}
	err := s.change(ctx, func() (err error) {
		g.node, err = s.inner().Catalog().CreateGroup(ctx, cleanPath(path), 0)
		return err
	})
	if err != nil {
		return nil, err
	}
	return g, nil
}

func (s *Store) change(ctx context.Context, do func() error) error {
	if !s.inner().Writable() {
		return errkind.Explain(store.ErrReadOnly)
	}
	return s.call(ctx, do)
}
