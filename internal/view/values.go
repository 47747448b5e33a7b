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

	// valueLoaders is a guess: it hides some latency, and each holds a decoded chunk.
	valueLoaders = 4
)

// EachValue calls visit with the C-order index and JSON text of count elements
// of a variable-length array, from first on. It decodes each chunk once, so the
// calls come one at a time but in no order. visit must not change the text.
func EachValue(ctx context.Context, src Source, array *catalog.Node, first, count int64,
	visit func(index int64, text []byte) error,
) error {
	chunks := array.Array.Chunks
	if chunks.Len() > MaxValueChunks {
		return fmt.Errorf("array %q has %d chunks of variable-length values; the limit is %d",
			array.Path, chunks.Len(), MaxValueChunks)
	}
	if count == 0 {
		return nil
	}
	byChunk := map[int64][]grid.Piece{}
	for piece := range chunks.Range(1, first, count) {
		byChunk[piece.Chunk] = append(byChunk[piece.Chunk], piece)
	}

	var visiting sync.Mutex
	loaders, loading := errgroup.WithContext(ctx)
	loaders.SetLimit(valueLoaders)
	for chunk, pieces := range byChunk {
		if loading.Err() != nil {
			break
		}
		loaders.Go(func() error {
			value, err := loadValues(loading, src, array, chunk)
			if err != nil {
				return err
			}
			visiting.Lock()
			defer visiting.Unlock()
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

// loadValues returns a chunk as a function from index to JSON text.
func loadValues(ctx context.Context, src Source, array *catalog.Node, chunk int64) (value func(int64) []byte, err error) {
	a := array.Array
	// This runs outside the request's goroutine, where a panic would end the mount.
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("array %q, chunk %v: panic: %v", array.Path, a.Chunks.Coords(chunk), r)
		}
	}()
	stored, err := src.Stored(ctx, array, chunk)
	if errors.Is(err, store.ErrNotFound) {
		return func(int64) []byte { return a.Fill }, nil
	} else if err != nil {
		return nil, err
	}
	values, err := a.Codec.DecodeValues(stored, a.Chunks.Bounds(chunk).Shape)
	if err != nil {
		object, _ := a.Locate(chunk)
		return nil, fmt.Errorf("array %q, chunk %q: %w", array.Path, a.Key(object), err)
	}
	return func(i int64) []byte { return values[i] }, nil
}
