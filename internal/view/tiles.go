package view

import (
	"context"
	"slices"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/grid"
)

// Tiling says how a file cuts an array into tiles.
type Tiling struct {
	// Shape is a tile's, along the file's axes. No length is zero.
	Shape []int64
	// Order, unless nil, makes the file's axis i the array's Order[i].
	Order []int
	// Recode, unless nil, changes whole elements in place. It must leave zeros as they are.
	Recode func(elements []byte) error
}

// Tiles is a File of equal tiles in C order of their grid, each in C order and in the
// array's WideType. Tiles that overhang the array are padded with zeros. It holds
// nothing for each tile: number i starts at i*TileSize.
type Tiles struct {
	Records
	Tiling
	// Counts is the number of tiles along each of the file's axes.
	Counts   []int64
	TileSize int64

	array *catalog.Node
}

// NewTiles tiles an array that HasElements, or fails with ErrFileTooLarge.
func NewTiles(array *catalog.Node, tiling Tiling) (*Tiles, error) {
	t := tile(array, tiling)
	if _, err := grid.Product(slices.Concat(t.Counts, t.Shape, []int64{t.Width})...); err != nil {
		return nil, ErrFileTooLarge
	}
	return t, nil
}

func tile(array *catalog.Node, tiling Tiling) *Tiles {
	a := array.Array
	t := &Tiles{Tiling: tiling, array: array}
	for axis := range a.Shape {
		if tiling.Order == nil {
			t.Order = append(t.Order, axis)
		}
		t.Counts = append(t.Counts, grid.CeilDiv(a.Shape[t.Order[axis]], t.Shape[axis]))
	}
	t.Records = Records{Count: t.Len() * grid.Volume(t.Shape), Width: WideType(a.Type).Size, Fill: t.fill}
	t.TileSize = grid.Volume(t.Shape) * t.Width
	return t
}

// Len returns the number of tiles.
func (t *Tiles) Len() int64 { return grid.Volume(t.Counts) }

// fill takes the file for an array with the grid's axes and then a tile's. A box of
// that is a block of whole tiles or a part of one tile, and so a box of the array too.
func (t *Tiles) fill(ctx context.Context, src Source, p []byte, first int64) error {
	stored, shape := t.array.Array.Type, slices.Concat(t.Counts, t.Shape)
	count := int64(len(p)) / t.Width
	for done := int64(0); done < count; {
		part := boxAt(shape, first+done, count-done)
		n := grid.Volume(part.Shape)
		if err := t.readPart(ctx, src, p[done*stored.Size:][:n*stored.Size], part); err != nil {
			return err
		}
		done += n
	}
	if isHalf(stored) {
		copy(p, Widen(stored, p[:count*stored.Size]))
	}
	if t.Recode != nil {
		return t.Recode(p)
	}
	return nil
}

func (t *Tiles) readPart(ctx context.Context, src Source, p []byte, part grid.Box) error {
	rank, itemSize := len(t.Shape), t.array.Array.Type.Size
	box := grid.Box{Origin: make([]int64, rank), Shape: make([]int64, rank)}
	for i, axis := range t.Order {
		box.Origin[axis] = part.Origin[i]*t.Shape[i] + part.Origin[rank+i]
		box.Shape[axis] = part.Shape[i] * part.Shape[rank+i]
	}
	strides, inBox := make([]int64, 2*rank), grid.Strides(box.Shape, itemSize)
	for i, axis := range t.Order {
		strides[i], strides[rank+i] = inBox[axis]*t.Shape[i], inBox[axis]
	}
	packing := grid.Packing(part.Shape, strides, itemSize)
	if packing.Run == int64(len(p)) {
		return readPadded(ctx, src, t.array, p, box)
	}
	block := make([]byte, len(p))
	err := readPadded(ctx, src, t.array, block, box)
	if err == nil {
		packing.Gather(p, block)
	}
	return err
}

// readPadded is ReadBox for a box that may overhang the array's far edges.
func readPadded(ctx context.Context, src Source, array *catalog.Node, p []byte, box grid.Box) error {
	a := array.Array
	inside := grid.Box{Origin: box.Origin, Shape: slices.Clone(box.Shape)}
	for axis, length := range a.Shape {
		inside.Shape[axis] = max(min(box.Shape[axis], length-box.Origin[axis]), 0)
	}
	size := grid.Volume(inside.Shape) * a.Type.Size
	if size == int64(len(p)) {
		return src.ReadBox(ctx, array, p, box)
	}
	if clear(p); size == 0 {
		return nil
	}
	elements := make([]byte, size)
	err := src.ReadBox(ctx, array, elements, inside)
	if err == nil {
		inside.Within(box, a.Type.Size).Gather(p, elements)
	}
	return err
}

// boxAt returns the largest box that holds consecutive elements from first on, and
// at most count of them.
func boxAt(shape []int64, first, count int64) grid.Box {
	box := grid.Box{Origin: make([]int64, len(shape)), Shape: make([]int64, len(shape))}
	whole := true // are the axes after this one
	for i, length := range slices.Backward(shape) {
		box.Origin[i], box.Shape[i] = first%length, 1
		if whole {
			box.Shape[i] = min(count, length-box.Origin[i])
		}
		whole, first, count = whole && box.Shape[i] == length, first/length, count/length
	}
	return box
}
