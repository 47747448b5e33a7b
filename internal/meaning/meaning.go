// Package meaning works out what an array's numbers stand for: its dimensions,
// their coordinates and units, its missing values, and its place in space. It
// knows the conventions in which stores say so, one to a file, and no file format.
//
// Attributes are untrusted. What is malformed or unknown is named in Ignored and
// the rest still holds, unless the values would then be misread: see Array.Err.
// Nothing here changes once it has been returned, and there are no locks.
package meaning

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
)

// maxAncestors is how far above an array a group may describe it. It is nearly
// always the parent, but the path of a pyramid's level may have several parts.
const maxAncestors = 3

// Store finds what lies around an array.
type Store interface {
	// Lookup returns the node at a path, or store.ErrNotFound.
	Lookup(ctx context.Context, path string) (*catalog.Node, error)
	// Sidecar returns a JSON object that lies beside a node's metadata, or nil.
	Sidecar(ctx context.Context, n *catalog.Node, name string) (metadata.Attributes, error)
}

// Array describes a readable array.
type Array struct {
	Node       *catalog.Node
	Title      string      // of the image, or else the array's name
	Dimensions []Dimension // one for each of the Node's
	IsScalar   bool        // its one dimension, of length 1, stands for none
	IsText     bool        // its fixed-length bytes stand for strings of any length

	// Attributes lack the conventions' bookkeeping, and the fill value.
	Attributes Attributes
	// Missing is the element that marks missing data, as metadata.Array.Fill, or nil.
	Missing []byte
	// Packing, unless nil, turns elements into values.
	Packing  *Packing
	Channels []Channel // perhaps more or fewer than the array has
	Raster   *Raster   // nil unless the array is a map
	// Finest, for any level of a pyramid but the first, is the path of the array in that one.
	Finest string

	// Ignored says what the store's metadata holds that could not be used.
	Ignored []error
	// Err means that the elements cannot be turned into values.
	Err error
	// Doubt means that a group above, which may order or place the axes, cannot be read.
	Doubt error
	// Inputs are the other nodes that were consulted.
	Inputs []*catalog.Node

	// What the spatial: convention says, whether or not it is believed.
	spatial *Transform
	atNodes bool
}

// Packing says that a value is element*Scale + Offset.
type Packing struct{ Scale, Offset float64 }

// Channel is how one channel is meant to be shown.
type Channel struct {
	Label string
	Color string // RRGGBB
}

// describer is an Array in the making.
type describer struct {
	*Array
	store     Store
	ancestors []*catalog.Node // nearest first
	isImage   bool            // a group lists it as a level of an image
	failure   error           // the store's
	// selected has the nodes that were given as selections, by their Whole.
	selected map[*catalog.Node]*catalog.Node
}

// Describe returns the meaning of an array whose Array is not nil. It reads no
// elements, and fails only if the store does.
func Describe(ctx context.Context, s Store, n *catalog.Node) (*Array, error) {
	ancestors, err := Ancestors(ctx, s, n)
	if err != nil {
		return nil, err
	}
	d := &describer{Array: &Array{Title: n.Name()}, store: s}
	d.Node = d.stored(n)
	for _, group := range ancestors {
		d.ancestors = append(d.ancestors, d.stored(group))
		if d.Doubt == nil {
			d.Doubt = unreadable(group)
		}
	}
	d.Inputs = slices.Clone(d.ancestors)
	recorded, err := readNCZarr(ctx, s, d.Node)
	if err != nil {
		return nil, err
	}
	d.nameDimensions(recorded)
	d.Attributes = typeAttributes(n.Attributes, recorded.types, d.ignore)
	d.readOME()
	d.findCoordinates(ctx)
	d.readRaster(ctx)
	d.assignRoles()
	d.readCF(recorded.types)
	d.findMissing()
	d.findFinest()
	d.cut()
	return d.Array, d.failure
}

// Ancestors returns the groups that may describe a node, nearest first.
func Ancestors(ctx context.Context, s Store, n *catalog.Node) (groups []*catalog.Node, err error) {
	for up, dir := 0, n.Path; up < maxAncestors && dir != ""; up++ {
		dir = metadata.Parent(dir)
		if group, err := s.Lookup(ctx, dir); err == nil {
			groups = append(groups, group)
		} else if !errors.Is(err, store.ErrNotFound) {
			return nil, err
		}
	}
	return groups, nil
}

// Group describes a directory.
type Group struct {
	Attributes Attributes
	Ignored    []error
}

// DescribeGroup fails only if the store does. The directory that stands for a
// root array has no attributes: they are the array's.
func DescribeGroup(ctx context.Context, s Store, dir *catalog.Node) (g Group, err error) {
	if dir.IsArray {
		return g, nil
	}
	ignore := func(err error) { g.Ignored = append(g.Ignored, err) }
	if err := unreadable(dir); err != nil {
		ignore(err)
	}
	recorded, err := readNCZarr(ctx, s, dir)
	g.Attributes = typeAttributes(dir.Attributes, recorded.types, ignore)
	return g, err
}

// StoredAttributes returns a directory's attributes as they are, or why they are unknown.
func StoredAttributes(dir *catalog.Node) (metadata.Attributes, error) {
	if dir.IsArray {
		return nil, nil
	}
	return dir.Attributes, unreadable(dir)
}

func unreadable(group *catalog.Node) error {
	if group.Attributes == nil && group.Err != nil {
		return fmt.Errorf("the attributes of group %q cannot be read: %w", "/"+group.Path, group.Err)
	}
	return nil
}

func (d *describer) ignore(err error) { d.Ignored = append(d.Ignored, err) }

// sibling returns the readable array that has a name in the array's group, or nil.
func (d *describer) sibling(ctx context.Context, name string) *catalog.Node {
	const maxName = 255 // no file system has a longer one, and asking for it is an error
	path := store.Join(metadata.Parent(d.Node.Path), name)
	if d.Node.Path == "" || name == "" || len(name) > maxName || metadata.Parent(path) != metadata.Parent(d.Node.Path) {
		return nil
	}
	if path == d.Node.Path {
		return d.Node
	}
	n, err := d.store.Lookup(ctx, path)
	if err != nil {
		if !errors.Is(err, store.ErrNotFound) {
			d.failure = err
		}
		return nil
	}
	n = d.stored(n)
	if d.Inputs = append(d.Inputs, n); n.Array == nil {
		return nil
	}
	return n
}
