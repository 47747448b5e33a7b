package meaning

import (
	"context"
	"math"
	"slices"
	"strings"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/dtype"
)

// arrayDimensions is where xarray names dimensions in v2. It is also all that
// some stores converted to v3 have.
const arrayDimensions = "_ARRAY_DIMENSIONS"

// Role is what a dimension counts. Zero is unknown.
type Role byte

// The roles are their usual letters. No two dimensions of an array have the same.
const (
	X Role = 'X'
	Y Role = 'Y'
	Z Role = 'Z'
	C Role = 'C' // channels
	T Role = 'T'
)

// IsSpace reports whether the role is X, Y or Z.
func (r Role) IsSpace() bool { return r == X || r == Y || r == Z }

var rolesByName = map[string]Role{
	"x": X, "lon": X, "longitude": X, "easting": X, "y": Y, "lat": Y, "latitude": Y, "northing": Y,
	"z": Z, "t": T, "time": T,
	"c": C, "ch": C, "channel": C, "channels": C, "band": C, "bands": C, "rgb": C, "rgba": C,
}

// Dimension is one axis of an array. What is not known is zero.
type Dimension struct {
	Name   string
	Length int64
	Role   Role
	// Home says, where the store does, which group defines the dimension.
	Home Home
	// Coordinate is the array in the same group that holds each index's position.
	Coordinate *catalog.Node

	// An element's centre lies, along this dimension's axis of the world, at
	// Start plus the sum of Steps[j] times its index in dimension j. Steps is nil
	// if the metadata gives no positions.
	Start float64
	Steps []float64
	Unit  Unit
	// Toward is where that axis points in a body: a unit vector whose parts are
	// right, anterior and superior.
	Toward [3]float64
}

// Home is the group that defines a dimension.
type Home byte

// Most conventions do not say: a dimension is then any that has its name and length.
const (
	OwnGroup Home = iota + 1
	OuterGroup
)

// Index returns the dimension that has a role, or -1.
func (a *Array) Index(role Role) int {
	return slices.IndexFunc(a.Dimensions, func(d Dimension) bool { return d.Role == role })
}

// IsCoordinate reports whether the array holds the positions of its one dimension.
func (a *Array) IsCoordinate() bool {
	return len(a.Dimensions) == 1 && a.Dimensions[0].Coordinate == a.Node
}

// IsColour reports whether each pixel is three or four bytes of red, green, blue and alpha.
func (a *Array) IsColour() bool { return a.mayBeColour() && a.Index(C) == len(a.Dimensions)-1 }

func (a *Array) mayBeColour() bool {
	t, last := a.Node.Array.Type, len(a.Dimensions)-1
	return t.Kind == dtype.Uint && t.Size == 1 && last >= 2 && (a.Dimensions[last].Length == 3 || a.Dimensions[last].Length == 4)
}

// Spacing returns the distance between neighbours along dimension j in its Unit,
// or zero.
func (a *Array) Spacing(j int) (distance float64) {
	for _, d := range a.Dimensions {
		if d.Steps != nil {
			distance = math.Hypot(distance, d.Steps[j]*d.Unit.In(a.Dimensions[j].Unit))
		}
	}
	return distance
}

// Step returns by how much the position along dimension i grows with its index.
// It is zero if that is unknown, or if the position depends on another index too.
func (a *Array) Step(i int) (step float64) {
	for j, s := range a.Dimensions[i].Steps {
		if j == i {
			step = s
		} else if s != 0 {
			return 0
		}
	}
	return step
}

// Factor is Steps[j] of dimension i. Where that has none, its position is its index.
func (a *Array) Factor(i, j int) float64 {
	if steps := a.Dimensions[i].Steps; steps != nil {
		return steps[j]
	} else if i == j {
		return 1
	}
	return 0
}

// IsOriented reports whether any dimension has an anatomical direction.
func (a *Array) IsOriented() bool {
	return slices.ContainsFunc(a.Dimensions, func(d Dimension) bool { return d.Toward != [3]float64{} })
}

// Anatomy returns the dimensions that point right, anterior and superior or, where
// the sign is -1, the other way. It reports whether X, Y and Z are those three.
func (a *Array) Anatomy() (dimensions [3]int, signs [3]float64, ok bool) {
	for k := range dimensions {
		i := slices.IndexFunc(a.Dimensions, func(d Dimension) bool { return d.Role.IsSpace() && d.Toward[k] != 0 })
		if i < 0 {
			return dimensions, signs, false
		}
		dimensions[k], signs[k] = i, a.Dimensions[i].Toward[k]
	}
	return dimensions, signs, true
}

// ImageRoles gives every dimension a role, for a format that knows only images.
// Unless X and Y are both known, they are the last dimensions that are no channels.
// Others that have no role take the spare ones, from the last dimension on.
func (a *Array) ImageRoles(spare ...Role) []Role {
	roles := make([]Role, len(a.Dimensions))
	for i, d := range a.Dimensions {
		roles[i] = d.Role
	}
	if a.Index(X) < 0 || a.Index(Y) < 0 {
		plane := []Role{X, Y}
		for i, role := range slices.Backward(roles) {
			if role != C && len(plane) > 0 {
				roles[i], plane = plane[0], plane[1:]
			} else if role == X || role == Y {
				roles[i] = 0
			}
		}
	}
	giveOut(roles, spare, func(int) bool { return true })
	return roles
}

// giveOut hands the roles that nobody has to the dimensions that want one, last first.
func giveOut(roles, spare []Role, wants func(i int) bool) {
	spare = slices.DeleteFunc(slices.Clone(spare), func(r Role) bool { return slices.Contains(roles, r) })
	for i, role := range slices.Backward(roles) {
		if role == 0 && len(spare) > 0 && wants(i) {
			roles[i], spare = spare[0], spare[1:]
		}
	}
}

func (d *describer) nameDimensions(recorded nczarr) {
	shape := d.Node.Array.Shape
	d.Dimensions = make([]Dimension, len(shape))
	for i, name := range dimensionNames(d.Node) {
		d.Dimensions[i] = Dimension{Name: name, Length: shape[i]}
	}
	recorded.apply(d.Array)
}

// dimensionNames returns one for each axis. "" is unnamed.
func dimensionNames(n *catalog.Node) []string {
	if n.Array.DimensionNames != nil {
		return n.Array.DimensionNames
	}
	names := make([]string, len(n.Array.Shape))
	if items := list(n.Attributes, arrayDimensions); len(items) == len(names) {
		for i, item := range items {
			names[i], _ = item.(string)
		}
	}
	return names
}

func (d *describer) findCoordinates(ctx context.Context) {
	for i, dim := range d.Dimensions {
		if dim.Home == OuterGroup || d.isImage {
			continue
		}
		n := d.sibling(ctx, dim.Name)
		if n == nil || !slices.Equal(n.Array.Shape, []int64{dim.Length}) {
			continue
		}
		if name := dimensionNames(n)[0]; name == dim.Name || name == "" && dim.Home == OwnGroup {
			d.Dimensions[i].Coordinate = n
		}
	}
}

// assignRoles fills in the roles that no convention has given.
func (d *describer) assignRoles() {
	for i, dim := range d.Dimensions {
		if role := rolesByName[strings.ToLower(dim.Name)]; dim.Role == 0 && d.Index(role) < 0 {
			d.Dimensions[i].Role = role
		}
	}
	if last := len(d.Dimensions) - 1; d.mayBeColour() && d.Index(C) < 0 && d.Dimensions[last].Name == "" && d.Dimensions[last].Role == 0 {
		d.Dimensions[last].Role = C
	}
}
