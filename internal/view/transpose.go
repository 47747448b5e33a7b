package view

import (
	"context"
	"slices"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/grid"
)

// Transposed is WideElements with the axes in another order: the file's axis i is
// the array's order[i]. The array is not empty.
func Transposed(array *catalog.Node, order []int) File {
	a := array.Array
	if slices.IsSorted(slices.DeleteFunc(slices.Clone(order), func(axis int) bool { return a.Shape[axis] == 1 })) {
		return WideElements(array)
	}
	shape := permute(a.Shape, order)
	fill := func(ctx context.Context, src Source, p []byte, first int64) error {
		count := int64(len(p)) / WideType(a.Type).Size
		stored, narrow := make([]byte, count*a.Type.Size), p[:count*a.Type.Size]
		for done := int64(0); done < count; {
			part := boxAt(shape, first+done, count-done)
			box := grid.Box{Origin: make([]int64, len(order)), Shape: make([]int64, len(order))}
			for i, axis := range order {
				box.Origin[axis], box.Shape[axis] = part.Origin[i], part.Shape[i]
			}
			n := grid.Volume(box.Shape)
			if err := src.ReadBox(ctx, array, stored[:n*a.Type.Size], box); err != nil {
				return err
			}
			strides := permute(grid.Strides(box.Shape, a.Type.Size), order)
			grid.Packing(part.Shape, strides, a.Type.Size).Gather(narrow[done*a.Type.Size:], stored)
			done += n
		}
		copy(p, Widen(a.Type, narrow))
		return nil
	}
	return Records{Count: grid.Volume(shape), Width: WideType(a.Type).Size, Fill: fill}
}

func permute(values []int64, order []int) []int64 {
	permuted := make([]int64, len(order))
	for i, axis := range order {
		permuted[i] = values[axis]
	}
	return permuted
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
