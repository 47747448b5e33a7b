package metadata

import (
	"errors"
	"fmt"
	"slices"
)

// ShardLayout says how to read a transposition that comes ahead of sharding.
// TensorStore (seen up to 0.1.85) sizes a shard by the declared order, but places
// elements by its inverse. Nothing in a store tells who wrote it, so with the
// zero value an array that the two would read differently is refused.
type ShardLayout string

// The layouts.
const (
	SpecLayout        ShardLayout = "spec"
	TensorStoreLayout ShardLayout = "tensorstore"
)

var errAmbiguousShards = errors.New("TensorStore departs from the specification for this transposition ahead of sharding: " +
	"give --transposed-shards tensorstore if it wrote the array, and otherwise --transposed-shards spec")

// resolve rewrites parsed codecs so that the specification reads them in this
// layout. It returns the shape that a shard then has. used is how far elements
// reach along each axis: shards may overhang an array.
func (l ShardLayout) resolve(codecs []any, shard, used []int64) ([]int64, error) {
	if l == SpecLayout || len(codecs) == 0 {
		return shard, nil
	}
	// TensorStore takes no codec after sharding.
	name, sharding := extension(codecs[len(codecs)-1])
	if name != "sharding_indexed" {
		return shard, nil
	}
	declared, placed := identity(len(shard)), identity(len(shard))
	for _, item := range codecs {
		name, config := extension(item)
		if order := transposition(config, len(shard)); name == "transpose" && order != nil {
			declared, placed = permute(declared, order), permute(placed, invert(order))
			if l == TensorStoreLayout {
				config.replace("order", invert(order))
			}
		}
	}
	if l != TensorStoreLayout && !slices.Equal(declared, placed) {
		return nil, errAmbiguousShards
	}
	stored := permute(permute(shard, declared), invert(placed))
	for i, size := range stored {
		if size != shard[i] && used[i] > min(size, shard[i]) {
			return nil, fmt.Errorf("in TensorStore's layout, shards of %v with this transposition have no place for some elements", shard)
		}
	}
	chunk, _ := sizes(sharding, "chunk_shape") // The codec refuses a bad one.
	_, err := l.resolve(field[[]any](sharding, "codecs"), chunk, chunk)
	return stored, err
}

// transposition returns a transpose codec's order, or nil if it is not a
// permutation, which the codec refuses.
func transposition(config Attributes, rank int) []int64 {
	order, _ := sizes(config, "order")
	switch config.value("order") {
	case "C":
		return identity(rank)
	case "F":
		order = identity(rank)
		slices.Reverse(order)
	}
	if !slices.Equal(slices.Sorted(slices.Values(order)), identity(rank)) {
		return nil
	}
	return order
}

func identity(rank int) []int64 {
	order := make([]int64, rank)
	for i := range order {
		order[i] = int64(i)
	}
	return order
}

func invert(order []int64) []int64 {
	inverse := make([]int64, len(order))
	for i, axis := range order {
		inverse[axis] = int64(i)
	}
	return inverse
}

// permute returns the values, one for each axis, as they are after a transposition.
func permute(values, order []int64) []int64 {
	result := make([]int64, len(order))
	for i, axis := range order {
		result[i] = values[axis]
	}
	return result
}
