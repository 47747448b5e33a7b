package catalog

import (
	"slices"

	"github.com/zarrfs/zarrfs/internal/grid"
)

// Part makes a Node a selection of a stored one. Its shape, chunks and attributes then
// describe the selection and nothing in the store: only Whole may be opened.
type Part struct {
	Whole *Node
	// Region is of Whole's elements, and zero for a group.
	Region grid.Region
	// Axes has, for each of the node's axes, which of Whole's it is.
	Axes []int
}

// Whole returns the stored node: n itself, unless it is a selection.
func (n *Node) Whole() *Node {
	if n.Part != nil {
		return n.Part.Whole
	}
	return n
}

// Region returns which of Whole's elements a readable array has.
func (n *Node) Region() grid.Region {
	if n.Part != nil {
		return n.Part.Region
	}
	return n.Array.Chunks.Whole()
}

// Locate returns where a box of the selection lies in Whole.
func (p *Part) Locate(box grid.Box) grid.Region {
	r := grid.Region{Origin: slices.Clone(p.Region.Origin), Shape: slices.Clone(p.Region.Shape), Step: p.Region.Step}
	for i, axis := range p.Axes {
		r.Origin[axis], r.Shape[axis] = r.Origin[axis]+box.Origin[i]*r.Step[axis], box.Shape[i]
	}
	return r
}
