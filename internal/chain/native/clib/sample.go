package clib

import (
	"encoding/binary"
	"fmt"
	"math"
	"unsafe"
)

// Sample is the type of a chunk's or a stream's numbers.
type Sample struct {
	Size          int
	Float, Signed bool
}

func (s Sample) String() string {
	switch {
	case s.Float:
		return fmt.Sprint("float", 8*s.Size)
	case s.Signed:
		return fmt.Sprint("int", 8*s.Size)
	}
	return fmt.Sprint("uint", 8*s.Size)
}

// Count multiplies the extents that a header claims, and stops short of overflow.
func Count(extents ...uint32) int {
	n := 1
	for _, extent := range extents {
		if extent > 0 && n > math.MaxInt/int(extent) {
			return math.MaxInt
		}
		n *= int(extent)
	}
	return n
}

// Fit returns the start of a chunk of s, as the room for a stream of count samples of
// another type. They must be as many, and the same but for sign or narrower integers:
// an image of 8 bits may be the chunk of a 16-bit array.
func (s Sample) Fit(chunk []byte, count int, stored Sample) ([]byte, error) {
	if stored.Float != s.Float || stored.Size > s.Size || s.Float && stored.Size < s.Size {
		return nil, fmt.Errorf("holds %s where %s was expected", stored, s)
	}
	if want := len(chunk) / s.Size; count != want {
		return nil, fmt.Errorf("claims %d values where %d were expected", count, want)
	}
	return chunk[:count*stored.Size], nil
}

// Widen completes a chunk once the room that Fit gave is full.
func (s Sample) Widen(chunk []byte, stored Sample) {
	if stored.Size == s.Size {
		return
	}
	spare := 64 - 8*stored.Size
	for i := len(chunk)/s.Size - 1; i >= 0; i-- {
		var word [8]byte
		copy(word[:stored.Size], chunk[i*stored.Size:])
		if stored.Signed {
			binary.LittleEndian.PutUint64(word[:], uint64(int64(binary.LittleEndian.Uint64(word[:]))<<spare>>spare))
		}
		copy(chunk[i*s.Size:], word[:s.Size])
	}
}

// as views aligned bytes as numbers. Every host that zarrfs runs on is little-endian.
func as[T uint8 | uint16 | uint32 | uint64](data []byte) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(data))), len(data)/int(unsafe.Sizeof(T(0))))
}
