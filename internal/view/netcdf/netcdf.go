// Package netcdf shows a group and its sub-groups, or one array, as a netCDF-4 file
// that means to xarray what the store does.
//
// The file is a superblock, a gap, the variables' elements, the indexes of tiled
// ones, and all metadata. Readers and the kernel read on past what they need, so
// what an open needs comes last, where no elements follow it.
//
// Whatever netCDF lacks, or would upset one of its readers, is left out and
// named. Only a failure to list the group itself fails the file.
package netcdf

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/meaning"
	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/hdf5"
)

const (
	// sniffed is what netCDF-C reads to tell the format. No element lies in it.
	sniffed = 4 << 20
	// maxReadAhead is how much further the page cache may then read. The gap
	// covers as much of that as adds little to the size of the file.
	maxReadAhead = 64 << 20
	// pageSize aligns variables, so that reading one never touches another.
	pageSize = 4096
	// nonCoordinate starts the HDF5 name of a variable that is named like a
	// dimension but is not its coordinate.
	nonCoordinate = "_nc4_non_coord_"
)

// format is how a file lays out elements. Contiguous ones are twice as fast to scan.
type format struct {
	extension string
	arrayWord string // in --views, for the files of single arrays
	isTiled   bool
}

// ArrayWord is what lists NAME.nc in --views, where "nc" stands for group.nc alone.
const ArrayWord = "array.nc"

var contiguous, tiled = format{"nc", ArrayWord, false}, format{"tiled.nc", "tiled.nc", true}

// These are group.nc, group.tiled.nc, NAME.nc and NAME.tiled.nc.
var (
	Kind, Tiled       = contiguous.ofGroup(), tiled.ofGroup()
	Array, TiledArray = contiguous.ofArray(), tiled.ofArray()
)

// ofGroup does not yield, so that an array named "group" takes the name of neither file.
func (f format) ofGroup() view.Kind {
	return view.Kind{
		Name: f.extension, OfGroup: true, Nested: true, SharedByInode: true,
		Applies: view.Always, Build: f.buildGroup, Inputs: view.TreeInputs,
	}
}

func (f format) ofArray() view.Kind {
	return view.Kind{
		Name: f.extension, SharedByInode: true, Yields: true,
		Listed:  func(views []string, _ *catalog.Node) bool { return slices.Contains(views, f.arrayWord) },
		Applies: hasOwnFile, Build: f.buildSingle, Inputs: singleInputs,
	}
}

// planner turns nodes into groups, dimensions and variables.
type planner struct {
	format
	env        view.Env
	nodes      meaning.Store
	omitted    view.Omissions
	dimensions int32       // how many have an ID
	mapped     []*variable // those whose elements stay in the store
	size       int64       // of those elements
	strings    stringBudget
	times      meaning.Budget
	timeUnits  []string // of each array that was recounted
	// failure is a store's, and may pass. A file that lacked a member for such a
	// reason would be taken for the whole group.
	failure error
}

func (f format) newPlanner(env view.Env, nodes meaning.Store) *planner {
	return &planner{
		format: f, env: env, nodes: nodes,
		strings: stringBudget{MaxStrings, MaxStringBytes, MaxStringChunks},
		times:   meaning.Budget{Values: MaxTimes, Chunks: MaxTimeChunks},
	}
}

func (f format) buildGroup(ctx context.Context, env view.Env, dir *catalog.Node) (view.File, error) {
	tree, err := view.Explore(ctx, env, dir)
	if err != nil {
		return nil, err
	}
	p := f.newPlanner(env, tree)
	root, err := p.planFile(ctx, tree.Group)
	if err != nil {
		return nil, err
	}
	return p.encode(root, p.omitted.Report(env, dir, f.extension)), nil
}

func (p *planner) planFile(ctx context.Context, dir *view.Group) (*group, error) {
	root := p.plan(ctx, dir, nil)
	if p.isTiled {
		p.tile(root)
	}
	return root, cmp.Or(ctx.Err(), p.failure) // or an interruption would pass for unreadable members
}

