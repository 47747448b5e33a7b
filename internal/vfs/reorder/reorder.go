// Package reorder maps a file whose elements are big-endian or in Fortran order
// onto an array that is little-endian and in C order. It keeps no state, so
// ranges may come in any order and may cut through elements.
package reorder

import (
	"bytes"
	"slices"

	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/grid"
)

// Access reads or writes an array's little-endian, C-order bytes.
type Access struct {
	At  func(p []byte, off int64) error
	Box func(p []byte, box grid.Box) error
}

// Layout is how a file holds the elements of an array.
type Layout struct {
	Type    dtype.Type
	Shape   []int64
	Fortran bool
}

// IsNative reports whether the file and the array have the same bytes.
func (l Layout) IsNative() bool { return !l.Fortran && l.Type.SwapUnit() == 1 }

// Write stores the file's bytes p, which it leaves unchanged, at off.
func (l Layout) Write(dst Access, p []byte, off int64) error {
	if l.IsNative() {
		return dst.At(p, off)
	}
	return l.split(p, off, func(part []byte, element, skip int64) error {
		if int64(len(part)) < l.Type.Size {
			return l.writePartial(dst, part, element, skip)
		}
		buf := make([]byte, len(part))
		if !l.Fortran {
			copy(buf, part)
			l.Type.Swap(buf)
			return dst.At(buf, element*l.Type.Size)
		}
		box := l.box(element, int64(len(part))/l.Type.Size)
		l.transposition(box).Scatter(buf, part)
		l.Type.Swap(buf)
		return dst.Box(buf, box)
	})
}

// writePartial writes some bytes of one element, each where swapping takes it.
func (l Layout) writePartial(dst Access, part []byte, element, skip int64) error {
	value, mask := make([]byte, l.Type.Size), make([]byte, l.Type.Size+1)
	copy(value[skip:], part)
	grid.Repeat(mask[skip:skip+int64(len(part))], []byte{1})
	l.Type.Swap(value)
	l.Type.Swap(mask[:l.Type.Size])
	for end := 0; ; {
		gap := bytes.IndexByte(mask[end:], 1)
		if gap < 0 {
			return nil
		}
		start := end + gap
		end = start + bytes.IndexByte(mask[start:], 0)
		if err := dst.At(value[start:end], l.offset(element)+int64(start)); err != nil {
			return err
		}
	}
}

// Read fills p with the file's bytes from off.
func (l Layout) Read(src Access, p []byte, off int64) error {
	if l.IsNative() {
		return src.At(p, off)
	}
	return l.split(p, off, func(part []byte, element, skip int64) error {
		buf := make([]byte, max(int64(len(part)), l.Type.Size))
		if !l.Fortran || int64(len(part)) < l.Type.Size {
			err := src.At(buf, l.offset(element))
			l.Type.Swap(buf)
			copy(part, buf[skip:])
			return err
		}
		box := l.box(element, int64(len(part))/l.Type.Size)
		err := src.Box(buf, box)
		l.Type.Swap(buf)
		l.transposition(box).Gather(part, buf)
		return err
	})
}

// split cuts a range of the file into parts that are each less than an element,
// skip bytes into it, or whole elements that one access can cover.
func (l Layout) split(p []byte, off int64, visit func(part []byte, element, skip int64) error) error {
	size := l.Type.Size
	for len(p) > 0 {
		element, skip, count := off/size, off%size, int64(len(p))/size
		n := count * size
		if skip > 0 || count == 0 {
			n = min(size-skip, int64(len(p)))
		} else if l.Fortran {
			n = grid.Volume(l.box(element, count).Shape) * size
		}
		if err := visit(p[:n], element, skip); err != nil {
			return err
		}
		p, off = p[n:], off+n
	}
	return nil
}

// box returns the largest box that is a run of at most count elements of a
// Fortran-order file.
func (l Layout) box(element, count int64) grid.Box {
	box := grid.Box{Origin: make([]int64, len(l.Shape)), Shape: slices.Repeat([]int64{1}, len(l.Shape))}
	whole := true
	for i, length := range l.Shape {
		element, box.Origin[i] = element/length, element%length
		if whole && count > 0 {
			box.Shape[i] = min(count, length-box.Origin[i])
		}
		whole, count = whole && box.Shape[i] == length, count/length
	}
	return box
}

// offset returns where the array has the file's nth element.
func (l Layout) offset(element int64) int64 {
	if !l.Fortran {
		return element * l.Type.Size
	}
	var index int64
	for _, length := range l.Shape {
		element, index = element/length, index*length+element%length
	}
	return index * l.Type.Size
}

// transposition pairs a box in C order, as the chunk, with the same box in
// Fortran order, as the buffer.
func (l Layout) transposition(box grid.Box) grid.Piece {
	piece := grid.Piece{Run: l.Type.Size}
	stride := l.Type.Size
	for i, chunkStride := range grid.Strides(box.Shape, l.Type.Size) {
		if n := box.Shape[i]; n > 1 {
			piece.Dims = append(piece.Dims, grid.Dim{Count: n, ChunkStride: chunkStride, BufStride: stride})
			stride *= n
		}
	}
	return piece
}
