// Package h5 is group.h5: a group and its sub-groups as h5py would write them.
// Names, shapes and attributes pass through as they are.
//
// The file is a superblock, the datasets' elements, and all metadata. Whatever HDF5
// cannot hold is left out and named. Only a failure of the store fails the file.
package h5

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/meaning"
	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/hdf5"
)

const (
	extension = "h5"
	// pageSize aligns datasets, so that reading one never touches another.
	pageSize = 4096
)

var (
	errRank = fmt.Errorf("HDF5 allows at most %d dimensions", hdf5.MaxRank)
	// In backed mode, anndata would take any member named raw for a matrix.
	errAbsentPart = errors.New("it stands for None, which an AnnData file says by lacking it")
)

// Kind is group.h5.
var Kind = view.Kind{Name: extension, OfGroup: true, Nested: true, SharedByInode: true, Applies: view.Always, Build: build, Inputs: view.TreeInputs}

// elements returns what lies at a dataset's address: its elements, and then whatever they refer to.
type elements func(at hdf5.Address) view.File

type group struct {
	name       string
	attributes []hdf5.Attribute
	datasets   []dataset
	groups     []*group
}

type dataset struct {
	name string
	hdf5.Dataset
}

// planner turns nodes into groups and datasets, and places their elements.
type planner struct {
	env     view.Env
	omitted view.Omissions
	body    view.Layout // what follows the superblock's page
	size    int64       // of the arrays of fixed-size types

	checked, others stringBudget
	// failure is a store's, and may pass. A file that lacked a member for such a
	// reason would be taken for the whole group.
	failure error
}

func build(ctx context.Context, env view.Env, dir *catalog.Node) (view.File, error) {
	tree, err := view.Explore(ctx, env, dir)
	if err != nil {
		return nil, err
	}
	p := &planner{env: env, checked: checkedStrings, others: otherStrings}
	root := p.group(ctx, tree.Group)
	if err := cmp.Or(ctx.Err(), p.failure); err != nil {
		return nil, err // or an interruption would pass for unreadable members
	}
	if omitted := p.omitted.Report(env, dir, extension); omitted != "" {
		root.attributes = append(root.attributes, hdf5.Attribute{Name: view.OmittedAttribute, Value: scalarString(omitted)})
	}

	base := view.RoundUp(p.body.Size(), pageSize)
	w := hdf5.NewWriter(hdf5.Address(pageSize + base))
	superblock, metadata := w.Finish(root.write(w))
	p.body.Place(base, view.Bytes(metadata))

	file := view.Concat(view.Bytes(superblock))
	file.Place(pageSize, &p.body)
	return file, nil
}

func (p *planner) group(ctx context.Context, dir *view.Group) *group {
	attributes, err := meaning.StoredAttributes(dir.Node)
	if err != nil {
		p.omitted.Node(dir.Node, err)
	}
	g := &group{name: dir.Node.Name(), attributes: p.attributes(dir.Node, attributes)}
	for _, n := range dir.Members {
		if !n.IsArray {
			continue
		}
		if meaning.IsAbsentPart(dir.Node, n) {
			p.omitted.Node(n, errAbsentPart)
		} else if d, err := p.dataset(ctx, n); err != nil {
			p.omitted.Node(n, err)
		} else {
			g.datasets = append(g.datasets, dataset{n.Name(), d})
		}
	}
	for _, sub := range dir.Groups {
		if err := cmp.Or(sub.Err, checkLinkName(sub.Node.Name())); err != nil {
			p.omitted.Node(sub.Node, err)
		} else {
			g.groups = append(g.groups, p.group(ctx, sub))
		}
	}
	return g
}

func (p *planner) dataset(ctx context.Context, n *catalog.Node) (d hdf5.Dataset, err error) {
	a := n.Array
	if a == nil {
		return d, n.Err
	}
	if err := checkLinkName(n.Name()); err != nil {
		return d, err
	}
	if d.Shape = a.Shape; len(d.Shape) > hdf5.MaxRank {
		return d, errRank
	}
	var place elements
	if a.Type.Kind == dtype.Text || a.Type.Kind == dtype.Blob {
		d.Type, place, err = p.strings(ctx, n)
	} else {
		place, err = setFixedType(&d, n)
	}
	if err != nil {
		return d, err
	}
	at := view.RoundUp(p.body.Size(), pageSize)
	d.Data = hdf5.Address(pageSize + at)
	file := place(d.Data)
	if !a.Type.IsVariable() { // The others' limits fit in the room that MaxFileSize leaves.
		if file.Size() > view.MaxFileSize-p.size {
			return d, view.ErrFileTooLarge
		}
		p.size += file.Size()
	}
	p.body.Place(at, file)
	d.Attributes = append(p.attributes(n, n.Attributes), p.labels(n)...)
	return d, nil
}

// setFixedType gives a dataset the type and fill value of an array, and reads nothing.
func setFixedType(d *hdf5.Dataset, n *catalog.Node) (_ elements, err error) {
	a := n.Array
	if d.Type, err = typeOf(a.Type); err != nil {
		return nil, err
	}
	if slots := appendSlots(nil, a.Type, 0); len(slots) > 0 {
		return unicodeElements(n, d.Type, slots)
	}
	if !a.FillIsNull && len(a.Fill) <= hdf5.MaxFill {
		d.Fill = a.Fill
	}
	return func(hdf5.Address) view.File { return view.Elements(n) }, nil
}

// labels returns the attribute for the names of dimensions. In v2 they are an attribute already.
func (p *planner) labels(n *catalog.Node) []hdf5.Attribute {
	names := n.Array.DimensionNames
	if n.Format == 2 || !slices.ContainsFunc(names, func(name string) bool { return name != "" }) {
		return nil
	}
	value, err := stringsOf([]int64{int64(len(names))}, names)
	if err != nil {
		p.omitted.Attribute(n, dimensionLabels, err)
		return nil
	}
	return []hdf5.Attribute{{Name: dimensionLabels, Value: value}}
}

func (g *group) write(w *hdf5.Writer) hdf5.Address {
	var links []hdf5.Link
	for _, d := range g.datasets {
		links = append(links, hdf5.Link{Name: d.name, Target: w.Dataset(d.Dataset)})
	}
	for _, sub := range g.groups {
		links = append(links, hdf5.Link{Name: sub.name, Target: sub.write(w)})
	}
	return w.Group(links, g.attributes)
}

func checkName(name string) error {
	if name == "" || len(name) > hdf5.MaxName || strings.Contains(name, "\x00") {
		return fmt.Errorf("HDF5 names have 1 to %d bytes, and no NUL", hdf5.MaxName)
	}
	return nil
}

func checkLinkName(name string) error {
	if name == "." || strings.Contains(name, "/") {
		return errors.New("HDF5 would take the name for a path")
	}
	return checkName(name)
}
