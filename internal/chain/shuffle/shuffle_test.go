package shuffle

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"
)

func naiveBytes(src []byte, size int) []byte {
	dst, n := bytes.Clone(src), len(src)/size
	for at := range n * size {
		dst[at%size*n+at/size] = src[at]
	}
	return dst
}

func naiveBits(src []byte, size int) []byte {
	dst, n := bytes.Clone(src), len(src)/size
	if n%8 != 0 {
		return dst
	}
	clear(dst[:n*size])
	for bit := range 8 * n * size {
		to := bit%(8*size)*n + bit/(8*size)
		dst[to/8] |= src[bit/8] >> (bit % 8) & 1 << (to % 8)
	}
	return dst
}

var shuffles = []struct {
	name     string
	do, undo func(dst, src []byte, size int)
	naive    func(src []byte, size int) []byte
}{
	{"bytes", Bytes, UndoBytes, naiveBytes},
	{"bits", Bits, UndoBits, naiveBits},
}

func TestAgainstNaive(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	for _, size := range []int{1, 2, 3, 4, 8, 12, 16, 255} {
		for _, n := range []int{0, 1, 8, 31, 32, 33, 248, 256, 264, 1001, 2*tileSize/size&^7 + 296} {
			src := make([]byte, n*size+n%size)
			_, _ = random.Read(src)
			for _, s := range shuffles {
				want := s.naive(src, size)
				check := func(f func(dst, src []byte, size int), in, out []byte) {
					guarded := make([]byte, len(in)+64)
					f(guarded[:len(in)], in, size)
					if !bytes.Equal(guarded, append(bytes.Clone(out), make([]byte, 64)...)) {
						t.Errorf("%s: wrong for %d elements of %d bytes", s.name, n, size)
					}
				}
				check(s.do, src, want)
				check(s.undo, want, src)
			}
		}
	}
}

func BenchmarkShuffle(b *testing.B) {
	src, dst := make([]byte, 256<<10), make([]byte, 256<<10)
	for _, s := range shuffles {
		for _, size := range []int{2, 4, 8} {
			for i, f := range []func(dst, src []byte, size int){s.do, s.undo} {
				b.Run(fmt.Sprintf("%s/%d/%s", s.name, size, []string{"do", "undo"}[i]), func(b *testing.B) {
					b.SetBytes(int64(len(src)))
					for b.Loop() {
						f(dst, src, size)
					}
				})
			}
		}
	}
}
