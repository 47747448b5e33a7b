package view

import (
	"context"

	"github.com/zarrfs/zarrfs/internal/catalog"
)

// Bytes is a File that is held in memory.
type Bytes []byte

// Size implements File.
func (b Bytes) Size() int64 { return int64(len(b)) }

// ReadAt implements File.
func (b Bytes) ReadAt(_ context.Context, _ Source, p []byte, off int64) error {
	copy(p, b[off:])
	return nil
}

// HasElements reports whether a node is a readable array of a fixed-size type.
func HasElements(n *catalog.Node) bool { return n.Array != nil && !n.Array.Type.IsVariable() }

// Elements returns the C-order bytes of an array that HasElements.
func Elements(array *catalog.Node) File { return elements{array} }

type elements struct{ array *catalog.Node }

func (e elements) Size() int64 { return e.array.Array.Size() }

func (e elements) ReadAt(ctx context.Context, src Source, p []byte, off int64) error {
	return src.ReadAt(ctx, e.array, p, off)
}

// Records is a File of Count records of one Width, computed as they are read.
type Records struct {
	Count, Width int64
	// Fill sets every byte of p, which holds whole records from number first on.
	Fill func(ctx context.Context, src Source, p []byte, first int64) error
}

// Size implements File.
func (r Records) Size() int64 { return r.Count * r.Width }

// ReadAt implements File.
func (r Records) ReadAt(ctx context.Context, src Source, p []byte, off int64) error {
	first, skip := off/r.Width, off%r.Width
	if skip == 0 && int64(len(p))%r.Width == 0 {
		return r.Fill(ctx, src, p, first)
	}
	whole := make([]byte, RoundUp(skip+int64(len(p)), r.Width))
	if err := r.Fill(ctx, src, whole, first); err != nil {
		return err
	}
	copy(p, whole[skip:])
	return nil
}

// RoundUp returns the least multiple of unit that is at least n.
func RoundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }
