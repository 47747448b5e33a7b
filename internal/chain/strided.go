package chain

import (
	"cmp"
	"slices"
	"unsafe"
)

// permuted returns v[order[i]] for each i. A nil order changes nothing.
func permuted[T any](v []T, order []int) []T {
	out := slices.Clone(v)
	for i, axis := range order {
		out[i] = v[axis]
	}
	return out
}

// unpermuted inverts permuted.
func unpermuted(v []int64, order []int) []int64 {
	out := slices.Clone(v)
	for i, axis := range order {
		out[axis] = v[i]
	}
	return out
}

// compose returns the order that transposing by first and then by second gives.
func compose(first, second []int) []int {
	if first == nil {
		return second
	}
	return permuted(first, second)
}

// strides returns those of C order, in elements.
func strides(shape []int64) []int64 {
	out, step := make([]int64, len(shape)), int64(1)
	for i, n := range slices.Backward(shape) {
		out[i] = step
		step *= n
	}
	return out
}

// storedStrides returns the stride of each decoded axis after a transposition.
func storedStrides(shape []int64, order []int) []int64 {
	return unpermuted(strides(permuted(shape, order)), order)
}

// axis is one dimension of a copy: its length, and its strides on both sides.
type axis struct{ n, to, from int64 }

// copyElements is copyStrided for elements of size bytes.
func copyElements(dst, src []byte, size int64, shape, to, from []int64) {
	switch size {
	case 2:
		copyStrided(viewAs[[2]byte](dst), viewAs[[2]byte](src), shape, to, from)
	case 4:
		copyStrided(viewAs[[4]byte](dst), viewAs[[4]byte](src), shape, to, from)
	case 8:
		copyStrided(viewAs[[8]byte](dst), viewAs[[8]byte](src), shape, to, from)
	default:
		copyStrided(dst, src, append(slices.Clip(shape), size), append(scaled(to, size), 1), append(scaled(from, size), 1))
	}
}

func scaled(v []int64, factor int64) []int64 {
	out := make([]int64, len(v), len(v)+1)
	for i, n := range v {
		out[i] = n * factor
	}
	return out
}

// viewAs regroups bytes. Arrays of bytes need no alignment.
func viewAs[T [2]byte | [4]byte | [8]byte](b []byte) []T {
	var element T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/len(element))
}

// copyStrided copies a box of elements that has the given strides on each side.
func copyStrided[T any](dst, src []T, shape, to, from []int64) {
	axes := []axis{{n: 1}, {n: 1}}
	for i, n := range shape {
		if n == 0 {
			return
		}
		if n > 1 {
			axes = append(axes, axis{n, to[i], from[i]})
		}
	}
	// The axes along which each side is densest go innermost.
	if long := axes[2:]; len(long) > 0 {
		slices.SortFunc(long, func(a, b axis) int { return cmp.Compare(b.to, a.to) })
		slices.SortFunc(long[:len(long)-1], func(a, b axis) int { return cmp.Compare(b.from, a.from) })
	}
	copyAxes(dst, src, axes)
}

func copyAxes[T any](dst, src []T, axes []axis) {
	const tile = 32 // elements each way: the lines of both sides stay cached
	outer, inner := axes[0], axes[1]
	switch {
	case len(axes) > 2:
		for i := range outer.n {
			copyAxes(dst[i*outer.to:], src[i*outer.from:], axes[1:])
		}
	case inner.to == 1 && inner.from == 1:
		for i := range outer.n {
			copy(dst[i*outer.to:][:inner.n], src[i*outer.from:])
		}
	default:
		for i := int64(0); i < outer.n; i += tile {
			for j := int64(0); j < inner.n; j += tile {
				copyTile(dst[i*outer.to+j*inner.to:], src[i*outer.from+j*inner.from:],
					axis{min(tile, outer.n-i), outer.to, outer.from}, axis{min(tile, inner.n-j), inner.to, inner.from})
			}
		}
	}
}

func copyTile[T any](dst, src []T, outer, inner axis) {
	for i := range outer.n {
		to, from := i*outer.to, i*outer.from
		for range inner.n {
			dst[to] = src[from]
			to, from = to+inner.to, from+inner.from
		}
	}
}
