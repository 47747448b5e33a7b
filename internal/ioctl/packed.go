package ioctl

import (
	"iter"
	"sort"
	"syscall"

	"github.com/zarrfs/zarrfs/internal/grid"
)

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
// elements. The range must lie inside them.
func (p *Packed) ReadAt(dst []byte, off int64, read func([]byte, []grid.Box) error) error {
	if len(dst) == 0 {
		return nil
	}
	first, end := off/p.itemSize, (off+int64(len(dst))+p.itemSize-1)/p.itemSize
	whole := dst
	if size := (end - first) * p.itemSize; size != int64(len(dst)) {
		whole = make([]byte, size)
		defer copy(dst, whole[off%p.itemSize:])
	}
	var boxes []grid.Box
	for _, box := range p.parts(whole, first) {
		boxes = append(boxes, box)
	}
	return read(whole, boxes)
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
		i := sort.Search(len(p.ends), func(i int) bool { return p.ends[i] > first })
		for at, end := first, first+int64(len(data))/p.itemSize; at < end; at, i = p.ends[i], i+1 {
			start := p.ends[i] - grid.Volume(p.boxes[i].Shape)
			for _, part := range p.boxes[i].Region().Parts(1, at-start, min(p.ends[i], end)-at) {
				if !yield(data[(at-first+part.BufOff)*p.itemSize:][:part.Size()*p.itemSize], grid.Box{Origin: part.Origin, Shape: part.Shape}) {
					return
				}
			}
		}
	}
}
