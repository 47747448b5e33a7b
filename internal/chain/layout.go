package chain

import (
	"fmt"
	"slices"
	"strings"

	"github.com/zarrfs/zarrfs/internal/chain/buffers"
	"github.com/zarrfs/zarrfs/internal/chain/compress"
	"github.com/zarrfs/zarrfs/internal/chain/shuffle"
	"github.com/zarrfs/zarrfs/internal/dtype"
)

// sameForm is embedded by stages that change neither size nor shape.
type sameForm struct{}

func (sameForm) encodedForm(f form) (form, error) { return f, nil }

// transposeStage stores decoded axis order[i] as axis i.
type transposeStage struct {
	order    []int
	itemSize int64
}

func reversedAxes(rank int) []int {
	order := make([]int, rank)
	for i := range order {
		order[i] = rank - 1 - i
	}
	return order
}

func (b *binder) transpose(p *params) error {
	p.require("order")
	var order []int
	switch string(p.fields["order"]) {
	case `"C"`:
		return nil
	case `"F"`:
		order = reversedAxes(b.Rank)
	default:
		order = param[[]int](p, "order", nil)
	}
	sorted := slices.Sorted(slices.Values(order))
	if slices.Reverse(sorted); !slices.Equal(sorted, reversedAxes(b.Rank)) {
		return fmt.Errorf("order is not a permutation of %d axes", b.Rank)
	}
	b.permute(order)
	return nil
}

func (b *binder) permute(order []int) {
	c := b.chain
	switch {
	case slices.IsSorted(order):
	case c.values == nil && len(c.stages) == c.leading():
		c.setOrder(compose(c.order, order))
	default:
		b.add(transposeStage{order, b.Type.Size})
	}
}

// leading returns how many stages serve the chain's order: one or none.
func (c *Chain) leading() int {
	if c.order != nil && c.itemSize > 0 {
		return 1
	}
	return 0
}

// setOrder replaces the leading transposition, and does not alter shared stages.
func (c *Chain) setOrder(order []int) {
	c.stages, c.order = c.stages[c.leading():], nil
	if !slices.IsSorted(order) {
		c.order = order
	}
	if c.leading() > 0 {
		c.stages = append([]namedStage{{transposeStage{order, c.itemSize}, "transpose"}}, c.stages...)
	}
}

func (t transposeStage) encodedForm(f form) (form, error) {
	f.shape = permuted(f.shape, t.order)
	return f, nil
}

func (t transposeStage) decode(dst, src []byte, f form) (int, error) {
	copyElements(dst, src, t.itemSize, f.shape, strides(f.shape), storedStrides(f.shape, t.order))
	return len(src), nil
}

func (t transposeStage) encode(dst, src []byte, f form) ([]byte, error) {
	dst, out := buffers.Extend(dst, len(src))
	copyElements(out, src, t.itemSize, f.shape, storedStrides(f.shape, t.order), strides(f.shape))
	return dst, nil
}

// swapStage stores the big-endian parts of a type as such.
type swapStage struct {
	sameForm
	stored dtype.Type
}

func (b *binder) bytes(p *params) error {
	if b.Type.IsVariable() {
		return errNoValueCodec
	}
	b.swap(b.Type.WithOrder(choice(p, "endian", false, map[string]bool{"little": false, "big": true})))
	return nil
}

func (b *binder) swap(stored dtype.Type) {
	if !stored.IsVariable() && stored.SwapUnit() != 1 {
		b.add(swapStage{stored: stored})
	}
}

func (s swapStage) decode(dst, src []byte, _ form) (int, error) {
	s.stored.Swap(dst[:copy(dst, src)])
	return len(src), nil
}

func (s swapStage) encode(dst, src []byte, _ form) ([]byte, error) {
	dst = append(dst, src...)
	s.stored.Swap(dst[len(dst)-len(src):])
	return dst, nil
}

// shuffleStage is numcodecs' byte shuffle of a whole chunk.
type shuffleStage struct {
	sameForm
	size int
	// summed bytes end in a checksum, which need not fill an element. netCDF-4 orders
	// its filters so, and HDF5 leaves the odd bytes in place. numcodecs refuses them,
	// so they are read but never written.
	summed bool
}

func (b *binder) shuffle(p *params) error {
	size := p.int("elementsize", 4)
	if size > 1 {
		stages := b.chain.stages
		b.add(shuffleStage{size: size, summed: len(stages) > 0 && strings.HasSuffix(stages[len(stages)-1].name, "fletcher32")})
	}
	return nil
}

func checkMultiple(length, size int) error {
	if length%size != 0 {
		return fmt.Errorf("%d bytes are not a multiple of the element size %d", length, size)
	}
	return nil
}

func (s shuffleStage) decode(dst, src []byte, _ form) (int, error) {
	if len(src) > len(dst) {
		return 0, compress.ErrTooLong
	}
	shuffle.UndoBytes(dst[:len(src)], src, s.size)
	if s.summed {
		return len(src), nil
	}
	return len(src), checkMultiple(len(src), s.size)
}

func (s shuffleStage) encode(dst, src []byte, _ form) ([]byte, error) {
	dst, out := buffers.Extend(dst, len(src))
	shuffle.Bytes(out, src, s.size)
	return dst, checkMultiple(len(src), s.size)
}
