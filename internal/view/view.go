// Package view presents arrays as files. A view is a computed header plus
// extents of array bytes: it copies nothing, and all views share one cache.
// Each format is a sub-package that provides one Kind.
//
// A File never changes once it is built, and holds no lock and no reader: the
// Source of each read comes from its caller.
package view

import (
	"context"
	"log/slog"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/meaning"
)

// Source reads arrays for one open file, or while one is being built. An array may be
// a part of a stored one, except in Stored.
type Source interface {
	// ReadAt fills p with an array's C-order bytes from off, or fails, perhaps with a DamageError.
	ReadAt(ctx context.Context, array *catalog.Node, p []byte, off int64) error
	// ReadBox fills p with a box of an array in C order, or fails.
	ReadBox(ctx context.Context, array *catalog.Node, p []byte, box grid.Box) error
	// Stored returns a chunk's encoded bytes, or store.ErrNotFound.
	Stored(ctx context.Context, array *catalog.Node, chunk int64) ([]byte, error)
}

// Catalog is the hierarchy that a view shows: the store's, or a selection of it.
// The methods are those of catalog.Catalog.
type Catalog interface {
	meaning.Store
	Children(ctx context.Context, path string) ([]*catalog.Node, error)
	Count(ctx context.Context, path string) int
	IsDistant() bool
	IsPermanent(ctx context.Context, err error) bool
}

// Env is what building a view may use.
type Env struct {
	Catalog Catalog
	Source  Source
	Log     *slog.Logger
	// FileName returns the name in the mount of another view of the same array,
	// for formats that refer to one.
	FileName func(kind string) string

	// These are set while Omitted builds several views of one directory.
	tree    *Tree
	omitted *[]string
}

// File is a built view. It is safe for concurrent use.
type File interface {
	Size() int64
	// ReadAt fills p from off, or fails. The range lies inside the file.
	ReadAt(ctx context.Context, src Source, p []byte, off int64) error
}

// Recoded is a File whose header says how its elements were recoded, in a way that
// their values decided. It is another file once that changes, whatever its size.
type Recoded struct {
	File
	How string
}

// RecodingOf returns a file's How, or "".
func RecodingOf(f File) string {
	r, _ := f.(Recoded)
	return r.How
}

// Kind is one file format.
type Kind struct {
	// Name is the word in --views, and the file name's extension.
	Name string
	// OfGroup kinds are named group.NAME in each directory. The others are named
	// after their array.
	OfGroup bool
	// Nested kinds show a group's sub-groups too, so their size takes the whole tree.
	Nested bool
	// Writable kinds take writes. Their Build gives a *Plain.
	Writable bool
	// SharedByInode says that the format's library serves all opens of one inode number
	// in a process from the first, as libhdf5 does.
	SharedByInode bool
	// Yields says that where names collide, the file loses to those of all kinds that do
	// not. Every new kind yields, so that it changes no other file's name.
	Yields bool
	// Listed decides whether a listing shows the file, given the words in --views. If it
	// is nil, Name among them does. A file that is not listed still opens.
	Listed func(views []string, n *catalog.Node) bool
	// Applies decides from the node alone, without I/O, whether the file exists.
	Applies func(n *catalog.Node) bool
	// Build computes the file. It runs at lookup and open, never for a listing.
	Build func(ctx context.Context, env Env, n *catalog.Node) (File, error)
	// Inputs returns the other nodes whose metadata Build would use, within the
	// same limits. The file is outdated when they change. nil means none.
	Inputs func(ctx context.Context, c *catalog.Catalog, n *catalog.Node) ([]*catalog.Node, error)
}

// Always is the Applies of a file that every directory has.
func Always(*catalog.Node) bool { return true }
