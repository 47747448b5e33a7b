package zarr

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/errkind"
	"github.com/zarrfs/zarrfs/internal/grid"
)

// Array is an array, with the shape and attributes that it had when it was asked for.
// It goes on working if another program appends to it, and needs no closing.
type Array struct {
	store   *Store
	node    *catalog.Node
	version *arrays.Version
}

// Array returns the array at a path.
func (s *Store) Array(ctx context.Context, path string) (*Array, error) {
	n, err := s.node(ctx, path)
	switch {
	case err != nil:
		return nil, err
	case !n.IsArray:
		return nil, fmt.Errorf("array %q: %w: it is a group", path, ErrNotFound)
	case n.Err != nil:
		return nil, errkind.With(ErrUnsupported, fmt.Errorf("array %q: %w", path, n.Err))
	}
	a := &Array{store: s, node: n}
	if err := s.call(ctx, func() (err error) { a.version, err = s.inner().Get(ctx, n); return err }); err != nil {
		return nil, err
	}
	return a, nil
}

// Path returns the array's path in its store.
func (a *Array) Path() string { return a.node.Path }

// Shape returns the length of each axis.
func (a *Array) Shape() []int64 { return slices.Clone(a.node.Array.Shape) }

// Type returns the elements' type as numpy spells it, such as "<f4". It is the type in
// buffers, and so little-endian.
func (a *Array) Type() string { return a.node.Array.Type.String() }

// ItemSize returns the bytes of one element, or zero if that varies, as for strings.
func (a *Array) ItemSize() int64 { return a.node.Array.Type.Size }

// Chunks returns the shape of what is decoded at once; in an irregular grid, the largest
// size along each axis. Boxes that follow it cost least.
func (a *Array) Chunks() []int64 { return slices.Clone(a.node.Array.Chunks.Largest()) }

// DimensionNames returns nil, or a name for each axis. "" is unnamed.
func (a *Array) DimensionNames() []string { return slices.Clone(a.node.Array.DimensionNames) }

// FillValue returns one element: what the array holds where nothing was written.
func (a *Array) FillValue() []byte { return slices.Clone(a.node.Array.Fill) }

// Attributes returns a JSON object. NaN and the infinities are strings in it.
func (a *Array) Attributes() json.RawMessage { return attributesOf(a.node) }

// ReadBox fills buf with a box, which must lie inside the array and be exactly that large.
func (a *Array) ReadBox(ctx context.Context, buf []byte, origin, shape []int64) error {
	return a.withBox(ctx, buf, origin, shape, func(box grid.Box) error {
		r := a.version.NewReader()
		defer r.Close()
		return r.ReadBox(ctx, buf, box)
	})
}

// WriteBox stores the box that buf holds. After a failure of the store, or the end of
// the context, the bytes stay in memory: reads see them, and Close and later writes to
// the array try again, and fail if that does. Part of a damaged chunk cannot be
// stored, but writing all of it mends it.
//
// The context does not end a wait for room in the dirty budget.
func (a *Array) WriteBox(ctx context.Context, buf []byte, origin, shape []int64) error {
	return a.withBox(ctx, buf, origin, shape, func(box grid.Box) error {
		if err := a.version.CheckWritable(); err != nil {
			return fmt.Errorf("array %q: %w", a.Path(), err)
		}
		return a.version.SaveBox(ctx, buf, box)
	})
}

func (a *Array) withBox(ctx context.Context, buf []byte, origin, shape []int64, do func(grid.Box) error) error {
	meta, box := a.node.Array, grid.Box{Origin: slices.Clone(origin), Shape: slices.Clone(shape)}
	if meta.Type.IsVariable() {
		return fmt.Errorf("array %q: %w: its elements have no fixed size; package fs has them as %s.jsonl", a.Path(), ErrUnsupported, a.node.Name())
	}
	if err := meta.Chunks.Check(box); err != nil {
		return a.invalid("%w", err)
	}
	if size := grid.Volume(shape) * meta.Type.Size; size != int64(len(buf)) {
		return a.invalid("a box of shape %v has %d bytes, but the buffer %d", shape, size, len(buf))
	}
	return a.store.call(ctx, func() error { return do(box) })
}

func (a *Array) invalid(format string, args ...any) error {
	return errkind.With(ErrInvalid, fmt.Errorf("array %q: "+format, append([]any{a.Path()}, args...)...))
}

func cleanPath(path string) string { return strings.Trim(path, "/") }
