package compress

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
)

func checkBloscLZ(t *testing.T, data []byte) (size int) {
	t.Helper()
	stream, got := EncodeBloscLZ(nil, data), make([]byte, len(data))
	if n, err := DecodeBloscLZ(got, stream); err != nil || !bytes.Equal(got[:n], data) {
		t.Errorf("%d bytes do not come back: %v", len(data), err)
	}
	return len(stream)
}

func TestBloscLZAtTheEdgesOfItsFields(t *testing.T) {
	noise := uniformFloats(rand.New(rand.NewPCG(1, 1)), 600)
	for _, distance := range []int{lzFar - 1, lzFar, lzFar + 1, lzMaxDistance, lzMaxDistance + 1} {
		for _, length := range []int{6, 8, 9, 10, 263, 264, 265, 519} {
			data := slices.Concat(noise[:length], make([]byte, distance-length), noise[:length], noise[550:])
			size := checkBloscLZ(t, data)
			if length > 200 && (size < 2*length+distance/255) != (distance <= lzMaxDistance) {
				t.Errorf("%d bytes at distance %d: the stream has %d bytes", length, distance, size)
			}
		}
	}
}

func FuzzBloscLZ(f *testing.F) {
	f.Add([]byte("\x20a\xe0\xff\x03\x00\x00b"))
	f.Add(bytes.Repeat([]byte("abcab"), 40))
	f.Fuzz(func(t *testing.T, data []byte) {
		checkBloscLZ(t, data)
		if n, err := DecodeBloscLZ(make([]byte, 300), data); err == nil && n > 300 {
			t.Errorf("claims %d bytes", n)
		}
	})
}
