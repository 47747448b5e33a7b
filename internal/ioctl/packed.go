package ioctl

import (
	"context"
	"iter"
	"slices"
	"sort"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/zarrfs/zarrfs/internal/grid"
)

// readWidth is how many boxes one read decodes at once. It is a guess that
// covers both a machine's cores and a remote store's latency.
const readWidth = 16

// Packed is a list of boxes seen as bytes: each box in C order, one after
// another. It is immutable.
type Packed struct {
	boxes    []grid.Box
	ends     []int64 // in elements
	itemSize int64
	reach    int64
}

// Pack checks untrusted boxes against an array. Its errors are refusals.
func Pack(g grid.Grid, itemSize int64, boxes []grid.Box) (*Packed, error) {
	p := &Packed{itemSize: itemSize}
	strides := grid.Strides(g.Shape(), itemSize)
	var total int64
	for i, b := range boxes {
		if err := g.Check(b); err != nil {
			return nil, Refuse(syscall.EINVAL, "box %d: %v", i, err)
		}
		if grid.Volume(b.Shape) == 0 || itemSize == 0 {
			continue
		}
		total += grid.Volume(b.Shape)
		if _, err := grid.Product(total, itemSize); err != nil {
			return nil, Refuse(syscall.EINVAL, "the boxes together: %v", err)
		}
		end := itemSize
		for axis, stride := range strides {
			end += (b.Origin[axis] + b.Shape[axis] - 1) * stride
		}
		p.boxes, p.ends, p.reach = append(p.boxes, b), append(p.ends, total), max(p.reach, end)
	}
	return p, nil
}

// Boxes returns the boxes that are not empty.
func (p *Packed) Boxes() []grid.Box { return p.boxes }

// Size returns the number of packed bytes.
func (p *Packed) Size() int64 {
	if len(p.ends) == 0 {
		return 0
	}
	return p.ends[len(p.ends)-1] * p.itemSize
}

// Reach returns how many of the array's C-order bytes it takes to hold every box.
func (p *Packed) Reach() int64 { return p.reach }

// ReadAt fills dst with the packed bytes from off, which may cut through
// elements. The range must lie inside them. read is called concurrently.
func (p *Packed) ReadAt(ctx context.Context, dst []byte, off int64, read func(context.Context, []byte, grid.Box) error) error {
	if len(dst) == 0 {
		return nil
	}
	first, end := off/p.itemSize, (off+int64(len(dst))+p.itemSize-1)/p.itemSize
	whole := dst
	if size := (end - first) * p.itemSize; size != int64(len(dst)) {
		whole = make([]byte, size)
		defer copy(dst, whole[off%p.itemSize:])
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(readWidth)
	for part, box := range p.parts(whole, first) {
		group.Go(func() error { return read(ctx, part, box) })
	}
	return group.Wait()
}

// Write passes whole elements of the packed bytes, from off, to write. Any
// other range is refused.
func (p *Packed) Write(data []byte, off int64, write func([]byte, grid.Box) error) error {
	n := int64(len(data))
	if n == 0 {
		return nil
	}
	if n > p.Size()-off || off%p.itemSize != 0 || n%p.itemSize != 0 {
		return Refuse(syscall.EINVAL, "%d bytes at %d are not whole elements of the boxes' %d bytes", n, off, p.Size())
	}
	for part, box := range p.parts(data, off/p.itemSize) {
		if err := write(part, box); err != nil {
			return err
		}
	}
	return nil
}

// Writer returns a function that takes the packed bytes in order, cut anywhere,
// and passes them to write. It keeps at most one element between calls.
func (p *Packed) Writer(write func([]byte, grid.Box) error) func(data []byte, off int64) error {
	var begun []byte
	return func(data []byte, off int64) error {
		if len(begun) > 0 {
			n := min(int64(len(data)), p.itemSize-int64(len(begun)))
			begun, data, off = append(begun, data[:n]...), data[n:], off+n
			if int64(len(begun)) < p.itemSize {
				return nil
			}
			if err := p.Write(begun, off-p.itemSize, write); err != nil {
				return err
			}
		}
		whole := int64(len(data)) / p.itemSize * p.itemSize
		begun = append(begun[:0], data[whole:]...)
		return p.Write(data[:whole], off, write)
	}
}

// parts cuts data, which holds the packed elements from number first on, into
// boxes of the array.
func (p *Packed) parts(data []byte, first int64) iter.Seq2[[]byte, grid.Box] {
	return func(yield func([]byte, grid.Box) bool) {
		for at, rest := first, data; len(rest) > 0; {
			i := sort.Search(len(p.ends), func(i int) bool { return p.ends[i] > at })
			start := p.ends[i] - grid.Volume(p.boxes[i].Shape)
			box := leading(p.boxes[i], at-start, min(p.ends[i]-at, int64(len(rest))/p.itemSize))
			n := grid.Volume(box.Shape)
			if !yield(rest[:n*p.itemSize], box) {
				return
			}
			at, rest = at+n, rest[n*p.itemSize:]
		}
	}
}

// leading returns the largest box whose elements are a run of b's in C order,
// starting with number at and at most limit long.
func leading(b grid.Box, at, limit int64) grid.Box {
	part := grid.Box{Origin: slices.Clone(b.Origin), Shape: slices.Clone(b.Shape)}
	for axis, stride := range grid.Strides(b.Shape, 1) {
		index := at / stride % b.Shape[axis]
		part.Origin[axis] += index
		if at%stride == 0 && stride <= limit {
			part.Shape[axis] = min(b.Shape[axis]-index, limit/stride)
			break
		}
		part.Shape[axis] = 1
	}
	return part
}
