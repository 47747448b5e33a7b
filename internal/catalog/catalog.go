// Package catalog finds the groups and arrays of a store, and creates and
// deletes them. It owns every read and write of metadata objects.
//
// A node's own metadata always beats a consolidated copy, which serves only to
// list a store that has no listing. A broken array never affects its siblings.
package catalog

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/zarr"
)

// ErrExists means that the path is already in use.
var ErrExists = errors.New("already exists")

// Node is a group, an array, or a plain directory that leads to either. It is
// immutable, and the Catalog returns the same pointer while the stored
// metadata is unchanged, as long as it remembers the node.
type Node struct {
	Path       string // key prefix; "" is the root
	IsArray    bool
	Format     int // 2 or 3; 0 for a plain directory
	Attributes zarr.Attributes
	Modified   time.Time
	// Array is nil for a group, and for an array that cannot be read: Err says why.
	Array   *zarr.Array
	Err     error
	Summary zarr.Summary // of an array
}

// Name returns the last part of the path. An array at the root is named "array".
func (n *Node) Name() string { panic("unwritten") }

// Catalog is the hierarchy of one store. It is safe for concurrent use.
type Catalog struct{}

// New returns a Catalog. It reads nothing.
func New(s store.Store, log *slog.Logger) *Catalog { panic("unwritten") }

// Store returns the underlying store.
func (c *Catalog) Store() store.Store { panic("unwritten") }

// Lookup returns the node at a path, or store.ErrNotFound, without listing its
// siblings. The answer may be a moment old. The root of an empty store is a
// plain directory.
func (c *Catalog) Lookup(ctx context.Context, path string) (*Node, error) { panic("unwritten") }

// Refresh is Lookup with an answer that is no older than the call.
func (c *Catalog) Refresh(ctx context.Context, path string) (*Node, error) { panic("unwritten") }

// Children returns the nodes directly under a group, sorted by name. It reads
// their metadata concurrently.
func (c *Catalog) Children(ctx context.Context, path string) ([]*Node, error) { panic("unwritten") }

// Walk calls visit for the node at path and all below it, parents first.
func (c *Catalog) Walk(ctx context.Context, path string, visit func(*Node) error) error {
	panic("unwritten")
}

// CreateGroup makes a group, and any missing group above it. A format of zero
// follows the store's, or is 3 in a new store.
func (c *Catalog) CreateGroup(ctx context.Context, path string, format int) (*Node, error) {
	panic("unwritten")
}

// NewArray describes an array to create.
type NewArray struct {
	Shape []int64
	Type  dtype.Type // its byte order is the stored one
	// Fortran stores each chunk with its first axis fastest.
	Fortran  bool
	Template zarr.Template
}

// Draft is an array that no reader of the store sees yet. Its chunks may be
// written under Node.Path before it is published.
type Draft struct {
	Node *Node
}

// Draft validates a new array and checks that nothing is stored under its path.
func (c *Catalog) Draft(ctx context.Context, path string, spec NewArray) (*Draft, error) {
	panic("unwritten")
}

// Publish durably writes the draft's metadata and any missing group above it,
// and keeps consolidated metadata true.
func (c *Catalog) Publish(ctx context.Context, d *Draft) (*Node, error) { panic("unwritten") }

// Discard removes the chunks of a draft that will not be published.
func (c *Catalog) Discard(ctx context.Context, d *Draft) error { panic("unwritten") }

// Delete removes an array, metadata first, or a group with no children, and
// keeps consolidated metadata true.
func (c *Catalog) Delete(ctx context.Context, path string) error { panic("unwritten") }
