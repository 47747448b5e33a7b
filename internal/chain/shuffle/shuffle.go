// Package shuffle regroups the bytes or bits of an array's elements as Blosc
// does, so that those of like significance lie together.
//
// In every function dst and src have the same length and do not overlap, size
// is the element size, and bytes that do not fill an element stay in place.
// Vector kernels take whole groups of 32 and portable code takes the rest;
// BenchmarkShuffle compares the two.
package shuffle

import "encoding/binary"

// tileSize is how many bytes are bit-shuffled at once: few enough that their
// byte planes stay in the first-level cache.
const tileSize = 16 << 10

// Bytes moves byte j of element i, of n, to j*n + i.
func Bytes(dst, src []byte, size int) {
	n := len(src) / size
	split(dst, src[:n*size], size, n)
	copy(dst[n*size:], src[n*size:])
}

// UndoBytes inverts Bytes.
func UndoBytes(dst, src []byte, size int) {
	n := len(src) / size
	join(dst[:n*size], src, size, n)
	copy(dst[n*size:], src[n*size:])
}

// Bits makes a row of each bit of each byte of the elements, which have at most
// 255 bytes. It only copies unless their number is a multiple of 8.
func Bits(dst, src []byte, size int) {
	var tile [tileSize]byte
	n, step := bitGeometry(len(src), size)
	for at := 0; at < n; at += step {
		count := min(step, n-at)
		split(tile[:], src[at*size:(at+count)*size], size, count)
		for j := range size {
			splitBits(dst[j*n+at/8:], tile[j*count:(j+1)*count], n/8)
		}
	}
	copy(dst[n*size:], src[n*size:])
}

// UndoBits inverts Bits.
func UndoBits(dst, src []byte, size int) {
	var tile [tileSize]byte
	n, step := bitGeometry(len(src), size)
	for at := 0; at < n; at += step {
		count := min(step, n-at)
		for j := range size {
			joinBits(tile[j*count:(j+1)*count], src[j*n+at/8:], n/8)
		}
		join(dst[at*size:(at+count)*size], tile[:], size, count)
	}
	copy(dst[n*size:], src[n*size:])
}

// bitGeometry returns how many elements are bit-shuffled, in all and per tile.
func bitGeometry(length, size int) (n, step int) {
	if n = length / size; n%8 != 0 {
		n = 0
	}
	return n, tileSize / size &^ 7
}

// split writes byte j of element i to rows[j*stride+i].
func split(rows, elements []byte, size, stride int) {
	if size == 1 {
		copy(rows, elements)
		return
	}
	done, n := splitVector(rows, elements, size, stride), len(elements)/size
	for j := 0; j < size && done < n; j++ {
		row := rows[j*stride:][:n]
		for i := done; i < n; i++ {
			row[i] = elements[i*size+j]
		}
	}
}

// join inverts split.
func join(elements, rows []byte, size, stride int) {
	if size == 1 {
		copy(elements, rows)
		return
	}
	done, n := joinVector(elements, rows, size, stride), len(elements)/size
	for j := 0; j < size && done < n; j++ {
		row := rows[j*stride:][:n]
		for i := done; i < n; i++ {
			elements[i*size+j] = row[i]
		}
	}
}

// splitBits writes bit k of plane[i] to bit i%8 of rows[k*stride+i/8].
func splitBits(rows, plane []byte, stride int) {
	for i := splitBitsVector(rows, plane, stride); i < len(plane)/8; i++ {
		x := transposeBits(binary.LittleEndian.Uint64(plane[8*i:]))
		for k := range 8 {
			rows[k*stride+i] = byte(x >> (8 * k))
		}
	}
}

// joinBits inverts splitBits.
func joinBits(plane, rows []byte, stride int) {
	for i := joinBitsVector(plane, rows, stride); i < len(plane)/8; i++ {
		var x uint64
		for k := range 8 {
			x |= uint64(rows[k*stride+i]) << (8 * k)
		}
		binary.LittleEndian.PutUint64(plane[8*i:], transposeBits(x))
	}
}

// transposeBits transposes an 8×8 matrix of bits by exchanging the off-diagonal
// quarters of its 2×2, 4×4 and 8×8 squares.
func transposeBits(x uint64) uint64 {
	t := (x ^ x>>7) & 0x00aa00aa00aa00aa
	x ^= t ^ t<<7
	t = (x ^ x>>14) & 0x0000cccc0000cccc
	x ^= t ^ t<<14
	t = (x ^ x>>28) & 0x00000000f0f0f0f0
	return x ^ t ^ t<<28
}
