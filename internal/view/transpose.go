package view

import (
	"slices"

	"github.com/zarrfs/zarrfs/internal/catalog"
)

// Transposed is WideElements with the axes in another order: the file's axis i is
// the array's order[i]. The array is not empty.
func Transposed(array *catalog.Node, order []int) File {
	a := array.Array
	if slices.IsSorted(slices.DeleteFunc(slices.Clone(order), func(axis int) bool { return a.Shape[axis] == 1 })) {
		return WideElements(array)
	}
	return tile(array, Tiling{Shape: Permute(a.Shape, order), Order: order})
}

// Permute returns values[order[i]] for each i.
func Permute(values []int64, order []int) []int64 {
	permuted := make([]int64, len(order))
	for i, axis := range order {
		permuted[i] = values[axis]
	}
	return permuted
}
