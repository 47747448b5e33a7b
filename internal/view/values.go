package view

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/store"
)

const (
	// MaxValueChunks is the most chunks of a variable-length array. Each costs a
	// request before the size of a view is known, even if it is missing.
	MaxValueChunks = 1 << 17

	// valueLoaders is a guess: it hides some latency, and each holds a stored chunk.
	valueLoaders = 4
)

// FetchError is a failure to get a chunk from the store, and not to decode it.
type FetchError struct{ error }

func (e FetchError) Unwrap() error { return e.error }

// DamageError is how a Source says that a chunk cannot be decoded.
type DamageError struct{ Cause error }

func (e DamageError) Error() string { return e.Cause.Error() }
func (e DamageError) Unwrap() error { return e.Cause }

// Fetcher reads elements while a view is built. Any failure but a damaged chunk
// is a FetchError.
type Fetcher struct{ Source Source }

// ReadAt implements meaning.Reader.
func (f Fetcher) ReadAt(ctx context.Context, array *catalog.Node, p []byte, off int64) error {
	if len(p) == 0 {
		return nil
	}
	err := f.Source.ReadAt(ctx, array, p, off)
	if err != nil && !errors.As(err, new(DamageError)) {
		return FetchError{err}
	}
	return err
}

// EachValue calls visit with the C-order index and JSON text of count elements
// of a variable-length array, from first on. It decodes each chunk once, so the
// calls come one at a time but in no order. visit must not change the text.
func EachValue(ctx context.Context, src Source, array *catalog.Node, first, count int64,
	visit func(index int64, text []byte) error,
) error {
	if chunks := array.Array.Chunks; chunks.Len() > MaxValueChunks {
		return fmt.Errorf("array %q has %d chunks of variable-length values; the limit is %d",
			array.Path, chunks.Len(), MaxValueChunks)
	}
	if count == 0 {
		return nil
	}
	region := array.Region()
	array = array.Whole()
	byChunk := map[int64][]grid.Piece{}
	for piece := range array.Array.Chunks.Cut(1, region.Parts(1, first, count)) {
		byChunk[piece.Chunk] = append(byChunk[piece.Chunk], piece)
	}

	// One chunk is decoded at a time, and none after a failure: a few stored bytes
	// may inflate to the codecs' limit.
	var visiting sync.Mutex
	var failed bool
	loaders, loading := errgroup.WithContext(ctx)
	loaders.SetLimit(valueLoaders)
	for chunk, pieces := range byChunk {
		if loading.Err() != nil {
			break
		}
		loaders.Go(func() (err error) {
			defer contain(array, chunk, &err)
			stored, err := src.Stored(loading, array, chunk)
			missing := errors.Is(err, store.ErrNotFound)
			if err != nil && !missing {
				return FetchError{err}
			}
			visiting.Lock()
			defer visiting.Unlock()
			if failed {
				return nil
			}
			value := func(int64) []byte { return array.Array.Fill }
			if !missing {
				if value, err = decodeValues(array, chunk, stored); err != nil {
					failed = true
					return err
				}
			}
			return visitPieces(pieces, func(inChunk, inRange int64) error {
				return visit(first+inRange, value(inChunk))
			})
		})
	}
	if err := loaders.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

func visitPieces(pieces []grid.Piece, visit func(inChunk, inRange int64) error) error {
	for _, piece := range pieces {
		for inChunk, inRange := range piece.Runs() {
			for i := range piece.Run {
				if err := visit(inChunk+i, inRange+i); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// contain turns a panic into an error. Loaders run outside the request's
// goroutine, where it would end the mount.
func contain(array *catalog.Node, chunk int64, err *error) {
	if r := recover(); r != nil {
		*err = fmt.Errorf("array %q, chunk %v: panic: %v", array.Path, array.Array.Chunks.Coords(chunk), r)
	}
}

// decodeValues returns a stored chunk as a function from index to JSON text.
func decodeValues(array *catalog.Node, chunk int64, stored []byte) (func(int64) []byte, error) {
	a := array.Array
	values, err := a.Codec.DecodeValues(stored, a.Chunks.Bounds(chunk).Shape)
	if err != nil {
		object, _ := a.Locate(chunk)
		return nil, fmt.Errorf("array %q, chunk %q: %w", array.Path, a.Key(object), err)
	}
	return func(i int64) []byte { return values[i] }, nil
}