func (p *planner) encode(root *group, omitted string) view.File {
	if omitted != "" {
		root.attributes = append(root.attributes, hdf5.Attribute{Name: view.OmittedAttribute, Value: hdf5.Text(omitted)})
	}
	body := p.placeElements()
	base := view.RoundUp(body.Size(), pageSize)
	w := hdf5.NewWriter(hdf5.Address(pageSize + base))
	superblock, metadata := w.Finish(root.write(w))
	body.Place(base, view.Bytes(metadata))

	file := view.Concat(view.Bytes(superblock))
	file.Place(pageSize, body)
	return view.Recoded{File: file, How: strings.Join(p.timeUnits, " ")}
}

// placeElements gives each variable its address, and returns the part of the
// file that follows the superblock's page.
func (p *planner) placeElements() *view.Layout {
	// xarray reads coordinates, and both ends of times and their bounds, when it
	// opens a file. Those have few dimensions and few bytes, and so come last.
	slices.SortStableFunc(p.mapped, func(a, b *variable) int {
		return cmp.Or(cmp.Compare(len(b.Shape), len(a.Shape)), cmp.Compare(b.elements.Size(), a.elements.Size()))
	})
	body, first := new(view.Layout), sniffed+min(p.size/16, maxReadAhead)
	for _, v := range p.mapped {
		at := view.RoundUp(max(body.Size(), first-pageSize), pageSize)
		body.Place(at, v.elements)
		v.Data = hdf5.Address(pageSize + at)
	}
	for _, v := range p.mapped {
		if v.index != nil {
			at := view.RoundUp(body.Size(), pageSize)
			body.Place(at, v.index)
			v.Index = hdf5.Address(pageSize + at)
		}
	}
	return body
}

// write encodes the group as netCDF-C would: each dimension is a dimension
// scale, which is its coordinate variable if it has one.
func (g *group) write(w *hdf5.Writer) hdf5.Address {
	var links []hdf5.Link
	for _, d := range g.dimensions {
		d.address = w.Dataset(d.scale())
		links = append(links, hdf5.Link{Name: d.name, Target: d.address})
	}
	for _, v := range g.variables {
		if v.isCoordinate() {
			continue
		}
		name := v.name
		if g.byName[name] != nil {
			name = nonCoordinate + name
		}
		links = append(links, hdf5.Link{Name: name, Target: w.Dataset(v.attached())})
	}
	for _, sub := range g.groups {
		links = append(links, hdf5.Link{Name: sub.Node.Name(), Target: sub.write(w)})
	}
	return w.Group(links, g.attributes)
}

func (d *dimension) scale() hdf5.Dataset {
	set := hdf5.Dataset{Value: hdf5.Value{Type: hdf5.Float(4), Shape: []int64{d.length}}, Data: hdf5.Undefined}
	name := fmt.Sprintf("This is a netCDF dimension but not a netCDF variable.%10d", d.length)
	if d.coordinate != nil {
		set, name = d.coordinate.Dataset, d.name
	} else {
		set.IsUnlimited = d.isUnlimited()
	}
	set.Attributes = append(set.Attributes,
		hdf5.Attribute{Name: "CLASS", Value: hdf5.Text("DIMENSION_SCALE\x00")},
		hdf5.Attribute{Name: "NAME", Value: hdf5.Text(name + "\x00")},
		hdf5.Attribute{Name: "_Netcdf4Dimid", Value: hdf5.Scalar(hdf5.Integer(4, true), d.appendID(nil))})
	return set
}

func (d *dimension) appendID(b []byte) []byte {
	return binary.LittleEndian.AppendUint32(b, uint32(d.id))
}

// attached names the variable's dimensions twice: netCDF-C prefers their IDs,
// and other readers know only references to their scales.
func (v *variable) attached() hdf5.Dataset {
	set := v.Dataset
	if len(v.dimensions) == 0 {
		return set
	}
	var ids []byte
	var scales []hdf5.Address
	for _, d := range v.dimensions {
		ids, scales = d.appendID(ids), append(scales, d.address)
	}
	set.Attributes = append(set.Attributes,
		hdf5.Attribute{Name: "DIMENSION_LIST", Value: hdf5.References(scales)},
		hdf5.Attribute{Name: "_Netcdf4Coordinates", Value: hdf5.Vector(hdf5.Integer(4, true), ids)})
	return set
}
